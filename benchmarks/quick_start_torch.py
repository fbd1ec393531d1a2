"""The quick start in plain PyTorch: the same data, network, updates, validation and test."""

import json
import random
import statistics
from pathlib import Path

import torch
from speed_torch_methods import any_way_loss
from torch import Tensor, nn

from anyway_jax import datasets

OUTPUTS, WAYS, QUERIES, TASKS, UPDATES, INNER_RATE = 30, (3, 5, 7, 9), 5, 4, 200, 0.5


def by_class(split: str) -> tuple[Tensor, ...]:
    found = datasets.load_split("glyphs", split)
    return (torch.tensor(found.images).permute(0, 3, 1, 2) / 255).split(found.class_sizes.tolist())


def episode(
    network: nn.Module, classes: tuple[Tensor, ...], way: int, train: bool
) -> tuple[Tensor, float]:
    """The queries' loss and accuracy after one inner step."""
    drawn = [one[torch.randperm(len(one))[: 1 + QUERIES]] for one in random.sample(classes, way)]
    images, labels = torch.stack(drawn), torch.arange(way)
    assignments = torch.randperm(OUTPUTS)[: OUTPUTS // way * way].view(-1, way)
    weights = dict(network.named_parameters())
    loss = any_way_loss(network(images[:, 0]), assignments, labels)
    slopes = torch.autograd.grad(loss, list(weights.values()), create_graph=train)
    with torch.set_grad_enabled(train):
        pairs = zip(weights.items(), slopes, strict=True)
        adapted = {name: weight - INNER_RATE * slope for (name, weight), slope in pairs}
        logits = torch.func.functional_call(network, adapted, images[:, 1:].flatten(0, 1))
        labels = labels.repeat_interleave(QUERIES)
        right = logits[:, assignments].mean(1).argmax(1) == labels
        return any_way_loss(logits, assignments, labels), right.float().mean().item()


def accuracy(network: nn.Module, classes: tuple[Tensor, ...], way: int, episodes: int) -> float:
    return statistics.fmean(episode(network, classes, way, False)[1] for _ in range(episodes))


def main() -> None:
    random.seed(0)
    torch.manual_seed(0)
    train, val, test = map(by_class, ("train", "val", "test"))
    layers: list[nn.Module] = []
    for inputs in (1, 64, 64, 64):
        norm = nn.BatchNorm2d(64, track_running_stats=False)
        layers += [nn.Conv2d(inputs, 64, 3, padding=1), norm, nn.MaxPool2d(2), nn.ReLU()]
    network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(64, OUTPUTS))
    network.to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    for update in range(1, UPDATES + 1):
        way = random.choice(WAYS)
        optimizer.zero_grad()
        for _ in range(TASKS):
            (episode(network, train, way, True)[0] / TASKS).backward()
        optimizer.step()
        if update % 100 == 0:
            print(update, [accuracy(network, val, way, 32) for way in WAYS])
    rows = [{"accuracy": accuracy(network, test, way, 300)} for way in (3, 5, 10)]
    Path("results.json").write_text(json.dumps({"results": rows}))


if __name__ == "__main__":
    main()
