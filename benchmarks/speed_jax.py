"""Our side of `speed.py`: the trainer's own `Stepper`, and the evaluator."""

import time
from typing import Any

import jax
import numpy as np
import speed_cases as cases
from speed_cases import WAY, Case, Reference, Task

from anyway_jax import (
    Conv4,
    EpisodeShape,
    Learner,
    ResNet12,
    Spec,
    bande,
    make_pool,
    maml,
    parallel,
    pretraining,
    protonet,
)
from anyway_jax.episodes.sampling import rows_of
from anyway_jax.episodes.sources import uniform_source
from anyway_jax.evaluation import episodic
from anyway_jax.evaluation.evaluator import draw_blocks, evaluator_on
from anyway_jax.evaluation.running import TaskRunner
from anyway_jax.methods.maml import draw_assignments
from anyway_jax.training.curriculum import Curriculum
from anyway_jax.training.optimizers import Optimizer
from anyway_jax.training.state import initial_state
from anyway_jax.training.stepper import Stepper
from anyway_jax.tuning import tune_process


class Side:
    """One case, set up as the command line would, or with `tuned=False` as a plain import does."""

    def __init__(self, case: Case, platform: str, tuned: bool) -> None:
        if tuned:
            tune_process()
        jax.config.update("jax_platforms", {"gpu": "cuda"}.get(platform, platform))
        jax.config.update("jax_enable_compilation_cache", False)
        images = cases.make_images(case)
        self._case, self._learner = case, _learner(case)
        self._pool = make_pool(images, np.arange(len(images)) // case.pool[1])
        self._shape = EpisodeShape(
            way=WAY,
            shot=1,
            queries=case.queries,
            unlabelled=case.unlabelled,
            distractors=WAY if case.unlabelled else 0,
            batch=case.batch,
        )
        source = uniform_source(self._shape, ways=(WAY,), shots=(1,))
        self._curriculum = Curriculum(source=source, meta_batch=case.tasks)
        optimizer = Optimizer(learning_rate=cases.LEARNING_RATE).build()
        self._initial = initial_state(
            self._learner,
            optimizer,
            Spec(input_shape=images.shape[1:], classes=case.pool[0]),
            seed=0,
        )
        self._stepper = Stepper(self._learner, optimizer, self._curriculum, self._pool, seed=0)
        self._state = parallel.place(self._initial, self._stepper.mesh)
        self._step, self._runner = 0, TaskRunner()

    def start(self) -> tuple[Reference, float]:
        """Does the first unit of work. Returns it, and the seconds that it took with compiling."""
        began = time.perf_counter()
        result = self.run(1)
        seconds = time.perf_counter() - began
        params = self._initial.variables["params"]
        return Reference(params=params, tasks=self._first_tasks(), result=result), seconds

    def run(self, units: int) -> float:
        """Makes that many updates, or evaluations from cold embeddings. Returns the last result."""
        if self._case.method == "test":
            return [self._evaluate() for _ in range(units)][-1]
        self._state, rows = self._stepper.advance(self._state, self._step, self._step + units)
        if len(rows) < units:
            raise RuntimeError("An update was not finite.")
        self._step += units
        return rows[-1]["loss"]

    def device_memory(self) -> int:
        """The peak on the accelerator, in bytes."""
        return jax.local_devices()[0].memory_stats()["peak_bytes_in_use"]

    def matmul_rate(self) -> float:
        """The best rate of float32 matrix products, with one on each device."""
        mesh, size = self._runner.mesh, 1024 if parallel.is_cpu(self._runner.mesh) else 8192
        matrices = parallel.place(np.ones((mesh.size, size, size), "f"), mesh, parallel.SPLIT)
        square = jax.jit(lambda x: x @ x)
        seconds = []
        for _ in range(20):
            began = time.perf_counter()
            square(matrices).block_until_ready()
            seconds.append(time.perf_counter() - began)
        return 2 * mesh.size * size**3 / min(seconds)

    def version(self) -> str:
        return f"JAX {jax.__version__} on {jax.device_count()} x {jax.devices()[0].device_kind}"

    def _evaluate(self) -> Any:
        evaluator = evaluator_on(self._runner, self._learner, self._initial.variables, self._pool)
        return episodic(evaluator, self._shape, episodes=cases.TEST_EPISODES, seed=0)["accuracy"]

    def _first_tasks(self) -> list[Task]:
        index, outputs = self._pool.index, self._case.outputs
        if self._case.method == "test":
            ((_, rows),) = draw_blocks(index, self._shape, cases.TEST_EPISODES, 0)
            assignments = np.zeros((cases.TEST_EPISODES, 0), int)
        else:

            def task(slot: jax.Array) -> Any:
                sampler_key, learner_key = self._curriculum.task_keys(self._initial.seed, 0, slot)
                columns = draw_assignments(learner_key, outputs, WAY, (outputs // WAY, WAY)).outputs
                return rows_of(sampler_key, index, self._shape), columns

            slots = np.arange(self._case.tasks)
            rows, assignments = jax.device_get(jax.jit(jax.vmap(task))(slots))
        return [
            Task(
                support=rows.support.examples[i],
                support_labels=rows.support.labels[i],
                queries=rows.queries[i],
                query_labels=rows.query_labels[i],
                unlabelled=rows.support.unlabelled[i],
                assignments=assignments[i],
            )
            for i in range(len(assignments))
        ]


def _learner(case: Case) -> Learner:
    encoder = Conv4(channels=cases.CHANNELS, blocks=cases.BLOCKS)
    if case.resnet:
        return protonet(ResNet12(channels=case.resnet), temperature=1.0)
    if case.method == "pretrain":
        return pretraining(encoder, loss="linear")
    if case.method == "maml":
        return maml(
            encoder,
            outputs=case.outputs,
            inner_steps=case.inner_steps,
            inner_rate=cases.INNER_RATE,
            transductive=True,  # as its peers are
        )
    if case.method == "bande":
        variances = {"variance": cases.VARIANCE, "unlabelled_variance": cases.VARIANCE}
        return bande(encoder, alpha=cases.ALPHA, **variances)
    return protonet(encoder, temperature=1.0)
