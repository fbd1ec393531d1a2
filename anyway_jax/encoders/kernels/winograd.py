"""3×3 convolution by Winograd's minimal filtering (Lavin and Gray, 2016), shaped for XLA's CPU.

An m×m tile of the output is `Aᵀ [(G k Gᵀ) ⊙ (Bᵀ x B)] A`, which takes (m + 2)² products for each
pair of channels where the direct sum takes 9m². Over all channels, that is one matrix product for
each of the (m + 2)² points. The matrices here come from Toom-Cook interpolation.

Tiles stop at 6×6 because 7×7, although faster, is ten times less accurate. Narrow layers gain
little, since the transforms then cost about as much as the products. The product for the filters'
gradient has a transposed operand, so XLA gives it to a slower library, but transposing the operand
first costs as much as it saves.
"""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from anyway_jax.chunks import CACHE_BYTES, map_chunks, scan_chunks

# With the point at infinity these allow tiles of up to 6. A tile of 7 is ten times less accurate.
_POINTS = (0, 1, -1, 1 / 2, -2, 2, -1 / 2)
_TILES = range(1, len(_POINTS))


def forward(
    x: Float[Array, "n height width inputs"], kernel: Float[Array, "3 3 inputs outputs"]
) -> Float[Array, "n height width outputs"]:
    """The convolution with stride 1 and one row of zeros on every side."""
    tile, bytes_each = _plan(x, kernel)
    filters = _transform_kernel(kernel, tile)

    def convolve(part: Array) -> Array:
        points = _to_points(part, tile, halo=True)
        return _to_image(points @ filters, tile, part.shape)

    return map_chunks(convolve, x, bytes_each=bytes_each)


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
        x_part, dy_part = chunk
        points = _to_points(dy_part, tile, halo=True)
        total += jnp.einsum("pti,pto->pio", _to_points(x_part, tile, halo=False), points)
        return total, _to_image(points @ filters, tile, x_part.shape)

    zeros = jnp.zeros_like(dy, shape=(len(filters), *kernel.shape[2:]))
    total, dx = scan_chunks(step, zeros, (x, dy), bytes_each=bytes_each)
    back = _kernel_matrix(tile, mirror=True).T.astype(x.dtype)
    return dx, (back @ total.reshape(len(total), -1)).reshape(kernel.shape)


def _plan(x: Array, kernel: Array) -> tuple[int, int]:
    """The tile size that takes the least work, and the bytes that an image takes in a chunk."""
    n, height, width, _ = x.shape
    inputs, outputs = kernel.shape[2:]

    def points(tile: int) -> int:
        return (tile + 2) ** 2 * math.ceil(height / tile) * math.ceil(width / tile)

    def work(tile: int) -> int:
        per_point = inputs * outputs + (tile**2 + height) * (inputs + outputs) // 2
        return n * points(tile) * per_point + 24 * (tile + 2) ** 2 * inputs * outputs

    tile = min(_TILES, key=work)
    # Every chunk reads all the filters. If those overflow the cache, it is as large as they are.
    excess = max((tile + 2) ** 2 * inputs * outputs * x.dtype.itemsize // CACHE_BYTES, 1)
    return tile, points(tile) * max(inputs, outputs) * x.dtype.itemsize // excess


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
    return pixels.clip(0, length - 1).astype(np.int32), matrix[:, None] * inside


def _to_points(x: Array, tile: int, *, halo: bool) -> Float[Array, "points tiles channels"]:
    """`Bᵀ x B` of the overlapping tiles or, without the halo, `A x Aᵀ` of the disjoint ones.

    The height is mixed by a matrix product, and the width by a weighted sum of gathered pixels. XLA
    would fuse two such sums into one that repeats its work, and two products need a transpose.
    """
    n, height, width, channels = x.shape
    pixels, weights = _taps(height, tile, halo)
    strips = x.at[:, pixels].get(mode="promise_in_bounds")
    matrices = np.tile(weights.swapaxes(0, 1).astype(x.dtype), (n, 1, 1))
    rows = (matrices @ strips.reshape(len(matrices), -1, width * channels)).reshape(-1, channels)

    pixels, weights = _taps(width, tile, halo)
    places = np.arange(len(rows), dtype=np.int32).reshape(-1, tile + 2, width)[..., pixels]
    # Both broadcast to: row point, column point, strip, tile in it, tap.
    places, weights = (
        array.reshape(-1, pixels.shape[1]).T
        for array in np.broadcast_arrays(places.swapaxes(0, 1)[:, None], weights[:, None])
    )
    terms = (
        weight[:, None].astype(x.dtype) * rows.at[place].get(mode="promise_in_bounds")
        for place, weight in zip(places, weights, strict=True)
    )
    return functools.reduce(jnp.add, terms).reshape((tile + 2) ** 2, -1, channels)


def _to_image(points: Array, tile: int, shape: tuple[int, ...]) -> Array:
    """`Aᵀ points A`, with the tiles put back in their places."""
    n, height, width, _ = shape
    down, across = math.ceil(height / tile), math.ceil(width / tile)
    a = _evaluation(tile, tile).T.astype(points.dtype)
    rows = a @ points.reshape(tile + 2, -1)
    tiles = np.tile(a, (tile, 1, 1)) @ rows.reshape(tile, tile + 2, -1)
    tiles = tiles.reshape(tile, tile, n, down, across, -1).transpose(2, 3, 0, 4, 1, 5)
    return tiles.reshape(n, down * tile, across * tile, -1)[:, :height, :width]
