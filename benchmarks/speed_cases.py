"""What `speed.py` times, and the plain NumPy records that pass between its processes."""

import dataclasses
import itertools
from typing import Any

import numpy as np

WAY, CHANNELS, BLOCKS = 5, 64, 4
# A small inner rate, since steps that overshoot would magnify rounding until the check failed.
INNER_RATE, LEARNING_RATE = 0.005, 1e-3
ALPHA, VARIANCE = 0.1, 5.0
TEST_EPISODES = 600


@dataclasses.dataclass(frozen=True, kw_only=True)
class Case:
    """One row of the table. Episodes are 5-way 1-shot, and the encoder is Conv4-64.

    Attributes:
        method: "maml", "protonet", "bande", "pretrain", or "test" for ProtoNet's test episodes.
        tasks: Episodes per update.
        outputs: The width of MAML's head, which makes `outputs // WAY` assignments.
        unlabelled: Images for each class, and for each of as many distractor classes.
        batch: If positive, a task is a plain batch of so many images.
        resnet: If positive, the encoder is a ResNet-12 that starts with so many channels.
    """

    name: str
    method: str
    size: int
    tasks: int = 4
    queries: int = 15
    inner_steps: int = 0
    outputs: int = WAY
    unlabelled: int = 0
    batch: int = 0
    resnet: int = 0

    @property
    def colours(self) -> int:
        return 1 if self.size == 28 else 3

    @property
    def pool(self) -> tuple[int, int]:
        """The number of classes, and of images in each."""
        return (200, 20) if self.size == 28 else (20, 50)

    def operations(self) -> float:
        """The multiplications and additions of one unit's convolutions, if computed directly."""
        layers = [
            18 * (self.size >> block) ** 2 * (CHANNELS if block else self.colours) * CHANNELS
            for block in range(BLOCKS)
        ]
        if self.resnet:
            widths = [factor * self.resnet for factor in (1, 2.5, 5, 10)]
            pairs = enumerate(itertools.pairwise((self.colours, *widths)))
            layers = [(self.size >> i) ** 2 * (20 * a + 36 * b) * b for i, (a, b) in pairs]
            return 3 * sum(layers) * self.tasks * WAY * (1 + self.queries)
        if self.method == "test":
            return sum(layers) * self.pool[0] * self.pool[1]
        # Images need no gradient, so the first layer takes fewer passes than the others.
        gradient = 2 * layers[0] + 3 * sum(layers[1:])
        if self.batch:
            return self.tasks * self.batch * gradient
        inner_step = 4 * layers[0] + 9 * sum(layers[1:])
        support = self.inner_steps * inner_step or gradient
        return self.tasks * WAY * (support + (self.queries + 2 * self.unlabelled) * gradient)


_KINDS: dict[str, dict[str, Any]] = {
    "maml": {"method": "maml", "inner_steps": 1},
    "maml3": {"method": "maml", "inner_steps": 3},
    "anyway": {"method": "maml", "inner_steps": 1, "outputs": 30},
    "protonet": {"method": "protonet"},
    "protonet1": {"method": "protonet", "tasks": 1},
    "bande": {"method": "bande", "queries": 5, "unlabelled": 5},
    "pretrain": {"method": "pretrain", "tasks": 1, "batch": 128},
    "resnet12": {"method": "protonet", "tasks": 1, "resnet": 16},
    "test": {"method": "test"},
}
CASES = [
    Case(name=f"{kind}-{size}", size=size, **fields)
    for size in (28, 84)
    for kind, fields in _KINDS.items()
]
CASES += [Case(name="resnet12-full-84", method="protonet", size=84, tasks=1, resnet=64)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task:
    """An episode as row numbers into `make_images`, with MAML's assignments of outputs."""

    support: Any
    support_labels: Any
    queries: Any
    query_labels: Any
    unlabelled: Any
    assignments: Any


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reference:
    """Our first unit of work, for the peers to repeat: its weights, its tasks and its result.

    The result is an update's mean loss, or the test episodes' mean accuracy.
    """

    params: Any
    tasks: list[Task]
    result: float


def make_images(case: Case) -> np.ndarray:
    """Smooth random images, uint8 and grouped by class. Noise would slow a branching max-pool."""
    rng = np.random.default_rng(0)
    classes, each = case.pool
    knots = rng.normal(size=(classes, 1, case.colours, 7, 7))
    knots = knots + rng.normal(size=(classes, each, case.colours, 7, 7))
    blend = np.maximum(1 - np.abs(np.linspace(0, 6, case.size)[:, None] - np.arange(7)), 0)
    blend, knots = blend.astype(np.float32), (128 + 50 * knots).astype(np.float32)
    images = np.stack([(blend @ one @ blend.T).clip(0, 255).astype(np.uint8) for one in knots])
    return np.ascontiguousarray(np.moveaxis(np.concatenate(images), 1, -1))
