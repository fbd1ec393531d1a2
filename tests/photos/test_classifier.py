"""The estimator on embeddings: its contract with scikit-learn, and what it learns."""

import jax
import numpy as np
import pytest
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from anyway_jax import (
    FewShotClassifier,
    InputError,
    lda_head,
    looks_head,
    make_support,
    refined_head,
)
from tests.photos.pictures import blobs

HEADS = {"centroid": lda_head(shrinkage=None), "looks": looks_head(), "lda": lda_head()}

pytestmark = pytest.mark.filterwarnings("ignore:Too few labels")


def fit(x, y, pile=None, **settings):
    if pile is not None:
        x, y = np.concatenate([x, pile]), [*y, *[None] * len(pile)]
    return FewShotClassifier(None, **settings).fit(x, y)


@pytest.mark.slow
def test_it_passes_scikit_learns_checks_but_the_one_with_minus_one_as_a_class():
    results = check_estimator(FewShotClassifier(None), on_fail=None, on_skip=None)
    failed = {r["check_name"]: str(r["exception"]) for r in results if r["status"] == "failed"}
    assert len(results) > 40
    assert list(failed) == ["check_classifiers_classes"], failed
    assert "expected '-1, 1'" in failed["check_classifiers_classes"]


def test_it_works_in_a_pipeline_with_unlabelled_rows():
    x, y = blobs([0, 1, 2], 12)
    y[::3] = -1
    scores = cross_val_score(make_pipeline(PCA(8), FewShotClassifier(None)), x, y, cv=2)
    assert scores.tolist() == [1, 1]


@pytest.mark.parametrize(
    "names", [[3, 7, 42], ["10", "2", "é"], [False, True], [2.0, 5.0], [1, "one"], ["only"]]
)
@pytest.mark.parametrize("blank", [None, -1])
def test_labels_come_back_as_given(names, blank, tmp_path):
    x, kinds = blobs(range(len(names)), 3)
    truth = [names[kind] for kind in kinds]
    fit(x, [blank, *truth[1:]]).save(tmp_path / "model")
    predicted = FewShotClassifier.load(tmp_path / "model").predict(x).tolist()
    assert predicted == truth and list(map(type, predicted)) == list(map(type, truth))


def test_a_class_with_two_looks_gets_two_prototypes():
    x, kinds = blobs([0, 1, 2, 3], 4, noise=0.5)
    classifier = fit(x, np.array(["both", "both", "b", "c"])[kinds])
    assert classifier.head_ == "looks" and "the looks head" in classifier.choice_
    assert classifier.n_prototypes_.tolist() == [1, 2, 1]


def test_looks_that_no_line_separates():
    corners = np.repeat([[0, 0], [9, 9], [0, 9], [9, 0]], 5, 0)
    x, y = corners + np.random.default_rng(0).normal(0, 0.5, (20, 2)), np.repeat([0, 1], 10)
    assert fit(x, y).score(corners, y) == 1 > fit(x, y, head="centroid").score(corners, y)


def test_lda_is_chosen_where_a_nuisance_hides_the_classes():
    def data(each, seed):
        x, y = blobs([0, 1, 2, 3], each, noise=0.3, seed=seed)
        nuisance = np.random.default_rng(seed).normal(0, 2, (len(y), 3))
        return x + nuisance @ blobs([0, 1, 2], 1, noise=0.5)[0] + 5, y

    chosen, plain = fit(*data(8, 0)), fit(*data(8, 0), head="centroid")
    assert chosen.head_ == "lda"
    assert chosen.score(*data(50, 1)) > plain.score(*data(50, 1)) + 0.1


@pytest.mark.slow
def test_a_pile_helps_one_shot_and_a_pile_of_strangers_does_not_take_over():
    kinds = range(8)
    shots, test = (
        blobs(kinds, 1, noise=1.3, width=128),
        blobs(kinds, 40, noise=1.3, seed=1, width=128),
    )
    helped = fit(*shots, blobs(range(12), 20, noise=1.3, seed=2, width=128)[0])
    strangers = blobs(range(20, 30), 40, noise=1.3, seed=3, width=128)[0]
    alone = fit(*shots).score(*test)
    assert helped.uses_unlabelled_ and helped.score(*test) > alone
    assert not fit(*shots, strangers).uses_unlabelled_
    assert fit(*shots, strangers, use_unlabelled=True).score(*test) >= alone - 0.02


