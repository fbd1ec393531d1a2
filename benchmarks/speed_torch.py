"""The peers' side of `speed.py`: it checks each PyTorch implementation and keeps the fastest."""

import dataclasses
import importlib.util
import math
import time
from collections.abc import Callable
from typing import Any

import speed_cases as cases
import torch
from speed_cases import WAY, Case, Reference, Task
from speed_torch_methods import METHODS, functional_maml
from speed_torch_networks import Network
from torch import Tensor

from anyway_jax.tuning import tune_allocator

_FORMATS = {"NCHW": torch.contiguous_format, "NHWC": torch.channels_last}
COMPILED, GRAPH = "torch.compile", "CUDA graph"


class Peer:
    """One implementation in one memory format, starting from our weights."""

    def __init__(
        self, case: Case, reference: Reference, images: Tensor, library: str, layout: str
    ) -> None:
        self.name, self.layout = f"{library} {layout}", layout
        self._case, self._images = case, images
        self._method = METHODS[case.method].get(library, METHODS[case.method]["plain"])
        self._network = Network(case, reference.params)
        if case.method == "test":
            self._network.fold_batch_norm()
        self._network.to(images.device, memory_format=_FORMATS[layout])
        if library == COMPILED and case.method == "maml":
            self._method = torch.compile(functional_maml, dynamic=False)
        elif library == COMPILED:
            self._network.compile(dynamic=False)
        self._optimizer = torch.optim.Adam(
            self._network.parameters(),
            lr=cases.LEARNING_RATE,
            fused=True,
            capturable=library == GRAPH,
        )

    def repeat(self, tasks: list[Task]) -> tuple[float, float]:
        """The result on the given tasks without a step, and the best seconds for a part of them."""
        if self._case.method == "test":
            trials = [_timed(lambda: self._accuracy(tasks)) for _ in range(2)]
        else:
            # A lone task is done four times, so that there is a time with warm caches.
            tasks = tasks * (4 // len(tasks))
            trials = [_timed(lambda task=task: self._accumulate(task).item()) for task in tasks]
        results, seconds = zip(*trials, strict=True)
        return sum(results) / len(results), min(seconds)

    def run(self, units: int) -> float:
        """Makes that many updates, or evaluations from cold embeddings. Returns the last result."""
        for _ in range(units):
            if self._case.method == "test":
                result = self._accuracy([self._sample() for _ in range(cases.TEST_EPISODES)])
                continue
            result = self._update([self._sample() for _ in range(self._case.tasks)])
        return float(result)

    def _update(self, tasks: list[Task]) -> Tensor:
        self._optimizer.zero_grad()
        loss = sum(map(self._accumulate, tasks))
        self._optimizer.step()
        return loss

    def _sample(self) -> Task:
        case, (classes, each) = self._case, self._case.pool
        if case.batch:
            rows, none = torch.randperm(classes * each)[: case.batch], torch.arange(0)
            fields = {field.name: none for field in dataclasses.fields(Task)}
            task = Task(**fields | {"queries": rows, "query_labels": rows // each})
            return _on(self._images.device, task)
        chosen = torch.randperm(classes)[: 2 * WAY if case.unlabelled else WAY]
        rows = each * chosen[:, None] + torch.rand(len(chosen), each).argsort(1)
        labels = torch.arange(WAY)
        task = Task(
            support=rows[:WAY, 0],
            support_labels=labels,
            queries=rows[:WAY, 1 : 1 + case.queries].flatten(),
            query_labels=labels.repeat_interleave(case.queries),
            unlabelled=rows[:, each - case.unlabelled :].flatten(),
            assignments=torch.randperm(case.outputs).view(-1, WAY),
        )
        return _on(self._images.device, task)

    def _pixels(self, rows: Tensor) -> Tensor:
        images = self._images[rows].permute(0, 3, 1, 2)
        return images.to(torch.float32, memory_format=_FORMATS[self.layout]).div_(255)

    def _accumulate(self, task: Task) -> Tensor:
        loss = self._method(self._case, self._network, _fetched(task, self._pixels))
        (loss / self._case.tasks).backward()
        return loss.detach()

    @torch.inference_mode()
    def _accuracy(self, tasks: list[Task]) -> float:
        """Embeds each image once, in batches that fit a CPU's cache."""
        batch = max(2**15 // self._case.size**2, 1) if self._images.is_cpu else 512
        rows = torch.arange(len(self._images), device=self._images.device)
        features = torch.cat([self._network(self._pixels(part)) for part in rows.split(batch)])
        identity = torch.nn.Identity()
        right = [
            self._method(identity, _fetched(task, features.__getitem__)).argmax(1)
            == task.query_labels
            for task in tasks
        ]
        return torch.cat(right).float().mean().item()


class GraphPeer(Peer):
    """Plain PyTorch on a GPU, with a whole update captured once and then replayed."""

    def repeat(self, tasks: list[Task]) -> tuple[float, float]:
        self._tasks, self._graph = [self._sample() for _ in tasks], torch.cuda.CUDAGraph()
        start = {name: value.clone() for name, value in self._network.state_dict().items()}
        side_stream = torch.cuda.Stream()  # Capturing needs a few updates on one first.
        side_stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side_stream):
            for _ in range(3):
                super()._update(self._tasks)
        torch.cuda.current_stream().wait_stream(side_stream)
        self._optimizer.zero_grad()
        with torch.cuda.graph(self._graph):
            self._loss = super()._update(self._tasks)
        self._network.load_state_dict(start)
        trials = [_timed(lambda: self._update(tasks).item() / len(tasks)) for _ in range(3)]
        return trials[0][0], min(seconds for _, seconds in trials) / len(tasks)

    def _update(self, tasks: list[Task]) -> Tensor:
        for held, new in zip(self._tasks, tasks, strict=True):
            for name, rows in vars(held).items():
                if rows.numel():
                    rows.copy_(getattr(new, name))
        self._graph.replay()
        return self._loss


class Side:
    """All the peers of one case, in one process.

    On a CPU, `tuned` gives them our allocator settings. On a GPU, they are all eager without it.
    """

    def __init__(self, case: Case, platform: str, tuned: bool) -> None:
        if tuned and platform == "cpu":
            tune_allocator()
        self._eager = platform == "gpu" and not tuned
        torch.manual_seed(0)
        torch.backends.cudnn.benchmark = True
        self._case = case
        self._device = torch.device("cuda" if platform == "gpu" else "cpu")
        self._images = torch.from_numpy(cases.make_images(case)).to(self._device)

    def audition(self, reference: Reference, compiled: bool) -> dict[str, float]:
        """Checks plain PyTorch in both memory formats, then each other peer in the better one.

        Returns each peer's seconds for one task, or for all the test episodes, with NaN for a
        library that is not installed.
        """
        tasks = [_on(self._device, task) for task in reference.tasks]
        times: dict[Peer, float] = {}

        def enter(library: str, layout: str) -> Peer:
            peer = (GraphPeer if library == GRAPH else Peer)(
                self._case, reference, self._images, library, layout
            )
            result, times[peer] = peer.repeat(tasks)
            self._require_agreement(peer, result, reference.result)
            return peer

        layout = min([enter("plain", layout) for layout in _FORMATS], key=times.__getitem__).layout
        missing = {}
        for library in METHODS[self._case.method].keys() - {"plain"}:
            if importlib.util.find_spec(library):
                enter(library, layout)
            else:
                missing[library] = math.nan
        if compiled and not self._eager:
            enter(COMPILED, layout)
        # BANDE's peer decides on the host, which a graph cannot hold.
        if self._images.is_cuda and not self._eager and self._case.method not in ("bande", "test"):
            enter(GRAPH, layout)
        self._fastest = min(times, key=times.__getitem__)
        return {peer.name: seconds for peer, seconds in times.items()} | missing

    def run(self, units: int) -> float:
        return self._fastest.run(units)

    def device_memory(self) -> int:
        """The peak on the accelerator, in bytes."""
        return torch.cuda.max_memory_allocated()

    def matmul_rate(self) -> float:
        """The best rate of float32 matrix products."""
        size = 1536 if self._images.is_cpu else 8192
        matrix = torch.ones(size, size, device=self._device)
        seconds = min(_timed(lambda: (matrix @ matrix)[0, 0].item())[1] for _ in range(10))
        return 2 * size**3 / seconds

    def version(self) -> str:
        return f"PyTorch {torch.__version__} with {torch.get_num_threads()} threads"

    def _require_agreement(self, peer: Peer, theirs: float, ours: float) -> None:
        # After three inner steps, PyTorch's own float32 and float64 losses differ by 4e-4. On a
        # GPU both sides multiply in TensorFloat-32, which keeps three decimal digits.
        if not math.isclose(theirs, ours, rel_tol=2e-3 if self._images.is_cpu else 2e-2):
            raise RuntimeError(f"{self._case.name}: {peer.name} gets {theirs}, but we get {ours}.")


def _on(device: torch.device, task: Task) -> Task:
    fields = {name: _indices(value).to(device) for name, value in vars(task).items()}
    return Task(**fields)


def _indices(values: Any) -> Tensor:
    return values if isinstance(values, Tensor) else torch.tensor(values, dtype=torch.long)


def _fetched(task: Task, fetch: Callable[[Tensor], Tensor]) -> Task:
    parts = {name: getattr(task, name) for name in ("support", "queries", "unlabelled")}
    return dataclasses.replace(task, **{k: fetch(rows) for k, rows in parts.items() if len(rows)})


def _timed(function: Callable[[], float]) -> tuple[float, float]:
    began = time.perf_counter()
    return function(), time.perf_counter() - began
