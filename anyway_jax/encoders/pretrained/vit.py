"""The vision transformer (Dosovitskiy et al., 2021), with the options that its families use."""

import dataclasses
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from anyway_jax.encoders.kernels import precision
from anyway_jax.encoders.kernels.products import product

LORA = "lora"
"""The collection of low-rank terms. A projection that has one there adds it to its output."""

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": lambda x: 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5)),
    "gelu_new": jax.nn.gelu,
    "gelu_pytorch_tanh": jax.nn.gelu,
    "quick_gelu": lambda x: x * jax.nn.sigmoid(1.702 * x),
}
"""By their names in Transformers."""

_STEM = ("patches", "class_token", "positions", "registers", "first_norm")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Design:
    """A transformer's sizes and options.

    Attributes:
        hidden: The width inside a block's MLP.
        swiglu: Whether that MLP is gated, in place of its `activation`.
        class_token: Without one, a learned query attends to the patches after the last block.
        registers: Further learned tokens, which have no position.
        first_norm: Whether a layer norm comes before the first block.
        layer_scale: Whether a block scales each channel of what it adds.
        projection: The width of a last linear map, or 0 for none.
    """

    width: int
    depth: int
    heads: int
    patch: int
    hidden: int
    epsilon: float
    activation: str
    swiglu: bool = False
    class_token: bool = True
    registers: int = 0
    first_norm: bool = False
    layer_scale: bool = False
    patch_bias: bool = True
    qkv_bias: bool = True
    projection: int = 0


class _Dense(nn.Module):
    features: int
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: Array) -> Array:
        zeros = nn.initializers.zeros  # The weights are always read from a file.
        y = product(x, self.param("kernel", zeros, (x.shape[-1], self.features)))
        if self.use_bias:
            y += jnp.broadcast_to(self.param("bias", zeros, (self.features,)), y.shape)
        return y


