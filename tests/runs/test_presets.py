"""A preset's name is a recipe and its changes."""

import pytest

from anyway_jax import InputError, load_config


@pytest.mark.parametrize(
    ("name", "base", "changes"),
    [
        ("amaml:cub_2shot", "amaml:cub_1shot", {"train.shots": 2, "eval.shots": 2}),
        ("amaml:cub_1shot_40outputs", "amaml:cub_1shot", {"learner.outputs": 40}),
        ("amaml:cars_1shot_semantic", "amaml:cars_1shot", {"learner.semantic_weight": 0.1}),
        ("amaml:cars_5shot_semantic", "amaml:cars_5shot", {"learner.semantic_weight": 0.5}),
        ("amaml:cars_1shot_to_cub_mixup", "amaml:cars_1shot_mixup_to_cub", {}),
        ("bande:omniglot_alpha0.001", "bande:omniglot", {"learner.alpha": 0.001}),
        (
            "fmaml:omniglot_7way",
            "fmaml:omniglot",
            {"learner.outputs": 7, "train.ways": 7, "eval.ways": 7},
        ),
    ],
)
def test_each_part_of_a_name_makes_its_own_change(name, base, changes):
    assert load_config(name) == load_config(base, changes)


def test_the_longest_recipe_wins_and_a_data_sets_number_is_no_size():
    assert load_config("amaml:mini_imagenet").train.init_from
    assert not load_config("amaml:mini_imagenet_1shot").train.init_from
    assert load_config("bande:cifar100").data.name == "cifar100"
    with pytest.raises(InputError, match="Did you mean cifar10"):
        load_config("bande:cifar11")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("amaml:cars", "It must begin with one of: .*cars_1shot"),
        ("amaml:cars_5shot_mixop", "Did you mean cars_5shot_mixup"),
        ("fmaml:omniglot_something_else", "Choose from: omniglot, omniglot_10way, "),
        ("amaml:cars_1.5shot", "train.shots must be a tuple of whole numbers"),
    ],
)
def test_a_wrong_name_gets_the_choices_for_its_place(name, message):
    with pytest.raises(InputError, match=message):
        load_config(name)
