"""DINOv2 (Oquab et al., 2023): a vision transformer whose class token describes the image."""

from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from anyway_jax.encoders.kernels import precision
from anyway_jax.errors import require_choice

Read = Callable[[str], np.ndarray]
"""Gives a checkpoint's tensor by its PyTorch name."""


class Dinov2(nn.Module):
    """Takes normalised square images, and returns the class token after the last layer norm.

    With `as_map`, it returns the patch tokens in their grid instead.
    """

    width: int = 384
    depth: int = 12
    heads: int = 6
    patch: int = 14
    hidden: int = 1536
    swiglu: bool = False
    epsilon: float = 1e-6

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "n side side 3"],
        *,
        mask: Bool[Array, " n"] | None,
        train: bool,
        as_map: bool = False,
    ) -> Float[Array, " n *width"]:
        with precision(train=train):
            return self._features(x, as_map)

    def _features(
        self, x: Float[Array, "n side side 3"], as_map: bool
    ) -> Float[Array, " n *width"]:
        n, grid, patch = len(x), x.shape[1] // self.patch, self.patch
        x = x[:, : grid * patch, : grid * patch].reshape(n, grid, patch, grid, patch * 3)
        x = nn.Dense(self.width, name="patches")(x.swapaxes(2, 3).reshape(n, grid**2, -1))
        token = self.param("class_token", nn.initializers.zeros, (1, 1, self.width))
        positions = self.param("positions", nn.initializers.zeros, (1, 1 + grid**2, self.width))
        x = jnp.concatenate([jnp.broadcast_to(token, (n, 1, self.width)), x], 1) + positions
        for index in range(self.depth):
            # Unless its patches are read, the last layer works out the class token alone.
            tokens = 1 if index == self.depth - 1 and not as_map else x.shape[1]
            block = _Block(self.heads, self.hidden, self.swiglu, self.epsilon, name=f"block{index}")
            x = block(x, tokens)
        x = x[:, 1:].reshape(n, grid, grid, self.width) if as_map else x[:, 0]
        return nn.LayerNorm(self.epsilon, use_fast_variance=False, name="norm")(x)


class _Block(nn.Module):
    heads: int
    hidden: int
    swiglu: bool
    epsilon: float

    @nn.compact
    def __call__(self, x: Float[Array, "n all width"], tokens: int) -> Float[Array, "n kept width"]:
        width = x.shape[-1]

        def norm(name: str, values: Array) -> Array:
            return nn.LayerNorm(self.epsilon, use_fast_variance=False, name=name)(values)

        def scaled(name: str, values: Array) -> Array:
            return self.param(name, nn.initializers.ones, (width,))[None, None] * values

        x = x[:, :tokens] + scaled("scale1", self._attend(norm("norm1", x), tokens))
        y = nn.Dense(self.hidden * (1 + self.swiglu), name="expand")(norm("norm2", x))
        if self.swiglu:
            y = jax.nn.silu(y[..., : self.hidden]) * y[..., self.hidden :]
        else:
            y = 0.5 * y * (1 + jax.lax.erf(y * 0.5**0.5))
        return x + scaled("scale2", nn.Dense(width, name="contract")(y))

    def _attend(self, x: Array, tokens: int) -> Array:
        n, _, width = x.shape

        def by_head(name: str, values: Array) -> Array:
            projected = nn.Dense(width, name=name)(values)
            return projected.reshape(n, -1, self.heads, width // self.heads).swapaxes(1, 2)

        query = by_head("query", x[:, :tokens]) * (width // self.heads) ** -0.5
        weights = jax.nn.softmax(query @ by_head("key", x).swapaxes(2, 3))
        mixed = (weights @ by_head("value", x)).swapaxes(1, 2).reshape(n, tokens, width)
        return nn.Dense(width, name="output")(mixed)


def from_config(config: Mapping[str, Any]) -> Dinov2:
    """The network that a Transformers `config.json` describes."""
    require_choice("DINOv2 activation", config.get("hidden_act", "gelu"), ["gelu"])
    width, swiglu = config["hidden_size"], config.get("use_swiglu_ffn", False)
    hidden = int(width * config.get("mlp_ratio", 4))
    return Dinov2(
        width=width,
        depth=config["num_hidden_layers"],
        heads=config["num_attention_heads"],
        patch=config.get("patch_size", 14),
        hidden=(int(hidden * 2 / 3) + 7) // 8 * 8 if swiglu else hidden,
        swiglu=swiglu,
        epsilon=config.get("layer_norm_eps", 1e-6),
    )


def convert(network: Dinov2, read: Read, side: int) -> dict[str, Any]:
    """The network's variables for images of `side` pixels, from a Transformers checkpoint."""
    kernel = read("embeddings.patch_embeddings.projection.weight").transpose(2, 3, 1, 0)
    params = {
        "patches": {
            "kernel": kernel.reshape(-1, network.width),
            "bias": read("embeddings.patch_embeddings.projection.bias"),
        },
        "class_token": read("embeddings.cls_token"),
        "positions": _positions(read("embeddings.position_embeddings"), side // network.patch),
        "norm": _norm(read, "layernorm"),
    }
    for index in range(network.depth):
        params[f"block{index}"] = _block(read, f"encoder.layer.{index}", network.swiglu)
    return {"params": params}


def _block(read: Read, layer: str, swiglu: bool) -> dict[str, Any]:
    dense = {name: f"attention.attention.{name}" for name in ("query", "key", "value")} | {
        "output": "attention.output.dense",
        "expand": "mlp.weights_in" if swiglu else "mlp.fc1",
        "contract": "mlp.weights_out" if swiglu else "mlp.fc2",
    }
    return {
        **{f"norm{i}": _norm(read, f"{layer}.norm{i}") for i in (1, 2)},
        **{f"scale{i}": read(f"{layer}.layer_scale{i}.lambda1") for i in (1, 2)},
        **{
            ours: {"kernel": read(f"{layer}.{name}.weight").T, "bias": read(f"{layer}.{name}.bias")}
            for ours, name in dense.items()
        },
    }


def _norm(read: Read, name: str) -> dict[str, np.ndarray]:
    return {"scale": read(f"{name}.weight"), "bias": read(f"{name}.bias")}


def _positions(stored: np.ndarray, grid: int) -> np.ndarray:
    """The class token's position, and the patches' positions resized to `grid` by `grid`."""
    old = round((stored.shape[1] - 1) ** 0.5)
    weights = _bicubic(old, grid)
    patches = stored[0, 1:].reshape(old, old, -1)
    resized = np.einsum("ia,jb,abc->ijc", weights, weights, patches, optimize=True)
    return np.concatenate([stored[:, :1], resized.reshape(1, grid**2, -1)], 1, dtype=np.float32)


def _bicubic(old: int, new: int) -> Float[np.ndarray, "new old"]:
    """PyTorch's resampling matrix: Keys's kernel at a = −0.75, edges repeated, no antialiasing."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    t, a = np.abs(taps - centres[:, None]), -0.75
    kernel = np.where(t <= 1, ((a + 2) * t - a - 3) * t**2 + 1, a * (((t - 5) * t + 8) * t - 4))
    matrix = np.zeros((new, old))
    np.add.at(matrix, (np.arange(new)[:, None], taps.clip(0, old - 1)), kernel)
    return matrix
