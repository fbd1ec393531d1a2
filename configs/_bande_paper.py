"""The set-up of the BANDE paper, for every method of the prototype family."""

from anyway_jax.configs._pieces import OMNIGLOT, Piece, Presets, cosine_schedule, task, way_suffix

RMSPROP: Piece = {
    "encoder.initializer": "xavier",
    "optimizer": {"name": "rmsprop", "learning_rate": 1e-3, "clip_norm": 1000.0},
    "train.meta_batch": 1,
}
OMNIGLOT_SCHEDULE: Piece = {
    **OMNIGLOT,
    "train": {"steps": 20_000, "log_every": 100},
    "optimizer": {"schedule": "steps", "decay_at": (4000,), "decay_every": 2000},
    "val": {"every": 500, "episodes": 500},
}
MINI_SCHEDULE: Piece = {
    "data.name": "mini_imagenet",
    "train": {"steps": 100_000, "queries": 5, "log_every": 100},
    "optimizer": {"schedule": "steps", "decay_at": (40_000,), "decay_every": 20_000},
    "val": {"every": 2000, "episodes": 500},
    "eval.queries": 5,
}
UNLABELLED: Piece = {
    "train": {"labelled_fraction": 0.4, "unlabelled": 5, "distractors": 5},
    "eval": {"unlabelled": 5, "distractors": 5},
}
QUICK: Piece = {"train.steps": 600, "val": {"every": 200, "episodes": 200}, "eval.ways": (5, 20)}

ALPHABETS: Piece = {
    "train": {"ways": (10,), "subclasses": 10, "queries": 1},
    # The validation split has five alphabets, and Gurmukhi has characters among the training ones.
    "val": {"ways": (5,), "every": 200, "episodes": 100},
    "eval": {"ways": (10,), "subclasses": 10, "queries": 5, "without_superclasses": ("Gurmukhi",)},
}
SUPERCLASSES: Piece = {  # CIFAR-100, split by super-class. A held-out split has four, of 5 classes.
    "data.name": "fc100",
    "train": {"ways": (4,), "subclasses": 5, "queries": 2},
    "eval": {"ways": (4,), "subclasses": 5, "queries": 5},
}
MAKES: Piece = {  # Three models under each label. A held-out split has six makes with so many.
    "data.name": "cars_by_make",
    **cosine_schedule(5000, 1e-3),
    "train": {"ways": (5,), "subclasses": 3, "shots": (5,), "queries": 3, "log_every": 100},
    "val": {"every": 250, "episodes": 200},
    "eval": {"ways": (5,), "subclasses": 3, "shots": (5,), "queries": 5},
}
MIXED_SHOTS: Piece = {
    "train": {"subclasses": 20, "balanced": False, "queries": 5},
    "eval.balanced": False,
}
CHARACTERS: Piece = {"eval": {"ways": (20,), "subclasses": 0, "balanced": True, "queries": 18}}

WAY_SWEEP: Piece = {"eval.ways": (5, 10, 20, 50, 100, 200)}
SHOT_SWEEP: Piece = {"eval.shots": (1, 2, 5, 10, 20, 50)}
ALL_CLASSES: Piece = {"eval": {"protocols": ("all_classes",), "shots": (1, 5, 10), "queries": 10}}
CLUSTERING: Piece = {"eval": {"protocols": ("clustering",), "ways": (10, 100, 200)}}
DISCOVERY: Piece = {**WAY_SWEEP, "eval.protocols": ("discovery",)}

WIDE_RESNET: Piece = {
    "data.split_by": "image",
    "encoder": {"name": "wide_resnet", "depth": 28, "width": 10, "dropout": 0.3},
    "train": {"crop": 4, "flip": True},
    "eval.protocols": ("many_shot",),
}
SMALL_MANY_SHOT: Piece = {  # The CIFAR experiment on other images, with a smaller network.
    "data": {"name": "mini_imagenet", "image_size": 32},
    "encoder": {"depth": 16, "width": 2, "dropout": 0.0},
    "val.every": 2000,
}
WIDE_RESNET_SGD: Piece = {"optimizer": {"name": "sgd", "momentum": 0.9, "weight_decay": 5e-4}}
SMALL_SCHEDULE: Piece = cosine_schedule(20_000, 0.1, warmup=200)


