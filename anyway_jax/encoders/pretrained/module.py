"""Published networks as encoders, whose `init` gives the published weights."""

from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from anyway_jax.encoders.batch_norm import MOMENTS, RUNNING
from anyway_jax.encoders.pretrained.files import PUBLISHED, locate, preprocessor_of
from anyway_jax.encoders.pretrained.network import (
    Network,
    own_colours,
    own_size,
    read_network,
)
from anyway_jax.encoders.pretrained.vit import LORA, ViT
from anyway_jax.errors import InputError, require_at_least


def pretrained(
    *,
    source: str = "dinov2-small",
    revision: str | None = None,
    frozen: bool = True,
    lora_rank: int = 0,
    last_blocks: int | None = None,
    image_size: int | None = None,
    preprocessor: bool = True,
) -> nn.Module:
    """A network with its published weights. It takes grey or colour images of any size.

    The network's config decides the architecture, and so what the features are:

    - DINOv2, with or without registers, and ViT: the class token after the last layer norm.
    - CLIP's image tower: the projected embedding, not scaled to length 1. A tower that was saved
      without its projection gives the class token.
    - SigLIP's image tower: the output of its pooling head.
    - A ResNet: the mean of the last feature map.

    All are read in the layout of Transformers, and so are timm's resnet18, 34, 50, 101 and 152 in
    theirs. The text tower of CLIP or SigLIP is not read.

    Outside training, features are computed in full float32 on a GPU or TPU too, so those of
    different machines can be mixed. Under `JAX_PLATFORMS=cuda` or `tpu` the weights become
    constants of `init`, which then compiles more slowly. `JAX_PLATFORMS=cuda,cpu` avoids that.

    Args:
        source: One of `names()`, a Hugging Face repository as "owner/name", or a folder that holds
            `config.json` and `model.safetensors`.
        revision: The repository's commit, tag or branch. Each of `names()` has a pinned commit.
        frozen: Whether the weights and the batch statistics stay as published. They are then part
            of a learner's "state", where no optimizer, weight decay or inner loop reaches them.
            So `train.init_from` cannot go from a frozen run to an unfrozen one.
        lora_rank: Above 0, adds terms of this rank to a frozen transformer's query and value
            projections (LoRA; Hu et al., 2022). They are the encoder's only parameters, and start
            at zero. Try 8.
        last_blocks: Only so many of the last blocks learn, or of a ResNet's stages: by LoRA, or
            with `frozen=False` in full, and then with the layers after them. What comes before
            stays frozen, and costs no backward pass.
        image_size: The side of the square that the whole frame is resized to. A transformer's
            positions are resized to suit. None is the network's own size.
        preprocessor: Whether colours are normalised as the network's `preprocessor_config.json`
            says, if it has one. Otherwise it is as its config says, or as usual in its family.

    Examples:
        `pretrained(source="resnet18")` downloads that network on first use. A folder needs no
        connection. This one holds the smallest ResNet, a stem of 8 filters without any block:

        >>> import json
        >>> from pathlib import Path
        >>> import jax
        >>> import numpy as np
        >>> from safetensors.numpy import save_file
        >>> from anyway_jax import Spec, pretrained, protonet
        >>> folder = Path("tiny_resnet")
        >>> folder.mkdir(exist_ok=True)
        >>> config = {"model_type": "resnet", "embedding_size": 8, "hidden_sizes": [], "depths": []}
        >>> _ = (folder / "config.json").write_text(json.dumps(config))
        >>> shapes = {"convolution.weight": (8, 3, 7, 7)}
        >>> for name in ("weight", "bias", "running_mean", "running_var"):
        ...     shapes[f"normalization.{name}"] = (8,)
        >>> weights = {f"embedder.embedder.{name}": np.ones(shapes[name]) for name in shapes}
        >>> save_file(weights, folder / "model.safetensors")
        >>> learner = protonet(pretrained(source="tiny_resnet", image_size=32))
        >>> variables = learner.init(jax.random.key(0), Spec(input_shape=(28, 28, 1)))
        >>> jax.jit(learner.embed)(variables, np.ones((5, 28, 28, 1))).shape
        (5, 8)
        >>> jax.tree.leaves(variables["params"])  # Frozen, so there is nothing to train.
        []
    """
    settings = tuple(locals().items())
    _require_one_way_to_learn(frozen, lora_rank, last_blocks)
    if image_size is not None:
        require_at_least(1, image_size=image_size)
    files = locate(source, revision)
    colours = own_colours(files) if preprocessor else None
    network = read_network(files, image_size or own_size(files), colours)
    _require_room(network, lora_rank, last_blocks)
    network.load()  # From inside a compiled `init`, a damaged file would not give a clear message.
    depth = network.module.depth
    if last_blocks or lora_rank:
        learns_from = depth + 1 - (last_blocks or depth)
    else:
        learns_from = depth + 2 if frozen else 0
    return Pretrained(network, range(depth + 2), learns_from, lora_rank, settings)