@pytest.mark.parametrize("far", [1e3, 1e5, -1e30])
@pytest.mark.parametrize("shots", [1, 8])
def test_one_outlier_in_the_pile_changes_nothing(far, shots):
    x, y = blobs([0, 1, 2], shots, noise=0.1, width=3)
    pile, truth = blobs([0, 1, 2], 8, noise=0.1, width=3, seed=1)
    clean, spoilt = fit(x, y, pile), fit(x, y, [*pile, [far, 0, 0]])
    np.testing.assert_array_equal(spoilt.predict_proba(pile), clean.predict_proba(pile))
    assert spoilt.score(pile, truth) == 1 and not spoilt.is_known([[far, 0, 0]]).any()


def test_a_labelled_outlier_does_not_shrink_the_other_rows_to_a_point():
    x, y = blobs([0, 1, 2], 8, noise=0.1, width=3)
    assert fit([*x, [1e5, 0, 0]], [*y, 0]).score(x, y) == 1


def test_small_classes_far_from_a_large_one_are_no_outliers():
    y = np.repeat([0, 1, 2], [30, 3, 3])
    x = 1000 * y[:, None] + np.random.default_rng(0).normal(size=(36, 2))
    assert fit(x, y).score(x, y) == 1


@pytest.mark.parametrize("scale", [2.0**-100, 2.0**100])
def test_the_cosine_metric_ignores_any_length(scale):
    x, y = blobs([0, 1, 2], 3)
    np.testing.assert_array_equal(fit(x * scale, y).predict_proba(x), fit(x, y).predict_proba(x))


def test_uint8_embeddings_are_numbers_and_not_pixels():
    x, y = np.array([[0, 9], [9, 0], [200, 190], [190, 200]], np.uint8), [0, 0, 1, 1]
    floats = x.astype(float)
    expected = fit(floats, y).score_samples(floats)
    np.testing.assert_array_equal(fit(x, y).score_samples(floats), expected)
    np.testing.assert_array_equal(fit(floats, y).score_samples(x), expected)


@pytest.mark.parametrize("rate", [0.05, 0.3])
def test_the_share_of_known_rows_lost_is_the_one_asked_for(rate):
    fresh = blobs(range(10), 50, seed=99)[0]
    models = [
        fit(*blobs(range(10), 15, seed=s), reject_rate=rate, head="centroid") for s in range(5)
    ]
    assert np.mean([~model.is_known(fresh) for model in models]) == pytest.approx(rate, rel=0.35)


def test_too_few_labels_for_the_rate_give_a_warning(recwarn):
    with pytest.warns(UserWarning, match="takes 19 that can be held out, and there are 18"):
        fit(*blobs([0, 1], 9))
    fit(*blobs([0, 1], 10))
    assert not recwarn


@pytest.mark.parametrize("shots", [1, 6])
def test_strangers_are_unknown_and_fall_into_their_own_groups(shots):
    classifier = fit(*blobs(range(4), shots, noise=0.5), reject_rate=0.01)
    x, kinds = blobs([0, 1, 10, 11, 12], 15, noise=0.5, seed=1)
    groups = classifier.discover(x[:-5])
    assert np.mean(groups[:30] == -1) > 0.9
    assert adjusted_rand_score(kinds[30:-5], groups[30:]) == 1 and groups[-1] == 2
    assert classifier.discover(x[:1]).tolist() == [-1]
    assert classifier.discover(x[-1:]).tolist() == [0]