def supervised_omniglot(way: int, shot: int) -> tuple[Piece, ...]:
    """Every drawing that is not in the support is a query."""
    queries = {"train.queries": 20 - shot, "eval.queries": 19 - shot}
    return (RMSPROP, OMNIGLOT_SCHEDULE, task(way, shot), queries)


def semi_supervised_omniglot(way: int, shot: int) -> tuple[Piece, ...]:
    """Support and queries share the 8 labelled drawings of a training class."""
    queries = {"train.queries": 8 - shot, "eval.queries": 9 - shot}
    return (RMSPROP, OMNIGLOT_SCHEDULE, task(way, shot), UNLABELLED, queries)


def experiments(
    method: Piece, *, on_mini: Piece | None = None, on_cifar: Piece | None = None
) -> Presets:
    """Every experiment of the paper, for one method and its settings on larger images."""
    omniglot = (method, *semi_supervised_omniglot(5, 1))
    alphabets = (method, RMSPROP, OMNIGLOT_SCHEDULE, ALPHABETS)
    presets: Presets = {
        "omniglot": omniglot,
        "omniglot_alphabets": alphabets,
        "omniglot_alphabets_mixed_shots": (*alphabets, MIXED_SHOTS),
        "omniglot_alphabets_to_characters": (*alphabets, CHARACTERS),
        "omniglot_way_sweep": (*omniglot, WAY_SWEEP),
        "omniglot_all_classes": (*omniglot, ALL_CLASSES),
        "omniglot_clustering": (*omniglot, CLUSTERING),
        "omniglot_discovery": (*omniglot, DISCOVERY),
    }
    for shot in (1, 5):
        for way in (5, 20):
            name = f"{shot}shot{way_suffix(way)}"
            batch = {"train.meta_batch": 8 if way == 5 else 1}
            presets[f"omniglot_{name}"] = (method, *supervised_omniglot(way, shot), batch)
            presets[f"omniglot_semi_{name}"] = (method, *semi_supervised_omniglot(way, shot), batch)
        mini = (method, on_mini or {}, RMSPROP, MINI_SCHEDULE, task(5, shot))
        presets[f"mini_imagenet_{shot}shot"] = mini
        presets[f"mini_imagenet_semi_{shot}shot"] = (*mini, UNLABELLED)
    presets["mini_imagenet_shot_sweep"] = (*presets["mini_imagenet_semi_1shot"], SHOT_SWEEP)
    for data, way in (("cifar10", 10), ("cifar100", 20)):
        episodes = {"data.name": data, **task(way, 2)}
        presets[data] = (method, on_cifar or {}, RMSPROP, MINI_SCHEDULE, WIDE_RESNET, episodes)
    presets["mini_imagenet_many_shot"] = (
        *(method, on_cifar or {}, WIDE_RESNET, SMALL_MANY_SHOT, WIDE_RESNET_SGD, SMALL_SCHEDULE),
        {**task(20, 2), "train.log_every": 100, "optimizer.clip_norm": 5.0},
    )
    presets["cars_by_make"] = (method, on_mini or {}, RMSPROP, MAKES)
    presets["fc100_superclasses"] = (method, RMSPROP, MINI_SCHEDULE, SUPERCLASSES)
    return presets


def with_memory(presets: Presets) -> Presets:
    """The variadic experiments again, with cumulative supervision."""
    names = ("omniglot", "omniglot_way_sweep", "omniglot_all_classes", "mini_imagenet_shot_sweep")
    return {
        f"{name}_cumulative": (*presets[name], {"learner.cumulative": True})
        for name in (*names, "cifar10", "cifar100")
    }
