"""3×3 convolution by Winograd's minimal filtering (Lavin and Gray, 2016), shaped for XLA's CPU.

An m×m tile of the output is `Aᵀ [(G k Gᵀ) ⊙ (Bᵀ x B)] A`, which takes (m + 2)² products for each
pair of channels where the direct sum takes 9m². Over all channels, that is one matrix product for
each of the (m + 2)² points. The matrices here come from Toom-Cook interpolation.
"""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from anyway_jax.encoders.chunks import map_chunks, scan_chunks

# With the point at infinity these allow tiles of up to 6. A tile of 7 is ten times less accurate.
_POINTS = (0, 1, -1, 1 / 2, -2, 2, -1 / 2)
_TILES = range(1, len(_POINTS))


def forward(
    x: Float[Array, "n height width inputs"], kernel: Float[Array, "3 3 inputs outputs"]
) -> Float[Array, "n height width outputs"]:
    """The convolution with stride 1 and one row of zeros on every side."""
    tile, bytes_each = _plan(x, kernel)
    filters = _transform_kernel(kernel, tile)
    return map_chunks(
        lambda x: _to_image(_to_points(x, tile, halo=True) @ filters, tile, x.shape), x, bytes_each
    )


def backward(
    x: Float[Array, "n height width inputs"],
    kernel: Float[Array, "3 3 inputs outputs"],
    dy: Float[Array, "n height width outputs"],
) -> tuple[Float[Array, "n height width inputs"], Float[Array, "3 3 inputs outputs"]]:
    """The gradients of `sum(forward(x, kernel) * dy)`.

    That sum is also `sum(forward(dy, mirrored kernel) * x)`, so one transform of `dy` serves both
    gradients, and no overlapping tiles have to be added up.
    """
    tile, bytes_each = _plan(x, kernel)
    filters = _transform_kernel(kernel.swapaxes(2, 3), tile, mirror=True)

    def step(total: Array, chunk: tuple[Array, Array]) -> tuple[Array, Array]:
        x, dy = chunk
        points = _to_points(dy, tile, halo=True)
        total += jnp.einsum("pti,pto->pio", _to_points(x, tile, halo=False), points)
        return total, _to_image(points @ filters, tile, x.shape)

    zeros = jnp.zeros_like(dy, shape=(len(filters), *kernel.shape[2:]))
    total, dx = scan_chunks(step, zeros, (x, dy), bytes_each)
    back = _kernel_matrix(tile, mirror=True).T.astype(x.dtype)
    return dx, (back @ total.reshape(len(total), -1)).reshape(kernel.shape)


def _plan(x: Array, kernel: Array) -> tuple[int, int]:
    """The tile size that takes the least work, and the bytes of one transformed image."""
    n, height, width, _ = x.shape
    inputs, outputs = kernel.shape[2:]

    def points(tile: int) -> int:
        return (tile + 2) ** 2 * math.ceil(height / tile) * math.ceil(width / tile)

    def work(tile: int) -> int:
        per_point = inputs * outputs + (tile**2 + height) * (inputs + outputs) // 2
        return n * points(tile) * per_point + 24 * (tile + 2) ** 2 * inputs * outputs

    tile = min(_TILES, key=work)
    return tile, points(tile) * max(inputs, outputs) * x.dtype.itemsize


def _evaluation(tile: int, terms: int) -> np.ndarray:
    """Evaluates polynomials of that many terms at the tile's points, the last one infinity."""
    finite = np.vander(np.array(_POINTS[: tile + 1], float), terms, increasing=True)
    return np.vstack([finite, np.eye(terms)[-1]])


def _kernel_matrix(tile: int, mirror: bool) -> np.ndarray:
    g = _evaluation(tile, 3)[:, :: -1 if mirror else 1]
    return np.kron(g, g)


def _transform_kernel(kernel: Array, tile: int, mirror: bool = False) -> Array:
    """`G k Gᵀ`, as [points, inputs, outputs]."""
    matrix = _kernel_matrix(tile, mirror).astype(kernel.dtype)
    return (matrix @ kernel.reshape(9, -1)).reshape(-1, *kernel.shape[2:])


@functools.cache
def _taps(length: int, tile: int, halo: bool) -> tuple[np.ndarray, np.ndarray]:
    """Along one axis, the pixels [tiles, taps] and weights [points, tiles, taps] of `Bᵀ` or `A`."""
    matrix = np.linalg.inv(_evaluation(tile, tile + 2)).T if halo else _evaluation(tile, tile)
    pixels = np.arange(0, length, tile)[:, None] + np.arange(matrix.shape[1]) - halo
    inside = (pixels >= 0) & (pixels < length)
    return pixels.clip(0, length - 1), matrix[:, None] * inside


def _to_points(x: Array, tile: int, *, halo: bool) -> Float[Array, "points tiles channels"]:
    """`Bᵀ x B` of the overlapping tiles or, without the halo, `A x Aᵀ` of the disjoint ones.

    Rows are mixed by a matrix product, and columns by a weighted sum of gathered pixels. XLA would
    fuse two such sums into one that repeats its work, and a second product would need a transpose.
    """
    n, height, width, channels = x.shape
    pixels, weights = _taps(height, tile, halo)
    mixer = np.einsum("ptk,tkh->pth", weights, np.eye(height)[pixels]).astype(x.dtype)
    size, down = mixer.shape[:2]
    mixers = jnp.broadcast_to(mixer.reshape(-1, height), (n, size * down, height))
    mixed = (mixers @ x.reshape(n, height, -1)).reshape(-1, channels)

    pixels, weights = _taps(width, tile, halo)
    starts = width * np.arange(n * size * down).reshape(n, size, down).swapaxes(0, 1)
    # The axes: row point, column point, image, tile row, tile column, tap.
    index, weights = (
        array.reshape(-1, pixels.shape[1]).T
        for array in np.broadcast_arrays(
            starts[:, None, :, :, None, None] + pixels, weights[:, None, None]
        )
    )
    terms = (
        weight[:, None].astype(x.dtype) * mixed.at[rows].get(mode="promise_in_bounds")
        for rows, weight in zip(index.astype(np.int32), weights, strict=True)
    )
    return functools.reduce(jnp.add, terms).reshape(size**2, -1, channels)


def _to_image(points: Array, tile: int, shape: tuple[int, ...]) -> Array:
    """`Aᵀ points A`, with the tiles put back in their places."""
    n, height, width, _ = shape
    down, across = math.ceil(height / tile), math.ceil(width / tile)
    a = _evaluation(tile, tile)
    tiles = np.kron(a, a).T.astype(points.dtype) @ points.reshape(len(points), -1)
    tiles = tiles.reshape(tile, tile, n, down, across, -1).transpose(2, 3, 0, 4, 1, 5)
    return tiles.reshape(n, down * tile, across * tile, -1)[:, :height, :width]
