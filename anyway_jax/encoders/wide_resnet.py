"""Wide residual networks (Zagoruyko and Komodakis, 2016), the encoder of the CIFAR experiments."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from anyway_jax.encoders.batch_norm import BatchNorm
from anyway_jax.encoders.dropout import drop, require_dropout
from anyway_jax.encoders.kernels.convolution import convolve
from anyway_jax.errors import InputError, require_at_least, require_choice

# CIFAR-10's channel statistics, averaged over the colours so that any number of channels works.
_PIXEL_MEAN, _PIXEL_DEVIATION = 0.473, 0.251


def _conv(module: nn.Module, name: str, x: Array, outputs: int, size: int, stride: int) -> Array:
    kernel = module.param(name, nn.initializers.he_normal(), (size, size, x.shape[-1], outputs))
    return convolve(x, kernel, stride=stride)


class _Block(nn.Module):
    """A pre-activation residual block."""

    channels: int
    stride: int
    dropout: float

    @nn.compact
    def __call__(self, x: Array, *, mask: Array | None, train: bool) -> Array:
        active = nn.relu(BatchNorm(name="norm_0")(x, mask=mask, train=train))
        y = _conv(self, "conv_0", active, self.channels, 3, self.stride)
        y = nn.relu(BatchNorm(name="norm_1")(y, mask=mask, train=train))
        y = drop(self, y, self.dropout, mask=mask, train=train)
        y = _conv(self, "conv_1", y, self.channels, 3, 1)
        if x.shape[-1] != self.channels:
            x = _conv(self, "shortcut", active, self.channels, 1, self.stride)
        return x + y


class WideResNet(nn.Module, kw_only=True):
    """WRN-depth-width: a 16-channel stem, three groups of residual blocks, and an average pool.

    It returns 64 × `width` features, for images of any size.

    Attributes:
        depth: 6n + 4, for n blocks in each group.
        width: The factor on the groups' 16, 32 and 64 channels.
        dropout: The share of activations dropped before each block's second convolution.
        dtype: "float32" or "bfloat16", for the convolutions. Parameters, batch statistics and
            features keep full precision.

    Examples:
        >>> from functools import partial
        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import WideResNet
        >>> init = partial(WideResNet(depth=10, width=2).init_with_output, mask=None, train=False)
        >>> features, _ = jax.eval_shape(init, jax.random.key(0), np.ones((5, 32, 32, 3)))
        >>> features.shape
        (5, 128)
    """

    depth: int = 28
    width: int = 10
    dropout: float = 0.3
    dtype: str = "float32"

    def __post_init__(self) -> None:
        if not self.depth >= 10 or self.depth % 6 != 4:
            raise InputError(f"depth must be one of 10, 16, 22, 28, ..., but is {self.depth}.")
        require_dropout(self.dropout)
        require_at_least(1, width=self.width)
        require_choice("dtype", self.dtype, ("float32", "bfloat16"))
        super().__post_init__()

    def __call__(
        self, x: Float[Array, " n *shape"], *, mask: Bool[Array, " n"] | None, train: bool
    ) -> Float[Array, "n features"]:
        return self.feature_map(x, mask=mask, train=train).mean((1, 2))

    @nn.nowrap
    def divisible(self) -> bool:
        """Whether devices can share a batch's images."""
        return True

    @nn.compact
    def feature_map(
        self, x: Float[Array, " n *shape"], *, mask: Bool[Array, " n"] | None, train: bool
    ) -> Float[Array, "n rows columns channels"]:
        """The last group's output, normalised and rectified."""
        if x.ndim != 4:
            raise InputError(
                f"WideResNet needs images of shape [height, width, colours], not {x.shape[1:]}."
            )
        full = jnp.promote_types(x.dtype, jnp.float32)
        x = (x.astype(full) - _PIXEL_MEAN) / _PIXEL_DEVIATION
        x = _conv(self, "stem", x.astype(self.dtype) if self.dtype == "bfloat16" else x, 16, 3, 1)
        for group in range(3):
            for index in range((self.depth - 4) // 6):
                channels, stride = 16 * 2**group * self.width, 2 if group and not index else 1
                block = _Block(channels, stride, self.dropout, name=f"block_{group}_{index}")
                x = block(x, mask=mask, train=train)
        x = nn.relu(BatchNorm(name="norm")(x, mask=mask, train=train))
        return x.astype(full)
