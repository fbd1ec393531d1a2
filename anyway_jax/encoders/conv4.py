"""The four-block convolutional network of the few-shot literature."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from anyway_jax.encoders.batch_norm import BatchNorm
from anyway_jax.encoders.convolution import PATHS, convolve
from anyway_jax.errors import InputError, require_at_least, require_choice


class _Filters(nn.Module):
    """The parameters of one 3×3 convolution."""

    outputs: int
    scheme: str

    @nn.compact
    def __call__(self, inputs: int) -> tuple[Array, Array]:
        fan_in, fan_out = 9 * inputs, 9 * self.outputs
        if self.scheme == "torch":
            kernel_bound = bias_bound = fan_in**-0.5
        else:
            kernel_bound, bias_bound = (12 / (fan_in + fan_out)) ** 0.5, 0.0
        kernel = self.param("kernel", _uniform, (3, 3, inputs, self.outputs), kernel_bound)
        return kernel, self.param("bias", _uniform, (self.outputs,), bias_bound)


def _uniform(key: Array, shape: tuple[int, ...], bound: float) -> Array:
    return jax.random.uniform(key, shape, jnp.float32, -bound, bound)


class Conv4(nn.Module, kw_only=True):
    """Blocks of 3×3 convolution, batch normalisation, ReLU and 2×2 max-pooling."""

    channels: int = 64
    blocks: int = 4
    initializer: str = "torch"
    strided: bool = False
    pool: str = "flatten"
    dtype: str = "float32"
    path: str = "auto"

    def __post_init__(self) -> None:
        require_at_least(1, channels=self.channels, blocks=self.blocks)
        require_choice("initializer", self.initializer, ("torch", "xavier"))
        require_choice("pool", self.pool, ("flatten", "mean"))
        require_choice("dtype", self.dtype, ("float32", "bfloat16"))
        require_choice("convolution path", self.path, PATHS)
        super().__post_init__()

    @nn.compact
    def __call__(
        self, x: Float[Array, "n height width colours"], *, mask: Bool[Array, " n"] | None, train: bool
    ) -> Float[Array, "n features"]:
        smallest = 1 if self.strided else 2**self.blocks
        if x.ndim != 4 or min(x.shape[1:3]) < smallest:
            raise InputError(f"Conv4 needs images of at least {smallest} pixels, not {x.shape[1:]}.")
        full = jnp.promote_types(x.dtype, jnp.float32)
        x = x.astype(jnp.bfloat16 if self.dtype == "bfloat16" else full)
        for index in range(self.blocks):
            kernel, bias = _Filters(self.channels, self.initializer, name=f"conv_{index}")(x.shape[-1])
            x = convolve(x, kernel, stride=2 if self.strided else 1, path=self.path)
            x = x + bias.astype(x.dtype)[None, None, None]
            x = nn.relu(BatchNorm(name=f"norm_{index}")(x, mask=mask, train=train))
            if not self.strided:
                n, height, width, channels = x.shape
                x = x[:, : height // 2 * 2, : width // 2 * 2]
                x = x.reshape(n, height // 2, 2, width // 2, 2, channels).max((2, 4))
        x = x.astype(full)
        return x.mean((1, 2)) if self.pool == "mean" else x.reshape(len(x), x.shape[1] * x.shape[2] * x.shape[3])
