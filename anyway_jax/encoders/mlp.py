"""A multi-layer perceptron, for examples that are not images."""

import flax.linen as nn
from jaxtyping import Array, Bool, Float

from anyway_jax.encoders.batch_norm import BatchNorm
from anyway_jax.encoders.dropout import drop, require_dropout
from anyway_jax.encoders.foreign import flat
from anyway_jax.errors import require_at_least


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
