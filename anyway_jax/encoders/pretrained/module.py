"""Published networks as encoders, whose `init` gives the published weights."""

from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from anyway_jax.encoders.batch_norm import MOMENTS, RUNNING
from anyway_jax.encoders.pretrained.files import PUBLISHED, locate, preprocessor_of
from anyway_jax.encoders.pretrained.network import Network, own_colours, read_network
from anyway_jax.errors import require_at_least

IMAGE_SIZE = 224


def pretrained(
    *,
    source: str = "dinov2-small",
    revision: str | None = None,
    frozen: bool = True,
    image_size: int = IMAGE_SIZE,
    preprocessor: bool = True,
) -> nn.Module:
    """DINOv2 or a ResNet with its published weights. It takes grey or colour images of any size.

    The network's config decides the architecture: DINOv2 without registers or a ResNet, both in the
    layout of Transformers, or one of timm's resnet18, 34, 50, 101 and 152.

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
        image_size: The side of the square that the whole frame is resized to.
        preprocessor: Whether colours are normalised as the network's `preprocessor_config.json`
            says, if it has one. Otherwise it is as its config says, or as for ImageNet.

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
    require_at_least(1, image_size=image_size)
    files = locate(source, revision)
    network = read_network(files, image_size, own_colours(files) if preprocessor else None)
    network.load()  # From inside a compiled `init`, a damaged file would not give a clear message.
    settings = {"source": source, "revision": revision, "frozen": frozen, "image_size": image_size}
    return Pretrained(network, frozen, (*settings.items(), ("preprocessor", preprocessor)))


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
    """What `pretrained` returns. `settings` are that call's, for a run's config."""

    network: Network
    frozen: bool
    settings: tuple[tuple[str, Any], ...]

    def __call__(
        self, x: Float[Array, " n *shape"], *, mask: Bool[Array, " n"] | None, train: bool
    ) -> Float[Array, "n features"]:
        return self._run(x, mask, train, as_map=False)

    def feature_map(
        self, x: Float[Array, " n *shape"], *, mask: Bool[Array, " n"] | None, train: bool
    ) -> Float[Array, "n rows columns channels"]:
        """A ResNet's last map, or DINOv2's patch tokens in their grid."""
        return self._run(x, mask, train, as_map=True)

    @nn.nowrap
    def divisible(self) -> bool:
        """Whether devices can share a batch's images."""
        return True

    @nn.compact
    def _run(self, x: Array, mask: Array | None, train: bool, *, as_map: bool) -> Array:
        network, x = self.network, self.network.prepare(x)
        published = _published(network) if self.is_initializing() else {}
        if self.frozen:
            variables = self.variable(RUNNING, "frozen", lambda: published).value
            variables = jax.lax.stop_gradient(variables)
            return network.module.apply(variables, x, mask=None, train=False, as_map=as_map)  # type: ignore[return-value]
        variables = {
            kind: self.variable(kind, "network", published.get, kind).value
            for kind in network.shapes
        }
        reported: Any
        features, reported = network.module.apply(
            variables, x, mask=mask, train=train, as_map=as_map, mutable=[MOMENTS]
        )
        if reported.get(MOMENTS) and self.is_mutable_collection(MOMENTS):
            self.put_variable(MOMENTS, "network", reported[MOMENTS])
        return features
