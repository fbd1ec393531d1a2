"""Every way of laying out the work gives the same updates."""

import collections
import dataclasses

import jax
import numpy as np
import optax
import pytest

import anyway_jax
from anyway_jax import EpisodeShape, compiling, parallel
from anyway_jax.episodes.sources import uniform_source
from anyway_jax.training.curriculum import Curriculum, Kind
from anyway_jax.training.state import initial_state
from anyway_jax.training.stepper import Execution, Stepper
from tests import tiny

SPEC = anyway_jax.Spec(input_shape=tiny.SHAPE, classes=12)
SHAPE = EpisodeShape(way=2, shot=1, queries=2)


def curriculum_of(ways, shots, meta_batch, shape=SHAPE, chance=1.0):
    return Curriculum(source=uniform_source(shape, ways, shots, chance), meta_batch=meta_batch)


def shape_at(curriculum, seed, step):
    return curriculum.kind_at(seed, step).shape


def true_shots(curriculum, seed, steps):
    """How many support examples of a class are left in each step's episodes."""

    def shot(shape, step):
        rows = np.zeros((shape.way * shape.shot, 1), np.float32)
        support = anyway_jax.make_support(rows, np.arange(len(rows)) // shape.shot)
        episode = anyway_jax.make_episode(support, rows[:1], [0])
        kind = Kind(shape, curriculum.augmenting)

        def kept(step):
            return curriculum.finish(kind, np.uint32(seed), step, 0, (episode,)).support.mask.sum()

        return np.asarray(jax.jit(jax.vmap(kept))(step)) // shape.way

    shots = {shape: shot(shape, np.arange(steps)) for shape in curriculum.source.shapes}
    return [int(shots[shape_at(curriculum, seed, step)][step]) for step in range(steps)]


MIXED, SINGLE = curriculum_of((2, 3), (3, 4), 3), curriculum_of((3,), (2,), 2)
SGD = optax.sgd(0.1)  # Adam would magnify rounding in weights whose true gradient is zero.
MAML = anyway_jax.maml(tiny.Tiny(), outputs=6)


def trained(learner, curriculum, steps, optimizer=SGD, **execution):
    pool = anyway_jax.make_pool(*tiny.arrays())
    pool = dataclasses.replace(pool, examples=np.asarray(pool.examples))
    stepper = Stepper(
        learner, optimizer, curriculum, pool, seed=1, execution=Execution(**execution)
    )
    state = parallel.place(initial_state(learner, optimizer, SPEC, 1), stepper.mesh)
    state, rows = stepper.advance(state, 0, steps)
    return parallel.to_host(state), rows


def assert_close(found, expected):
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=2e-4, atol=2e-5), found, expected
    )


@pytest.fixture(scope="module")
def one_at_a_time():
    return trained(MAML, MIXED, 7)


@pytest.mark.slow
@pytest.mark.parametrize(
    "execution",
    [{"tasks_at_once": 3, "steps_per_dispatch": 4}, {"tasks_at_once": 2, "stream": True}],
    ids=["as on an accelerator", "from the host in padded chunks"],
)
def test_layouts_agree(one_at_a_time, execution):
    assert len({shape_at(MIXED, 1, step) for step in range(7)}) == 2
    assert_close(trained(MAML, MIXED, 7, **execution), one_at_a_time)


@pytest.mark.slow
def test_an_update_is_the_mean_gradient_of_its_episodes_at_their_true_shot():
    curriculum = curriculum_of((2,), (4, 3), 3)
    shape, pool = curriculum.source.shapes[0], anyway_jax.make_pool(*tiny.arrays())
    assert (shape.shot, true_shots(curriculum, 1, 1)[0]) == (4, 3)
    variables = initial_state(MAML, SGD, SPEC, 1).variables
    slope = jax.jit(
        jax.grad(lambda p, *task: MAML.loss({**variables, "params": p}, *task), has_aux=True)
    )
    found, seen = [], set()
    for task in range(3):
        sampler_key, learner_key = curriculum.task_keys(np.uint32(1), 0, task)
        episode = jax.tree.map(
            np.asarray, anyway_jax.sample_episode(sampler_key, pool, way=2, shot=4, queries=2)
        )
        kept = [0, 1, 2, 4, 5, 6]
        support = anyway_jax.make_support(
            episode.support.examples[kept], episode.support.labels[kept]
        )
        found.append(
            slope(variables["params"], learner_key, dataclasses.replace(episode, support=support))
        )
        seen.add(episode.queries.tobytes())
    gradients, aux = jax.tree.map(lambda *parts: np.sum(parts, axis=0), *found)
    state, rows = trained(MAML, curriculum, 1)
    assert len(seen) == 3
    assert_close(
        state.variables["params"],
        jax.tree.map(lambda p, g: p - 0.1 * g / 3, variables["params"], gradients),
    )
    moments = aux.statistics["BatchNorm_0"]
    assert_close(state.variables["state"]["encoder"]["BatchNorm_0"]["mean"], moments["sum"] / 18)
    assert rows[0]["accuracy"] == pytest.approx(aux.metrics["accuracy"] / 3)


