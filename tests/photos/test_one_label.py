"""One label for each class: what the pile adds, and who is called unknown."""

import numpy as np
import pytest

from anyway_jax import FewShotClassifier
from tests.photos.pictures import blobs

pytestmark = pytest.mark.filterwarnings("ignore:Too few labels")

KINDS, WIDTH = range(8), 128


def posed(each, seed, kinds=KINDS):
    """Look-alike classes, whose differences a pose of three dimensions swamps."""
    x, y = blobs(kinds, each, noise=0.8, seed=seed, width=WIDTH)
    poses, common = np.split(blobs(range(50, 54), 1, noise=0, width=WIDTH)[0], [3])
    return x + np.random.default_rng([1, seed]).normal(size=(len(y), 3)) @ poses + 2 * common, y


def plain(each, seed, kinds=KINDS):
    """Classes that are themselves the directions in which the pile varies most."""
    return blobs(kinds, each, noise=1.5, seed=seed, width=WIDTH)


def fit(x, y, pile=(), **settings):
    labels = [*y, *[None] * len(pile)]
    return FewShotClassifier(None, **settings).fit(np.array([*x, *pile]), labels)


def test_the_pile_shows_which_differences_are_only_pose(tmp_path):
    shots, test = posed(1, 0), posed(40, 1)
    helped = fit(*shots, posed(20, 2, range(12))[0])
    assert helped.head_ == "neighbours" and helped.uses_unlabelled_
    assert helped.score(*test) > fit(*shots).score(*test) + 0.3
    helped.save(tmp_path / "model")
    alone = FewShotClassifier.load(tmp_path / "model").score_samples(test[0][:1])
    assert alone == helped.score_samples(test[0])[:1]


@pytest.mark.parametrize("draw", [posed, plain])
@pytest.mark.parametrize("sizes", [[1], [2] * 8, [60, 30, 10, 5, 2, 1], [1100, *[8] * 7]], ids=str)
def test_a_small_or_lopsided_pile_does_no_harm(draw, sizes):
    pile = np.concatenate([draw(size, 10 + kind, [kind])[0] for kind, size in enumerate(sizes)])
    test, shots = draw(40, 1), [draw(1, seed) for seed in (2, 3, 4)]
    gains = [fit(*one, pile).score(*test) - fit(*one).score(*test) for one in shots]
    assert np.mean(gains) > -0.02


@pytest.mark.parametrize("pile", [0, 20])
@pytest.mark.parametrize("more", [0, 5])
def test_few_known_photos_are_called_unknown(pile, more):
    lost = []
    for seed in range(2, 8):
        x, y = map(np.concatenate, zip(posed(1, seed), posed(more, 9, [0]), strict=True))
        classifier = fit(x, y, posed(pile, 0)[0])
        lost.append(1 - classifier.is_known(posed(40, 1)[0]).mean())
        assert classifier.is_known(plain(10, 1, range(20, 24))[0]).mean() < 0.2 or pile
    assert np.mean(lost) < 0.1


@pytest.mark.parametrize("labels", [[0], [0, 0], [0, 1], [0, 1, None], [0, 0, 1, 1, None, None]])
@pytest.mark.parametrize("spread", [0, 1])
def test_the_neighbours_head_takes_the_least_data(labels, spread):
    x = 1 + spread * np.random.default_rng(0).normal(size=(len(labels), 40))
    classifier = FewShotClassifier(None, head="neighbours").fit(x, labels)
    assert np.isfinite(classifier.predict_proba(x)).all()
    assert not spread or classifier.predict(x[:1]) == [0]


def test_labels_that_look_alike_by_chance_do_not_make_the_rest_unknown():
    x, y = posed(60, 2)
    first = x[y == 0][0]
    # Four labels share one pose and four the opposite one, so each has a close rival.
    likeness = (x - x.mean(0)[None]) @ (first - x.mean(0)) * np.where(y < 4, 1, -1)
    rows = [np.argmax(np.where(y == kind, likeness, -np.inf)) for kind in KINDS]
    assert fit(x[rows], y[rows]).is_known(posed(40, 1)[0]).mean() > 0.9
