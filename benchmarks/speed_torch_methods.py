"""The methods in PyTorch, written for speed: plainly, compiled, and with three libraries."""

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
from speed_torch_networks import Network
from torch import Tensor, nn
from torch.nn import functional


def any_way_loss(logits: Tensor, assignments: Tensor, labels: Tensor) -> Tensor:
    blocks = logits[:, assignments.T]
    return functional.cross_entropy(blocks, labels[:, None].expand(-1, len(assignments)))


def plain_maml(case: Case, network: Network, task: Task) -> Tensor:
    weights = dict(network.named_parameters())
    for _ in range(case.inner_steps):
        logits = torch.func.functional_call(network, weights, task.support)
        loss = any_way_loss(logits, task.assignments, task.support_labels)
        gradients = torch.autograd.grad(loss, list(weights.values()), create_graph=True)
        weights = {
            name: weight.sub(gradient, alpha=cases.INNER_RATE)
            for (name, weight), gradient in zip(weights.items(), gradients, strict=True)
        }
    logits = torch.func.functional_call(network, weights, task.queries)
    return any_way_loss(logits, task.assignments, task.query_labels)


def higher_maml(case: Case, network: Network, task: Task) -> Tensor:
    import higher

    inner = torch.optim.SGD(network.parameters(), lr=cases.INNER_RATE)
    with higher.innerloop_ctx(network, inner, copy_initial_weights=False) as (adapted, optimizer):
        for _ in range(case.inner_steps):
            logits = adapted(task.support)
            optimizer.step(any_way_loss(logits, task.assignments, task.support_labels))
        return any_way_loss(adapted(task.queries), task.assignments, task.query_labels)


def torchopt_maml(case: Case, network: Network, task: Task) -> Tensor:
    import torchopt

    start = torchopt.extract_state_dict(network, by="reference")
    inner = torchopt.MetaSGD(network, lr=cases.INNER_RATE)
    for _ in range(case.inner_steps):
        inner.step(any_way_loss(network(task.support), task.assignments, task.support_labels))
    loss = any_way_loss(network(task.queries), task.assignments, task.query_labels)
    torchopt.recover_state_dict(network, start)
    return loss


def functional_maml(case: Case, network: Network, task: Task) -> Tensor:
    """The form that `torch.compile` takes, since it cannot differentiate a backward pass."""

    def loss(weights: dict[str, Tensor], images: Tensor, labels: Tensor) -> Tensor:
        logits = torch.func.functional_call(network, weights, images)
        return any_way_loss(logits, task.assignments, labels)

    weights = dict(network.named_parameters())
    for _ in range(case.inner_steps):
        gradients = torch.func.grad(loss)(weights, task.support, task.support_labels)
        weights = {name: w - cases.INNER_RATE * gradients[name] for name, w in weights.items()}
    return loss(weights, task.queries, task.query_labels)


def plain_pretraining(case: Case, network: Network, task: Task) -> Tensor:
    return functional.cross_entropy(network(task.queries), task.query_labels)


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
    "maml": {"plain": plain_maml, "higher": higher_maml, "torchopt": torchopt_maml},
    "pretrain": {"plain": plain_pretraining},
    "protonet": {
        "plain": _protonet_loss(plain_protonet),
        "easyfsl": _protonet_loss(easyfsl_protonet),
    },
    "bande": {"plain": plain_bande},
    "test": {"plain": plain_protonet, "easyfsl": easyfsl_protonet},
}
"""Each method's implementations. Those that are not "plain" are named after their package."""