@pytest.mark.slow
def test_ways_and_shots_are_drawn_evenly_with_few_programs():
    curriculum = curriculum_of((3, 5), tuple(range(1, 17)), 1)
    assert [shape.shot for shape in curriculum.source.shapes] == [1, 2, 4, 8, 16] * 2
    shots = true_shots(curriculum, 0, 16_000)
    drawn = [(shape_at(curriculum, 0, step), shot) for step, shot in enumerate(shots)]
    assert all(shape.shot / 2 < shot <= shape.shot for shape, shot in drawn)
    counts = collections.Counter((shape.way, shot) for shape, shot in drawn)
    assert len(counts) == 32
    assert all(abs(count - 500) < 90 for count in counts.values())
    assert curriculum.kinds[curriculum.position(np.uint32(0), 5000)].shape == drawn[5000][0]


def test_unlabelled_examples_come_by_chance_whatever_the_way_and_shot():
    shape = dataclasses.replace(SHAPE, unlabelled=2, distractors=1)
    always = curriculum_of((2, 3), (1, 2), 1, shape)
    sometimes = curriculum_of((2, 3), (1, 2), 1, shape, 0.25)
    drawn = [(shape_at(always, 0, step), shape_at(sometimes, 0, step)) for step in range(4000)]
    assert all((a.way, a.shot) == (b.way, b.shot) for a, b in drawn)
    assert {(b.unlabelled, b.distractors) for _, b in drawn} == {(2, 1), (0, 0)}
    kept = collections.Counter(b for _, b in drawn if b.unlabelled)
    assert len(kept) == 4 and all(abs(count - 250) < 60 for count in kept.values())
    for chance in (0, 1.5, np.nan):
        with pytest.raises(anyway_jax.InputError, match="unlabelled_chance must be above 0"):
            curriculum_of((2,), (1,), 1, shape, chance)


@pytest.mark.slow
def test_layouts_agree_when_only_some_updates_have_unlabelled_examples():
    shape = dataclasses.replace(SHAPE, unlabelled=1, distractors=1)
    some = curriculum_of((2,), (1,), 1, shape, 0.5)
    assert len({shape_at(some, 1, step) for step in range(6)}) == 2
    learner = anyway_jax.bande(tiny.Tiny())
    assert_close(trained(learner, some, 6, steps_per_dispatch=3), trained(learner, some, 6))


def test_a_non_finite_update_is_withheld_even_if_the_host_looks_late():
    explodes = optax.sgd(lambda step: jax.numpy.where(step == 2, np.inf, 0.1))
    learner = anyway_jax.protonet(tiny.Tiny())
    state, rows = trained(learner, SINGLE, 6, explodes)
    assert (int(state.step), len(rows)) == (2, 2)
    assert_close(state.variables, trained(learner, SINGLE, 2, explodes)[0].variables)


@pytest.mark.slow
def test_an_overflow_grows_the_capacity_and_changes_no_result():
    def run(capacity):
        return trained(anyway_jax.bande(tiny.Tiny(), threshold=0.01, capacity=capacity), SINGLE, 3)

    assert_close(run(3), run(6))


@pytest.mark.slow
def test_chunks_shrink_to_fit_and_an_episode_that_cannot_is_refused(monkeypatch):
    sizes, needed = [], compiling.needed_memory
    monkeypatch.setattr(
        compiling, "needed_memory", lambda program: sizes.append(needed(program)) or sizes[-1]
    )
    monkeypatch.setattr(compiling, "device_memory", lambda mesh: 5000)
    with pytest.raises(
        anyway_jax.InputError, match=r"3-way 2-shot episode needs about .* GB.*Lower train\.queries"
    ):
        trained(anyway_jax.protonet(tiny.Tiny(64)), SINGLE, 1, tasks_at_once=2)
    assert len(sizes) == 2
    assert sizes[0] > sizes[1] > 5000


def test_chunks_shrink_too_when_the_compiler_runs_out_of_memory(monkeypatch):
    attempts = []

    def exhausted(lowered, options):
        attempts.append(lowered)
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: XLA:TPU compile permanent error.")

    monkeypatch.setattr(jax.stages.Lowered, "compile", exhausted)
    with pytest.raises(anyway_jax.InputError, match=r"more memory than.*Lower train\.queries"):
        trained(anyway_jax.protonet(tiny.Tiny()), SINGLE, 1, tasks_at_once=2)
    assert len(attempts) == 2


def test_a_containers_memory_limit_counts(tmp_path):
    files = {
        "proc/self/cgroup": "0::/job/step\n",
        "sys/fs/cgroup/job/memory.max": "1000\n",
        "sys/fs/cgroup/job/step/memory.max": "max\n",
    }
    assert compiling.host_memory(tmp_path) > 10**8
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert compiling.host_memory(tmp_path) == 1000