class _Layers(nn.Module):
    """What the network, its blocks and its pooling head are made of."""

    design: Design

    def _norm(self, name: str, x: Array) -> Array:
        return nn.LayerNorm(self.design.epsilon, use_fast_variance=False, name=name)(x)

    def _tokens(self, name: str, images: int, count: int) -> Array:
        tokens = self.param(name, nn.initializers.zeros, (1, count, self.design.width))
        return jnp.broadcast_to(tokens, (images, *tokens.shape[1:]))

    def _mlp(self, x: Array) -> Array:
        design, hidden = self.design, self.design.hidden
        y = _Dense(hidden * (1 + design.swiglu), name="expand")(x)
        if design.swiglu:
            y = jax.nn.silu(y[..., :hidden]) * y[..., hidden:]
        else:
            y = ACTIVATIONS[design.activation](y)
        return _Dense(design.width, name="contract")(y)

    def _attend(self, asking: Array, x: Array) -> Array:
        width, heads = self.design.width, self.design.heads

        def by_head(name: str, values: Array) -> Array:
            projected = _Dense(width, self.design.qkv_bias, name=name)(values)
            if term := self.variables.get(LORA, {}).get(name):
                projected += values @ term["down"] @ term["up"]
            return projected.reshape(*values.shape[:2], heads, width // heads).swapaxes(1, 2)

        query = by_head("query", asking) * (width // heads) ** -0.5
        weights = jax.nn.softmax(query @ by_head("key", x).swapaxes(2, 3))
        mixed = (weights @ by_head("value", x)).swapaxes(1, 2).reshape(asking.shape)
        return _Dense(width, name="output")(mixed)


class ViT(_Layers):
    """Takes normalised square images, and returns one row for each.

    That is the class token after the last layer norm, projected if the design says so. Without a
    class token, it is the pooling head's output. With `as_map`, it is the normalised patch tokens
    in their grid.

    `steps` picks what runs: 0 makes the tokens, 1 to `depth` are the blocks, and the last reads
    the output.
    """

    @property
    def depth(self) -> int:
        """The number of blocks."""
        return self.design.depth

    @nn.compact
    def __call__(
        self,
        x: Float[Array, " n *shape"],
        *,
        mask: Bool[Array, " n"] | None,
        train: bool,
        as_map: bool = False,
        steps: range | None = None,
    ) -> Float[Array, " n *width"]:
        steps = steps or range(self.depth + 2)
        ends = self.depth + 1 in steps
        with precision(train=train):
            x = self._embed(x) if 0 in steps else x
            for step in range(max(steps.start, 1), min(steps.stop, self.depth + 1)):
                # Unless its patches are read, the last block works out the class token alone.
                alone = step == self.depth and ends and self.design.class_token and not as_map
                x = _Block(self.design, name=f"block{step - 1}")(x, 1 if alone else x.shape[1])
            return self._read_out(x, as_map) if ends else x

    @nn.nowrap
    def step_of(self, name: str) -> int:
        """The step that uses the variables of this name."""
        if name.startswith("block"):
            return int(name.removeprefix("block")) + 1
        return 0 if name in _STEM else self.depth + 1

    @nn.nowrap
    def low_rank_terms(self, key: PRNGKeyArray, rank: int, first_step: int) -> dict[str, Any]:
        """LoRA's start (Hu et al., 2022) for the queries and values, from that step on.

        `down` keeps the scale of its input, and `up` is zero, so the network is unchanged.
        """
        width, blocks = self.design.width, range(first_step - 1, self.depth)
        downs = jax.random.normal(key, (self.depth, 2, width, rank)) * width**-0.5
        return {
            f"block{block}": {
                name: {"down": downs[block, index], "up": jnp.zeros((rank, width))}
                for index, name in enumerate(("query", "value"))
            }
            for block in blocks
        }

    def _embed(self, x: Array) -> Array:
        design, patch = self.design, self.design.patch
        n, grid = len(x), x.shape[1] // patch
        x = x[:, : grid * patch, : grid * patch].reshape(n, grid, patch, grid, patch * 3)
        x = x.swapaxes(2, 3).reshape(n, grid**2, patch**2 * 3)
        x = _Dense(design.width, design.patch_bias, name="patches")(x)
        if design.class_token:
            x = jnp.concatenate([self._tokens("class_token", n, 1), x], 1)
        x += self._tokens("positions", n, x.shape[1])
        if design.registers:
            registers = self._tokens("registers", n, design.registers)
            x = jnp.concatenate([x[:, :1], registers, x[:, 1:]], 1)
        return self._norm("first_norm", x) if design.first_norm else x

    def _read_out(self, x: Array, as_map: bool) -> Array:
        design = self.design
        if as_map:
            patches = x[:, design.class_token + design.registers :]
            grid = round(patches.shape[1] ** 0.5)
            return self._norm("norm", patches.reshape(len(x), grid, grid, design.width))
        if not design.class_token:
            return _Pool(design, name="pool")(self._norm("norm", x))
        x = self._norm("norm", x[:, 0])
        return _Dense(design.projection, False, name="projection")(x) if design.projection else x


class _Block(_Layers):
    @nn.compact
    def __call__(self, x: Float[Array, "n all width"], tokens: int) -> Float[Array, "n kept width"]:
        def scaled(name: str, values: Array) -> Array:
            if not self.design.layer_scale:
                return values
            return self.param(name, nn.initializers.ones, x.shape[-1:])[None, None] * values

        y = self._norm("norm1", x)
        x = x[:, :tokens] + scaled("scale1", self._attend(y[:, :tokens], y))
        return x + scaled("scale2", self._mlp(self._norm("norm2", x)))


class _Pool(_Layers):
    @nn.compact
    def __call__(self, x: Float[Array, "n all width"]) -> Float[Array, "n width"]:
        x = self._attend(self._tokens("probe", len(x), 1), x)
        return (x + self._mlp(self._norm("norm", x)))[:, 0]
