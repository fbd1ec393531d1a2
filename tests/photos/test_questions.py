"""Which photos are worth asking about."""

import numpy as np
import pytest

from anyway_jax import FewShotClassifier
from anyway_jax.photos.model.questions import advise_with
from tests.photos.pictures import blobs


@pytest.mark.parametrize("leaves", [2500, 60])
def test_without_labels_each_cluster_is_asked_about_once(leaves, monkeypatch):
    monkeypatch.setattr("anyway_jax.photos.model.clusters.MOST_LEAVES", leaves)
    features, kinds = blobs(range(6), 30)
    assert sorted(kinds[FewShotClassifier(encoder=None).suggest(features, 6)]) == [*range(6)]


def test_a_look_alike_inside_a_known_class_comes_first_and_is_a_second_group():
    features, kinds = blobs(range(4), 30, noise=0.4)
    features[kinds == 3] = 0.7 * features[kinds == 3] + 0.7 * features[kinds == 0].mean(0)
    labelled = (kinds < 3) & (np.arange(120) % 30 < 3)
    model = FewShotClassifier(encoder=None, reject_rate=0).fit(
        features, np.where(labelled, kinds, -1)
    )
    assert set(model.predict(features[kinds == 3])) == {0}
    asked = model.suggest(features, 200)
    assert kinds[asked[0]] == 3 and sorted(asked) == np.flatnonzero(~labelled).tolist()
    own = features[kinds == 3]
    assert (
        np.linalg.norm(features[asked[0]] - own.mean(0))
        < np.linalg.norm(own - own.mean(0), axis=1).mean()
    )
    advice = advise_with(model._model, features.astype("f"), ~labelled, 5)
    assert advice.second_groups.tolist() == (kinds == 3).tolist()


@pytest.mark.parametrize("features", [np.ones((1, 64)), np.ones((9, 64)), np.eye(2)])
def test_a_tiny_or_uniform_pile_gets_questions_too(features):
    assert sorted(FewShotClassifier(encoder=None).suggest(features, 20)) == [*range(len(features))]
