"""Generated inputs of one shape, so that each variant compiles once, and the comparison."""

import numpy as np
from hypothesis import strategies as st

ROWS, WAY, DIMENSIONS = 10, 3, 2
STEP = 0.75
"""The mean of up to four multiples of 3/4 is exact in binary, so ties are ties in any precision."""


@st.composite
def problems(draw, labels=None):
    """Points on a coarse grid, with duplicates, ties, missing classes and NaN as padding."""
    kinds = [(0, 1, 2, -1), (0, 1, 2), (1, -1), (0,), (-1,)]
    choices = labels or draw(st.sampled_from(kinds))
    row = st.tuples(*[st.integers(-3, 3)] * DIMENSIONS, st.sampled_from(choices), st.integers(0, 4))
    rows = np.array(draw(st.lists(row, min_size=ROWS, max_size=ROWS)))
    points, labels, mask = STEP * rows[:, :-2].astype(np.float32), rows[:, -2], rows[:, -1] < 4
    mask[draw(st.integers(0, ROWS - 1))] = True
    for label in range(WAY):
        mask[np.flatnonzero(mask & (labels == label))[4:]] = False
    points[~mask], labels[~mask] = np.nan, draw(st.sampled_from([-7, 0, 99]))
    return points, labels, mask


thresholds = st.sampled_from([2 * STEP**2, 0.0, STEP**2, 4 * STEP**2, 9 * STEP**2, np.inf])
variances = st.sampled_from([1.0, 0.25, 5.0])


def assert_same(clusters, expected, mask, tolerance=1e-4):
    wanted, shares = expected
    slots = [c.slot for c in wanted]
    assert not clusters.overflow
    assert np.flatnonzero(clusters.mask).tolist() == slots
    assert np.asarray(clusters.labels)[slots].tolist() == [c.label for c in wanted]
    for field in ("mean", "variance", "count", "log_weight"):
        np.testing.assert_allclose(
            np.asarray(getattr(clusters, field + "s"))[slots],
            [getattr(c, field) for c in wanted],
            rtol=tolerance,
            atol=tolerance,
            err_msg=field,
        )
    assignments = np.asarray(clusters.assignments)
    assert (assignments[~mask] == -1).all()
    for slot, share in zip(assignments[mask], shares, strict=True):
        assert share[slot] >= max(share.values()) - tolerance


def blobs(rows, centres, dimensions=3, seed=0):
    """Points around far-apart centres that come into play one after another, and each's centre."""
    rng = np.random.default_rng(seed)
    which = rng.integers(0, 1 + np.arange(rows) * centres // rows)
    points = 20 * rng.normal(size=(centres, dimensions))[which]
    return (points + rng.normal(size=points.shape)).astype(np.float32), which
