"""The methods in PyTorch, written for speed: plainly, with higher, and with EasyFSL."""

import importlib
import importlib.machinery
import math
import sys
import types
from collections.abc import Callable
from typing import Any

import speed_cases as cases
import torch
from speed_cases import WAY, Case, Task
from torch import Tensor, nn
from torch.nn import functional


class Network(nn.Module):
    """Conv4 with our weights and, for MAML, its head. Pooling precedes ReLU, which is faster."""

    def __init__(self, case: Case, params: Any) -> None:
        super().__init__()
        self.blocks = nn.Sequential(
            *(_block(params["encoder"], i, case.method != "maml") for i in range(cases.BLOCKS))
        )
        self.head: nn.Module = nn.Identity()
        if case.method == "maml":
            self.head = nn.Linear(*params["head"]["kernel"].shape)
            _load(self.head, params["head"]["kernel"].T, params["head"]["bias"])
        if case.method == "bande":
            self.log_variance = nn.Parameter(torch.tensor(math.log(cases.VARIANCE)))

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.blocks(images).permute(0, 2, 3, 1).flatten(1))

    def fold_batch_norm(self) -> None:
        """For testing: merges each normalisation into its convolution."""
        for block in self.eval().blocks:
            block[0], block[1] = nn.utils.fuse_conv_bn_eval(block[0], block[1]), nn.Identity()


def _block(encoder: Any, index: int, running_statistics: bool) -> nn.Sequential:
    filters, affine = encoder[f"conv_{index}"], encoder[f"norm_{index}"]
    conv = nn.Conv2d(*filters["kernel"].shape[2:], 3, padding=1)
    norm = nn.BatchNorm2d(cases.CHANNELS, track_running_stats=running_statistics)
    _load(conv, filters["kernel"].transpose(3, 2, 0, 1), filters["bias"])
    _load(norm, affine["scale"], affine["bias"])
    return nn.Sequential(conv, norm, nn.MaxPool2d(2), nn.ReLU())


def _load(layer: nn.Module, weight: Any, bias: Any) -> None:
    with torch.no_grad():
        layer.weight.copy_(torch.tensor(weight))
        layer.bias.copy_(torch.tensor(bias))


def _any_way_loss(logits: Tensor, assignments: Tensor, labels: Tensor) -> Tensor:
    blocks = logits[:, assignments.T]
    return functional.cross_entropy(blocks, labels[:, None].expand(-1, len(assignments)))


def plain_maml(case: Case, network: Network, task: Task) -> Tensor:
    weights = dict(network.named_parameters())
    for _ in range(case.inner_steps):
        logits = torch.func.functional_call(network, weights, task.support)
        loss = _any_way_loss(logits, task.assignments, task.support_labels)
        gradients = torch.autograd.grad(loss, list(weights.values()), create_graph=True)
        weights = {
            name: weight.sub(gradient, alpha=cases.INNER_RATE)
            for (name, weight), gradient in zip(weights.items(), gradients, strict=True)
        }
    logits = torch.func.functional_call(network, weights, task.queries)
    return _any_way_loss(logits, task.assignments, task.query_labels)


def higher_maml(case: Case, network: Network, task: Task) -> Tensor:
    import higher

    inner = torch.optim.SGD(network.parameters(), lr=cases.INNER_RATE)
    with higher.innerloop_ctx(network, inner, copy_initial_weights=False) as (adapted, optimizer):
        for _ in range(case.inner_steps):
            logits = adapted(task.support)
            optimizer.step(_any_way_loss(logits, task.assignments, task.support_labels))
        return _any_way_loss(adapted(task.queries), task.assignments, task.query_labels)


def _squared_distances(points: Tensor, centres: Tensor) -> Tensor:
    return torch.cdist(points, centres).square()


def _class_means(features: Tensor, labels: Tensor) -> Tensor:
    members = functional.one_hot(labels, WAY).T.to(features.dtype)
    return members @ features / members.sum(1, keepdim=True)


def plain_protonet(network: nn.Module, task: Task) -> Tensor:
    """The queries' logits."""
    prototypes = _class_means(network(task.support), task.support_labels)
    return -_squared_distances(network(task.queries), prototypes)


def easyfsl_protonet(network: nn.Module, task: Task) -> Tensor:
    """The queries' logits. EasyFSL's distance is not squared, as the paper's is."""
    classifier = _easyfsl_classifier()(network)
    classifier.process_support_set(task.support, task.support_labels)
    return -classifier(task.queries).square()


def _easyfsl_classifier() -> Any:
    """Imports the one method. `easyfsl.methods` as a whole would need torchvision."""
    if "easyfsl.methods" not in sys.modules:
        package = sys.modules["easyfsl.methods"] = types.ModuleType("easyfsl.methods")
        package.__path__ = importlib.machinery.PathFinder.find_spec(
            "methods", importlib.import_module("easyfsl").__path__
        ).submodule_search_locations
    return importlib.import_module("easyfsl.methods.prototypical_networks").PrototypicalNetworks


def plain_bande(case: Case, network: Network, task: Task) -> Tensor:
    """Hard-soft BANDE for one shot, where no labelled image can open a cluster."""
    support, queries = network(task.support), network(task.queries)
    unlabelled = network(task.unlabelled)
    variance = network.log_variance.exp()
    with torch.no_grad():
        centres = _open_clusters(_class_means(support, task.support_labels), unlabelled, variance)
    others = variance.new_full((len(centres) - WAY,), cases.VARIANCE)
    variances = torch.cat([variance.expand(WAY), others])

    def logits(points: Tensor, means: Tensor) -> Tensor:
        spread = _squared_distances(points, means) / variances
        return -(spread + points.shape[1] * variances.log()) / 2

    with torch.no_grad():
        own = functional.one_hot(task.support_labels, len(centres))
        shares = torch.cat([own, logits(unlabelled, centres).softmax(1)]).T
    scores = logits(queries, shares @ torch.cat([support, unlabelled]) / shares.sum(1)[:, None])
    if len(others):
        scores = torch.cat([scores[:, :WAY], scores[:, WAY:].amax(1, keepdim=True)], 1)
    return functional.cross_entropy(scores, task.query_labels)


def _open_clusters(means: Tensor, points: Tensor, variance: Tensor) -> Tensor:
    """The class means, followed by the points that lie beyond λ from every earlier cluster."""
    sigma, rho = (variance + cases.VARIANCE) / 2, means.var(0).mean()
    threshold = sigma * (means.shape[1] * torch.log1p(rho / sigma) - 2 * math.log(cases.ALPHA))
    candidates = torch.cat([means, points])
    far = (_squared_distances(points, candidates) > threshold).tolist()
    opened = list(range(WAY))
    for row, beyond in enumerate(far, start=WAY):
        if all(beyond[cluster] for cluster in opened):
            opened.append(row)
    return candidates[opened]


def _protonet_loss(logits: Callable[[nn.Module, Task], Tensor]) -> Callable[..., Tensor]:
    return lambda case, network, task: functional.cross_entropy(
        logits(network, task), task.query_labels
    )


METHODS: dict[str, dict[str, Callable[..., Tensor]]] = {
    "maml": {"plain": plain_maml, "higher": higher_maml},
    "protonet": {
        "plain": _protonet_loss(plain_protonet),
        "easyfsl": _protonet_loss(easyfsl_protonet),
    },
    "bande": {"plain": plain_bande},
    "test": {"plain": plain_protonet, "easyfsl": easyfsl_protonet},
}
"""Each method's implementations. Those that are not "plain" are named after their package."""
