"""A multi-layer perceptron, and the image networks that two baselines were published with."""

import flax.linen as nn
from jaxtyping import Array, Bool, Float

from anyway_jax.encoders.batch_norm import BatchNorm, per_channel
from anyway_jax.encoders.calling import blank_padding
from anyway_jax.encoders.foreign import flat
from anyway_jax.encoders.kernels.convolution import convolve
from anyway_jax.encoders.kernels.pooled_block import max_pool
from anyway_jax.encoders.layers import drop, require_dropout, require_images
from anyway_jax.errors import require_at_least

TORCH_DEFAULT = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
"""Uniform in ±1/√fan_in, as PyTorch starts its layers."""


class Identity(nn.Module):
    """Takes each example as its own features, for data that is embedded already.

    Examples:
        >>> import jax
        >>> from anyway_jax import Features, Identity, Spec, protonet
        >>> learner = protonet(Features(Identity(), learn_metric=True))
        >>> params = learner.init(jax.random.key(0), Spec(input_shape=(3,)))["params"]
        >>> [array.shape for array in jax.tree.leaves(params)]
        [(3, 3)]
    """

    def __call__(
        self, x: Float[Array, " n *shape"], *, mask: Bool[Array, " n"] | None, train: bool
    ) -> Float[Array, "n features"]:
        return flat(x)


class MLP(nn.Module, kw_only=True):
    """Dense layers with batch norm and ReLU, on feature vectors or flattened signals.

    Batch norm standardises each input first, so the inputs may have any units.

    Attributes:
        hidden: The width of each hidden layer. Without any, the encoder is linear.
        features: The width of the result.
        dropout: The share of each hidden layer's activations that training drops.

    Examples:
        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import MLP, Spec, protonet
        >>> learner = protonet(MLP(hidden=(64,), features=8))
        >>> variables = learner.init(jax.random.key(0), Spec(input_shape=(2,)))
        >>> jax.jit(learner.embed)(variables, np.ones((5, 2))).shape
        (5, 8)
    """

    hidden: tuple[int, ...] = (128, 128)
    features: int = 64
    dropout: float = 0.0

    def __post_init__(self) -> None:
        require_at_least(1, hidden=min(self.hidden, default=1), features=self.features)
        require_dropout(self.dropout)
        super().__post_init__()

    @nn.compact
    def __call__(
        self, x: Float[Array, " n *shape"], *, mask: Bool[Array, " n"] | None, train: bool
    ) -> Float[Array, "n features"]:
        x = BatchNorm(name="norm_inputs")(flat(x), mask=mask, train=train)
        for index, width in enumerate(self.hidden):
            x = nn.Dense(width, use_bias=False, name=f"dense_{index}")(x)
            x = nn.relu(BatchNorm(name=f"norm_{index}")(x, mask=mask, train=train))
            x = drop(self, x, self.dropout, mask=mask, train=train)
        return nn.Dense(self.features, name="output")(x)


class LeakyConvNet(nn.Module, kw_only=True):
    """The Omniglot network of Garcia and Bruna (2018), for images of at least 20×20 pixels.

    Two padded 3×3 convolutions with max-pooling, two unpadded ones, and a dense layer. Batch
    normalisation and a leaky ReLU follow each.

    Attributes:
        channels: The number of filters in each convolution.
        features: The width of the dense layer.

    Examples:
        >>> from functools import partial
        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import LeakyConvNet
        >>> init = partial(LeakyConvNet().init_with_output, mask=None, train=False)
        >>> features, _ = jax.eval_shape(init, jax.random.key(0), np.ones((5, 28, 28, 1)))
        >>> features.shape
        (5, 64)
    """

    channels: int = 64
    features: int = 64

    def __post_init__(self) -> None:
        require_at_least(1, channels=self.channels, features=self.features)
        super().__post_init__()

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "n height width colours"],
        *,
        mask: Bool[Array, " n"] | None,
        train: bool,
    ) -> Float[Array, "n features"]:
        require_images(self, x.shape, smallest=20)
        x = blank_padding(x, mask)
        for index in range(4):
            kernel = self.param(f"conv_{index}", TORCH_DEFAULT, (3, 3, x.shape[-1], self.channels))
            x = convolve(x, kernel) if index < 2 else convolve(x, kernel)[:, 1:-1, 1:-1]
            x = BatchNorm(name=f"norm_{index}")(x, mask=mask, train=train)
            x = nn.leaky_relu(max_pool(x) if index < 2 else x, 0.1)
        x = nn.Dense(self.features, False, kernel_init=TORCH_DEFAULT, name="dense")(flat(x))
        return nn.leaky_relu(BatchNorm(name="norm")(x, mask=mask, train=train))


class PairedConvNet(nn.Module, kw_only=True):
    """The Omniglot network of Kaiser et al. (2017), for images of at least 4×4 pixels.

    Two pairs of 3×3 convolutions with ReLU, max-pooling after each pair, a dense layer and dropout.
    It has no batch normalisation.

    Attributes:
        channels: The number of filters in the first pair. The second has twice as many.
        features: The width of the dense layer.
        dropout: The share of features dropped in training.

    Examples:
        >>> from functools import partial
        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import PairedConvNet
        >>> init = partial(PairedConvNet().init_with_output, mask=None, train=False)
        >>> features, _ = jax.eval_shape(init, jax.random.key(0), np.ones((5, 28, 28, 1)))
        >>> features.shape
        (5, 128)
    """

    channels: int = 64
    features: int = 128
    dropout: float = 0.7

    def __post_init__(self) -> None:
        require_at_least(1, channels=self.channels, features=self.features)
        require_dropout(self.dropout)
        super().__post_init__()

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "n height width colours"],
        *,
        mask: Bool[Array, " n"] | None,
        train: bool,
    ) -> Float[Array, "n features"]:
        require_images(self, x.shape, smallest=4)
        x, start = blank_padding(x, mask), nn.initializers.truncated_normal(0.1)
        for index, channels in enumerate([self.channels] * 2 + [2 * self.channels] * 2):
            x = convolve(x, self.param(f"conv_{index}", start, (3, 3, x.shape[-1], channels)))
            # Pooling commutes with the bias and the ReLU, and leaves them a quarter of the values.
            x = max_pool(x) if index % 2 else x
            bias = self.param(f"bias_{index}", nn.initializers.zeros, (channels,))
            x = nn.relu(x + per_channel(bias, x))
        x = nn.Dense(self.features, kernel_init=start, name="dense")(flat(x))
        return drop(self, x, self.dropout, mask=mask, train=train)