def _require_one_way_to_learn(frozen: bool, lora_rank: int, last_blocks: int | None) -> None:
    require_at_least(0, lora_rank=lora_rank)
    if lora_rank and not frozen:
        raise InputError(
            "LoRA keeps the published weights frozen. Set lora_rank or frozen=False, not both."
        )
    if last_blocks is not None:
        require_at_least(1, last_blocks=last_blocks)
        if frozen and not lora_rank:
            raise InputError(
                "last_blocks says which blocks learn, but this network is frozen. "
                "Also set lora_rank=8, or frozen=False."
            )


def _require_room(network: Network, lora_rank: int, last_blocks: int | None) -> None:
    module = network.module
    if last_blocks and last_blocks > module.depth:
        parts = "blocks" if isinstance(module, ViT) else "stages"
        raise InputError(
            f"last_blocks must be at most {module.depth}, the number of this network's {parts}, "
            f"but is {last_blocks}."
        )
    if not lora_rank:
        return
    if not isinstance(module, ViT):
        raise InputError(
            "LoRA adapts attention, which a ResNet does not have. Choose a transformer such as "
            "dinov2-small, or tune the last stage by frozen=False and last_blocks=1."
        )
    if lora_rank > module.design.width:
        raise InputError(
            f"lora_rank must be at most {module.design.width}, this network's width, "
            f"but is {lora_rank}."
        )


def names() -> tuple[str, ...]:
    """The short names of the published networks."""
    return tuple(PUBLISHED)


def download(name: str) -> Path:
    """Fetches a network for use without a connection, and returns its folder."""
    preprocessor_of(files := locate(name))
    return files.folder


def _published(network: Network) -> dict[str, Any]:
    """A callback keeps the weights out of the compiled program, and `eval_shape` reads no file."""
    try:
        jax.local_devices(backend="cpu")
    except RuntimeError:  # Callbacks need that backend, which JAX_PLATFORMS=cuda or tpu turns off.
        return jax.tree.map(jnp.asarray, network.load())
    return jax.pure_callback(network.load, network.shapes)


class Pretrained(nn.Module):
    """What `pretrained` returns.

    Attributes:
        steps: Those of the network's steps that it runs: the stem, each block, and the output.
        learns_from: The first step that learns.
        lora_rank: If above 0, the steps learn by low-rank terms, and their own weights are frozen.
        settings: Those of the call, for a run's config.
    """

    network: Network
    steps: range
    learns_from: int
    lora_rank: int
    settings: tuple[tuple[str, Any], ...]

    def __call__(
        self, x: Float[Array, " n *shape"], *, mask: Bool[Array, " n"] | None, train: bool
    ) -> Float[Array, " n *features"]:
        return self._run(x, mask, train, as_map=False)

    def feature_map(
        self, x: Float[Array, " n *shape"], *, mask: Bool[Array, " n"] | None, train: bool
    ) -> Float[Array, "n rows columns channels"]:
        """A ResNet's last map, or a transformer's patch tokens in their grid."""
        return self._run(x, mask, train, as_map=True)

    @nn.nowrap
    def divisible(self) -> bool:
        """Whether devices can share a batch's images."""
        return True

    @nn.nowrap
    def split(self, blocks: int) -> tuple[nn.Module, nn.Module]:
        """The first blocks, or a ResNet's first stages, and the rest. See `split_encoder`."""
        if not 0 < blocks <= (depth := self.network.module.depth):
            raise InputError(f"The encoder has {depth} blocks, so {blocks} cannot be fixed.")
        first, rest = self.steps[: blocks + 1], self.steps[blocks + 1 :]
        return self.clone(steps=first), self.clone(steps=rest)

    @nn.compact
    def _run(self, x: Array, mask: Array | None, train: bool, *, as_map: bool) -> Array:
        module: Any = self.network.module
        frozen, learning = self._declare()
        cut = max(self.learns_from - self.steps.start, 0)
        x = self.network.prepare(x) if 0 in self.steps else x
        if steps := self.steps[:cut]:
            x = module.apply(frozen, x, mask=None, train=False, as_map=as_map, steps=steps)
        if steps := self.steps[cut:]:
            x, reported = module.apply(
                learning, x, mask=mask, train=train, as_map=as_map, steps=steps, mutable=[MOMENTS]
            )
            if reported.get(MOMENTS) and self.is_mutable_collection(MOMENTS):
                self.put_variable(MOMENTS, "network", reported[MOMENTS])
        return x

    def _declare(self) -> tuple[Any, Any]:
        """The network's variables for the steps that are frozen, and for those that learn."""
        module: Any = self.network.module
        published = _published(self.network) if self.is_initializing() else {}

        def part(kind: str, tuned: bool) -> dict[str, Any]:
            return {
                name: layer
                for name, layer in published[kind].items()
                if tuned == (not self.lora_rank and module.step_of(name) >= self.learns_from)
            }

        def new_terms() -> dict[str, Any]:
            return module.low_rank_terms(self.make_rng("params"), self.lora_rank, self.learns_from)

        kinds, frozen = self.network.shapes.keys(), {}
        if self.learns_from:
            held = self.variable(RUNNING, "frozen", lambda: {k: part(k, False) for k in kinds})
            frozen = jax.lax.stop_gradient(held.value)
        if self.lora_rank:
            return frozen, frozen | {LORA: self.variable("params", LORA, new_terms).value}
        if self.learns_from > module.depth + 1:
            return frozen, {}
        return frozen, {k: self.variable(k, "network", part, k, True).value for k in kinds}
