"""Small episodes of embeddings, for the tests of the prototype family's heads."""

from dataclasses import replace

import jax
import numpy as np

from anyway_jax import Episode, Spec, Support

KEY = jax.random.key(0)
SPEC = Spec(input_shape=(2,), classes=5)


def episode_of(examples, labels, queries, query_labels, unlabelled=(), way=3, ids=(4, 0, 2)):
    examples, queries, unlabelled = (
        np.array(rows, np.float32).reshape(-1, 2) for rows in (examples, queries, unlabelled)
    )
    support = Support(
        way=way,
        examples=examples,
        labels=np.array(labels, np.int32),
        mask=np.ones(len(examples), bool),
        unlabelled=unlabelled,
        unlabelled_mask=np.ones(len(unlabelled), bool),
    )
    return Episode(
        support=support,
        queries=queries,
        query_labels=np.array(query_labels, np.int32),
        query_mask=np.ones(len(queries), bool),
        class_ids=np.array(ids, np.int32),
        partner_ids=np.array(ids, np.int32),
        mix_ratio=np.float32(1),
    )


def random_episode(seed=0, unlabelled=4, scale=3.0):
    """Three classes of 3, 2 and 1 examples, and five queries."""
    rng = np.random.default_rng(seed)
    examples, queries, extra = (scale * rng.normal(size=(n, 2)) for n in (6, 5, unlabelled))
    return episode_of(examples, [0, 1, 0, 2, 1, 0], queries, [0, 1, 2, 0, 1], extra)


def with_support(episode, **changes):
    return replace(episode, support=replace(episode.support, **changes))


def padded(episode):
    """The episode with a row of NaN in front of each set."""

    def front(rows, value):
        return np.concatenate([np.full((1, *rows.shape[1:]), value, rows.dtype), rows])

    support = episode.support
    return replace(
        with_support(
            episode,
            examples=front(support.examples, np.nan),
            labels=front(support.labels, 1),
            mask=front(support.mask, False),
            unlabelled=front(support.unlabelled, np.nan),
            unlabelled_mask=front(support.unlabelled_mask, False),
        ),
        queries=front(episode.queries, np.nan),
        query_labels=front(episode.query_labels, 99),
        query_mask=front(episode.query_mask, False),
    )


def outcome(head, variables, episode):
    """The task, the prediction, the loss and its Aux."""
    task = head.adapt(variables, KEY, episode.support)
    prediction = head.predict(variables, task, episode.queries, episode.query_mask)
    return task, prediction, *head.loss(variables, KEY, episode)


def gradients(head, variables, episode):
    """The loss, and its gradients by name."""

    def loss(inputs):
        changed = with_support(
            episode, examples=inputs["examples"], unlabelled=inputs["unlabelled"]
        )
        changed = replace(changed, queries=inputs["queries"])
        return head.loss({"params": inputs["params"], "state": inputs["state"]}, KEY, changed)[0]

    inputs = {"examples": episode.support.examples, "unlabelled": episode.support.unlabelled}
    return jax.value_and_grad(loss)(variables | inputs | {"queries": episode.queries})


def assert_close(actual, expected, tolerance=1e-4):
    def check(a, b):
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance, equal_nan=False)

    jax.tree.map(check, actual, expected)
