"""What can be known of the accelerators' path without one."""

import functools
import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import optax
import pytest

import anyway_jax
from anyway_jax import EpisodeShape, parallel
from anyway_jax.episodes.sources import uniform_source
from anyway_jax.evaluation import episodic, evaluator
from anyway_jax.evaluation.protocols import measure_accuracy
from anyway_jax.evaluation.running import TaskRunner
from anyway_jax.methods.learner import layout_of
from anyway_jax.methods.origins import encoder_of
from anyway_jax.training.curriculum import Curriculum
from anyway_jax.training.state import TrainState
from anyway_jax.training.stepper import Execution, Stepper
from benchmarks import accelerator_checks as checks
from tests import tiny

pytestmark = pytest.mark.slow

EPISODE = EpisodeShape(way=3, shot=2, queries=1, unlabelled=1)
SCRIPT = Path(checks.__file__).with_name("accelerator.py")


@pytest.mark.parametrize("name", checks.LEARNERS)
def test_training_and_testing_lower_for_gpus_and_tpus(name):
    learner, pool, sgd = checks.small_learner(name, "direct"), checks.small_pool(), optax.sgd(0.1)
    variables = layout_of(learner, anyway_jax.Spec(input_shape=checks.SHAPE, classes=8))
    zero, seed = np.int32(0), np.uint32(0)
    state = TrainState(
        seed=seed,
        step=zero,
        status=zero,
        variables=variables,
        opt_state=sgd.init(variables["params"]),
    )
    curriculum = Curriculum(source=uniform_source(EPISODE, (3,), (2,)), meta_batch=2)
    execution = Execution(steps_per_dispatch=50)
    updates = Stepper(learner, sgd, curriculum, pool, seed=0, execution=execution).function(None, 2)
    score = functools.partial(evaluator._score_episode, learner, measure_accuracy)
    _, rows = next(evaluator.draw_blocks(pool.index, EPISODE, 2, 0))
    tasks = np.zeros(2, np.uint32), np.arange(2), rows
    for function, arguments in (
        (updates, (state, pool, zero)),
        (parallel.map_tasks(score, parallel.mesh_for(1), 2), ((variables, pool.examples), tasks)),
    ):
        traced = jax.jit(function).trace(*arguments)
        text = traced.lower(lowering_platforms=("cuda", "tpu")).as_text()
        assert "stablehlo.convolution" in text and "callback" not in text


@pytest.mark.parametrize("name", ["maml", "bande"])
def test_episodes_that_the_device_gathers_score_as_the_hosts_do(name):
    learner, pool = tiny.learner(name), anyway_jax.make_pool(*tiny.arrays())
    variables = learner.init(jax.random.key(0), anyway_jax.Spec(input_shape=tiny.SHAPE))

    def scores(on_cpu):
        scoring = evaluator.evaluator_on(TaskRunner(on_cpu=on_cpu), learner, variables, pool)
        return episodic(scoring, EPISODE, episodes=50, seed=0)["scores"]

    assert scores(False) == scores(True) and len(set(scores(True))) > 1


def test_the_report_is_kept_when_time_runs_out_and_the_same_command_finishes_it(tmp_path):
    out = tmp_path / "report.json"

    def run(*words):
        command = [sys.executable, SCRIPT, "--platform=cpu", f"--out={out}", *words]
        done = subprocess.run(command, capture_output=True, text=True, timeout=240)
        return done.returncode, done.stdout + done.stderr

    assert run("--only", "check cosine")[0] == 0
    first = json.loads(out.read_bytes())
    assert first["check cosine"]["passed"] and first["check cosine"]["highest"]["gradient"] > 0
    status, output = run("--only", "check cosine", "check lda", "--minutes=0")
    assert (status, "No time was left for: check lda." in output) == (3, True), output
    assert json.loads(out.read_bytes()) == first


def test_a_device_that_gets_another_result_fails_the_check(monkeypatch):
    def outputs(learner, inputs, device, precision):
        return {"loss": np.float32(1 if encoder_of(learner).path == "matmul" else 1.01)}

    monkeypatch.setattr(checks, "_outputs", outputs)
    assert not checks.compare("cosine", jax.devices()[0])["passed"]
