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

from anyway_jax.chunks import map_chunks, scan_chunks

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
        points = _to_points(part, tile, halo=True, looped=len(part) < len(x))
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
        transform = functools.partial(_to_points, tile=tile, looped=len(x_part) < len(x))
        points = transform(dy_part, halo=True)
        total += jnp.einsum("pti,pto->pio", transform(x_part, halo=False), points)
        return total, _to_image(points @ filters, tile, x_part.shape)

    zeros = jnp.zeros_like(dy, shape=(len(filters), *kernel.shape[2:]))
    total, dx = scan_chunks(step, zeros, (x, dy), bytes_each=bytes_each)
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


def _to_points(
    x: Array, tile: int, *, halo: bool, looped: bool
) -> Float[Array, "points tiles channels"]:
    """`Bᵀ x B` of the overlapping tiles or, without the halo, `A x Aᵀ` of the disjoint ones.

    One axis is mixed by a matrix product, and the other by a weighted sum of gathered pixels. XLA
    would fuse two such sums into one that repeats its work, and two products need a transpose.

    The product is faster along the height. But outside a loop, XLA fuses its operand's reshape
    into whatever makes `x`, and vectorises that only if the channels remain an axis of their own.
    """
    n, height, width, channels = x.shape
    mixed = _multiply_along(x, 1 if looped else 2, tile, halo)
    places: np.ndarray = np.arange(mixed.size // channels, dtype=np.int32)
    if looped:
        pixels, weights = _taps(width, tile, halo)
        places = places.reshape(n, tile + 2, -1, width)[..., pixels]
        places, weights = places.swapaxes(0, 1)[:, None], weights[:, None, None]
    else:
        pixels, weights = _taps(height, tile, halo)
        places = places.reshape(n, height, tile + 2, -1)[:, pixels]
        places, weights = places.transpose(3, 0, 1, 4, 2), weights[:, None, None, :, None]
    # Both now broadcast to: row point, column point, image, tile row, tile column, tap.
    places, weights = (
        array.reshape(-1, pixels.shape[1]).T for array in np.broadcast_arrays(places, weights)
    )
    rows = mixed.reshape(-1, channels)
    terms = (
        weight[:, None].astype(x.dtype) * rows.at[place].get(mode="promise_in_bounds")
        for place, weight in zip(places, weights, strict=True)
    )
    return functools.reduce(jnp.add, terms).reshape((tile + 2) ** 2, -1, channels)


def _multiply_along(x: Array, axis: int, tile: int, halo: bool) -> Array:
    """Turns one axis of pixels into [points, tiles], with the axes before and after it merged."""
    before, length = math.prod(x.shape[:axis]), x.shape[axis]
    pixels, weights = _taps(length, tile, halo)
    matrix = np.einsum("ptk,tkl->ptl", weights, np.eye(length)[pixels]).reshape(-1, length)
    # Without the broadcast, the result would come transposed.
    matrices = jnp.broadcast_to(matrix.astype(x.dtype), (before, *matrix.shape))
    return matrices @ x.reshape(before, length, -1)


def _to_image(points: Array, tile: int, shape: tuple[int, ...]) -> Array:
    """`Aᵀ points A`, with the tiles put back in their places."""
    n, height, width, _ = shape
    down, across = math.ceil(height / tile), math.ceil(width / tile)
    a = _evaluation(tile, tile)
    tiles = np.kron(a, a).T.astype(points.dtype) @ points.reshape(len(points), -1)
    tiles = tiles.reshape(tile, tile, n, down, across, -1).transpose(2, 3, 0, 4, 1, 5)
    return tiles.reshape(n, down * tile, across * tile, -1)[:, :height, :width]
