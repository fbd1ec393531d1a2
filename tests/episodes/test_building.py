import numpy as np
import pytest

from anyway_jax import InputError, make_episode, make_pool, make_support

X = np.ones((3, 2), np.float32)


def test_padding_may_hold_anything_and_shots_may_differ():
    examples = np.array([[1.0], [np.nan], [2.0], [3.0]])
    support = make_support(examples, [1, 99, 0, 1], mask=np.array([True, False, True, True]))
    assert support.way == 2
    assert support.labels.tolist() == [1, 0, 0, 1]
    assert support.unlabelled.shape == (0, 1)
    assert make_episode(support, [[4.0]], [1]).class_ids.tolist() == [-1, -1]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: make_support(X, [3, 7, 42]), "Class 0 of this 43-way support has no example"),
        (lambda: make_support(X, [0, 1, -1]), r"must lie in 0\.\.1, but row 2 has -1"),
        (lambda: make_support(X, [0, 1, 2], way=2), "row 2 has 2"),
        (lambda: make_support(X, ["a", "b", "c"]), "must be integers"),
        (lambda: make_support(X, [0, 1]), r"must have shape \(3,\)"),
        (lambda: make_support(X, [0, 1, 2], mask=[1, 1, 0]), "must be booleans"),
        (lambda: make_support(X[:0], []), "at least one labelled example"),
        (lambda: make_support(X * np.inf, [0, 1, 2]), "Row 0 of examples holds NaN or infinity"),
        (lambda: make_support(X.astype(int), [0, 1, 2]), "uint8 pixels or floats"),
        (lambda: make_support(X, [0, 1, 2], unlabelled=X[:, :1]), r"unlabelled has shape \(1,\)"),
        (lambda: make_episode(make_support(X, [0, 1, 1]), X, [0, 1, 2]), "query labels must lie"),
        (
            lambda: make_episode(make_support(X, [0, 1, 1]), X, [0, 1, 1], class_ids=[4]),
            "class_ids",
        ),
        (lambda: make_pool(X, [0, 1]), "one label per example"),
        (lambda: make_pool(X, [0, 0, 1], superclasses=[0, 1, 1]), "same throughout each class"),
        (lambda: make_pool(X, [0, 0, 1], labelled_fraction=0), r"must lie in \(0, 1\]"),
    ],
)
def test_bad_arrays_are_refused(build, message):
    with pytest.raises(InputError, match=message):
        build()
