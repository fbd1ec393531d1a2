import flax.linen as nn
import jax
import numpy as np
import pytest

from anyway_jax import ResNet12, chunks
from anyway_jax.encoders.layers import drop_blocks
from tests.encoders.passes import in_training, shapes_of

KEY = jax.random.key(0)


def by_loops(params, x):
    def layer(block, name, x):
        kernel, norm = block[f"conv_{name}"], block[f"norm_{name}"]
        padded = np.pad(x, [(0, 0), *[(len(kernel) // 2,) * 2] * 2, (0, 0)])
        y = sum(
            padded[:, row : row + x.shape[1], column : column + x.shape[2]] @ kernel[row, column]
            for row, column in np.ndindex(kernel.shape[:2])
        )
        y = (y - y.mean((0, 1, 2))) / np.sqrt(y.var((0, 1, 2)) + 1e-5)
        return y * norm["scale"] + norm["bias"]

    def leaky(x):
        return np.where(x > 0, x, 0.1 * x)

    for block in (params[f"block_{index}"] for index in range(4)):
        y = layer(block, 2, leaky(layer(block, 1, leaky(layer(block, 0, x)))))
        x = leaky(y + layer(block, "shortcut", x))
        n, side = len(x), x.shape[1] // 2
        x = x[:, : 2 * side, : 2 * side].reshape(n, side, 2, side, 2, -1).max((2, 4))
    return x.mean((1, 2))


@pytest.mark.slow
def test_the_tuned_path_agrees_with_plain_loops_and_ignores_padding(monkeypatch):
    monkeypatch.setattr(chunks, "CACHE_BYTES", 2**17)  # The first block is pooled in chunks.
    encoder, random = ResNet12(channels=2, path="matmul"), np.random.default_rng(0)
    params, running = jax.tree.map(
        lambda leaf: random.standard_normal(leaf.shape, np.float32), shapes_of(encoder, (18, 18, 1))
    )
    images, mask = random.random((4, 18, 18, 1), np.float32), np.arange(4) < 3
    images[3] = np.nan
    found, _ = jax.jit(in_training, static_argnums=0)(encoder, params, running, images, mask)
    np.testing.assert_allclose(found[:3], by_loops(params, images[:3]), atol=2e-3)


def test_the_published_width_has_the_published_size():
    params, _ = shapes_of(ResNet12(path="native"), (84, 84, 3))
    assert round(sum(leaf.size for leaf in jax.tree.leaves(params)) / 1e6, 1) == 12.4
    assert params["block_3"]["conv_2"].shape == (3, 3, 640, 640)


class Dropping(nn.Module):
    def __call__(self, x, mask):
        return drop_blocks(self, x, 0.05, 3, mask=mask, train=True)


def test_dropblock_removes_whole_squares_and_keeps_the_mean_of_the_real_rows():
    mask = np.arange(5) > 0
    dropped = jax.jit(Dropping().apply)({}, np.ones((5, 8, 8, 200)), mask, rngs={"dropout": KEY})
    real = np.asarray(dropped)[mask]
    assert abs(real.mean() - 1) < 1e-4 and 0.04 < np.mean(real == 0) < 0.06
    squares = np.lib.stride_tricks.sliding_window_view(real == 0, (3, 3), (1, 2)).all((4, 5))
    covered = np.zeros(real.shape, bool)
    for row, column in np.ndindex(3, 3):
        covered[:, row : row + 6, column : column + 6] |= squares
    assert np.array_equal(covered, real == 0)