@pytest.mark.parametrize("head", HEADS)
def test_a_saved_model_judges_a_row_alone_exactly_as_in_a_batch(head, tmp_path):
    x = blobs(range(9), 11, noise=1.5, seed=1)[0]
    fitted = fit(*blobs(range(6), 4, noise=1.5), x, head=head, use_unlabelled=True)
    fitted.save(tmp_path / "model")
    loaded = FewShotClassifier.load(tmp_path / "model")
    assert loaded.get_params() == fitted.get_params()
    for method in ("predict", "predict_proba", "is_known", "score_samples"):
        alone = np.concatenate([getattr(loaded, method)(row[None]) for row in x[::7]])
        np.testing.assert_array_equal(alone, getattr(fitted, method)(np.asfortranarray(x))[::7])


@pytest.mark.slow
@pytest.mark.parametrize("name", HEADS)
def test_the_stored_head_scores_as_the_librarys_does_without_padding(name):
    x, kinds = blobs([0, 1, 2, 3], 4, noise=0.5, width=40)
    y, pile = kinds % 3, blobs(range(6), 8, noise=0.5, seed=1, width=40)[0]
    head, variables = refined_head(HEADS[name]), {"params": {}, "state": {}}
    task = head.adapt(variables, jax.random.key(0), make_support(x, y, unlabelled=pile))
    expected = np.max((task.view(np.float32(pile)) @ task.means.T)[:, task.mask], 1)
    found = fit(x, y, pile, head=name, use_unlabelled=True).score_samples(pile)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_another_number_of_examples_compiles_nothing(caplog):
    def fit_all_heads(each):
        x, kinds = blobs([0, 1, 2, 3], each, noise=0.5)
        return fit(x, kinds % 3, blobs(range(6), 2 * each, seed=1)[0])

    fit_all_heads(4)
    with jax.log_compiles():
        assert "looks + unlabelled" in fit_all_heads(7).choice_
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(1)
        assert "Compiling" in caplog.text


def test_bursts_stay_in_one_fold():
    """Random labels cannot be learned, unless a held-out frame's twin is in the training fold."""
    rng = np.random.default_rng(0)
    frames = np.repeat(rng.normal(size=(24, 64)), 3, 0) + rng.normal(0, 0.01, (72, 64))
    classifier = fit(frames, np.repeat([0, 1, 2], 24))
    assert classifier.cv_accuracy_ < 0.6
    # The ends of Wilson's interval lie so many of their own standard errors away, for 24 trials.
    ends = np.array(classifier.cv_interval_)
    errors = (ends - classifier.cv_accuracy_) / np.sqrt(ends * (1 - ends) / 24)
    assert errors == pytest.approx(stats.norm.ppf([0.025, 0.975]))


@pytest.mark.parametrize("blanks", [["", ""], np.full(2, np.nan)])
def test_empty_cells_are_unlabelled_rows(blanks):
    x, y = blobs([0, 1], 2)
    assert fit(x, y).partial_fit(x[:2], blanks).classes_.tolist() == [0, 1]


def test_partial_fit_refuses_a_changed_encoder():
    x, y = blobs([0, 1], 2)
    with pytest.raises(InputError, match="embedded with encoder=None"):
        fit(x, y).set_params(encoder="resnet18").partial_fit(x, y)


def test_partial_fit_equals_one_fit_on_everything():
    x, y = blobs(range(4), 5)
    stepwise = fit(x[:10], y[:10]).partial_fit(x[10:], y[10:])
    np.testing.assert_array_equal(stepwise.predict_proba(x), fit(x, y).predict_proba(x))


@pytest.mark.parametrize(
    ("labels", "settings", "message"),
    [
        ([None, -1], {}, "No image has a label"),
        ([[0], [0, 1]], {}, r"Row 0 of y is \[0\].*one label for each row"),
        (["a", {"b"}], {}, "Row 1 of y"),
        ([np.zeros((2, 2)), np.zeros((2, 3))], {}, "one label for each row"),
        (np.eye(2), {}, "one label for each row"),
        ([0], {}, "2 rows but y has 1"),
        ([0, 1], {"head": "centroids"}, "Did you mean centroid"),
        ([0, 1], {"reject_rate": 5}, "0.05 for 5%"),
        ([0, 1], {"use_unlabelled": "yes"}, "True or False"),
    ],
)
def test_mistakes_are_explained(labels, settings, message):
    with pytest.raises(InputError, match=message):
        fit(np.eye(2), labels, **settings)
