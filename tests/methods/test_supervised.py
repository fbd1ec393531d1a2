from dataclasses import replace

import jax
import numpy as np
import pytest

from anyway_jax import InputError, PlainEncoder, Spec, supervised
from tests.methods.embedded import KEY, assert_close, random_episode

IDENTITY = PlainEncoder(lambda x: x)
EPISODE = random_episode()


def variables_for(classes):
    values = np.random.default_rng(1).normal(size=(3, classes)).astype(np.float32)
    head = {"kernel": values[:2], "bias": values[2]}
    return {"params": {"encoder": {}, "head": head}, "state": {"encoder": {}, "head": {}}}


def log_softmax(logits):
    return logits - np.logaddexp.reduce(logits, 1, keepdims=True)


def classify(variables, x):
    return log_softmax(
        x @ variables["params"]["head"]["kernel"] + variables["params"]["head"]["bias"]
    )


def predict(readout, variables):
    learner = supervised(IDENTITY, readout=readout)

    def run():
        task = learner.adapt(variables, KEY, EPISODE.support)
        return learner.predict(variables, task, EPISODE.queries).log_probs

    return jax.jit(run)()


def test_support_and_queries_are_classified_among_all_training_classes():
    variables, loss = variables_for(5), jax.jit(supervised(IDENTITY).loss)
    scores = classify(variables, np.vstack([EPISODE.support.examples, EPISODE.queries]))
    labels = np.append(EPISODE.support.labels, EPISODE.query_labels)
    ids, partners = EPISODE.class_ids[labels], np.array([1, 3, 0], np.int32)
    own, other = -scores[range(11), ids].mean(), -scores[range(11), partners[labels]].mean()

    value, aux = loss(variables, KEY, EPISODE)
    assert_close((value, aux.metrics["accuracy"]), (own, np.mean(scores.argmax(1) == ids)))
    mixed = replace(EPISODE, partner_ids=partners, mix_ratio=np.float32(0.25))
    assert_close(loss(variables, KEY, mixed)[0], 0.25 * own + 0.75 * other)


def test_the_prototype_readout_picks_the_nearest_class_mean():
    support = EPISODE.support
    means = np.array([support.examples[support.labels == label].mean(0) for label in range(3)])
    distances = ((EPISODE.queries[:, None] - means[None]) ** 2).sum(-1)
    assert_close(predict("prototypes", variables_for(5)), log_softmax(-distances / 2))


def test_the_classifier_readout_needs_all_training_classes():
    variables = variables_for(3)
    assert_close(predict("classifier", variables), classify(variables, EPISODE.queries))
    with pytest.raises(InputError, match=r"its 5 training classes.*this task has 3"):
        predict("classifier", variables_for(5))


def test_the_number_of_training_classes_is_needed():
    with pytest.raises(InputError, match=r"Spec\.classes"):
        jax.eval_shape(lambda: supervised(IDENTITY).init(KEY, Spec(input_shape=(2,))))
