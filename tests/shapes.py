"""Traces every learner and encoder, and checks the jaxtyping annotations on the way.

The check is an import hook, so `main` needs a process of its own. Nothing is compiled.
"""

import contextlib
import functools
import inspect
import typing

import jax
import jaxtyping
import numpy as np

SHAPE = (28, 32, 1)
SMALL = {
    "maml": {"outputs": 7, "semantic_weight": 0.5},
    "protonet": {"cumulative": True, "semantic_weight": 0.1},
    "graph_network": {"outputs": 4, "layers": 1},
    "wide_resnet": {"depth": 10, "width": 1},
}
MISMATCHES, CHECKED = {}, set()


def checked(function):
    """Checks shapes and kinds of number. A NumPy array may stand in for one of JAX's."""
    if function.__name__ == "__init__":  # `vmap` gives a record's fields another axis.
        return function
    signature = inspect.signature(function)

    @functools.wraps(function)
    def wrapper(*arguments, **options):
        check(function, signature.bind(*arguments, **options).arguments)
        result = function(*arguments, **options)
        check(function, {"return": result})
        return result

    return wrapper


def check(owner, values):
    for name, value in values.items():
        _check(
            f"{owner.__module__}.{owner.__qualname__}: {name}",
            value,
            owner.__annotations__.get(name),
        )


def _check(place, value, annotation):
    if typing.get_origin(annotation) is tuple and isinstance(value, tuple):
        for part, kind in zip(value, typing.get_args(annotation), strict=False):
            _check(place, part, kind)
    elif isinstance(value, jax.Array | np.ndarray):
        kinds = [kind for kind in typing.get_args(annotation) or [annotation] if _is_shaped(kind)]
        # A formula such as "way+1" cannot be checked unless an argument has the axis "way".
        with contextlib.suppress(jaxtyping.AnnotationError):
            fits = [isinstance(value, kind.dtype[typing.Any, kind.dim_str]) for kind in kinds]
            CHECKED.update([place] if kinds else [])
            if kinds and not any(fits):
                MISMATCHES[place] = f"{value.dtype}{list(value.shape)} is no {kinds[0].__name__}"


def _is_shaped(kind):
    return inspect.isclass(kind) and issubclass(kind, jaxtyping.AbstractArray)


def main():
    jaxtyping.install_import_hook("anyway_jax", "tests.shapes.checked")
    import anyway_jax as aj
    from anyway_jax.encoders.calling import encode_batch, init_encoder
    from anyway_jax.runs.factories import BUILT_IN, find_factory
    from tests import tiny

    pool = aj.make_pool(*tiny.arrays(classes=8, size=12))

    def build(kind, name, *arguments):
        return find_factory(kind, name)(*arguments, **SMALL.get(name, {}))

    def learn(learner, key):
        # Every axis has a size of its own, so that two cannot be taken for each other.
        episode = aj.sample_episode(
            key, pool, way=3, shot=3, queries=4, unlabelled=2, distractors=2
        )
        variables = learner.init(key, aj.Spec(input_shape=tiny.SHAPE, classes=8))
        task = learner.adapt(variables, key, episode.support)
        prediction = learner.predict(variables, task, episode.queries, episode.query_mask)
        learner.update(variables, learner.loss(variables, key, episode)[1].statistics, 0)
        for record in (episode, episode.support, prediction, task):
            if hasattr(record, "__dataclass_fields__"):
                with jaxtyping.jaxtyped("context"):
                    check(type(record), vars(record))

    def encode(encoder, key):
        images = np.zeros((5, *SHAPE), np.float32)
        encode_batch(encoder, *init_encoder(encoder, key, SHAPE)[:2], images, np.ones(5, bool))

    learners = [tiny.learner(name, **SMALL.get(name, {})) for name in BUILT_IN["learner"]]
    learners += [aj.bande(tiny.Tiny(), clustering=kind) for kind in ("hard-hard", "soft-soft")]
    for learner in learners:
        jax.eval_shape(functools.partial(learn, learner), jax.random.key(0))
    for name in BUILT_IN["encoder"].keys() - {"pretrained"}:
        jax.eval_shape(functools.partial(encode, build("encoder", name)), jax.random.key(0))

    for place, mismatch in MISMATCHES.items():
        print(f"{place}: {mismatch}")
    print(f"{len(MISMATCHES)} mismatches in {len(CHECKED)} annotations")
