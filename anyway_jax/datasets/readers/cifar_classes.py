"""The classes of CIFAR (Krizhevsky 2009), and the few-shot splits of CIFAR-100.

In both data sets a label is the place of the class's name in the alphabet.
"""

_TEN = "airplane automobile bird cat deer dog frog horse ship truck"
_HUNDRED = {
    "aquatic_mammals": "beaver dolphin otter seal whale",
    "fish": "aquarium_fish flatfish ray shark trout",
    "flowers": "orchid poppy rose sunflower tulip",
    "food_containers": "bottle bowl can cup plate",
    "fruit_and_vegetables": "apple mushroom orange pear sweet_pepper",
    "household_electrical_devices": "clock keyboard lamp telephone television",
    "household_furniture": "bed chair couch table wardrobe",
    "insects": "bee beetle butterfly caterpillar cockroach",
    "large_carnivores": "bear leopard lion tiger wolf",
    "large_man-made_outdoor_things": "bridge castle house road skyscraper",
    "large_natural_outdoor_scenes": "cloud forest mountain plain sea",
    "large_omnivores_and_herbivores": "camel cattle chimpanzee elephant kangaroo",
    "medium_mammals": "fox porcupine possum raccoon skunk",
    "non-insect_invertebrates": "crab lobster snail spider worm",
    "people": "baby boy girl man woman",
    "reptiles": "crocodile dinosaur lizard snake turtle",
    "small_mammals": "hamster mouse rabbit shrew squirrel",
    "trees": "maple_tree oak_tree palm_tree pine_tree willow_tree",
    "vehicles_1": "bicycle bus motorcycle pickup_truck train",
    "vehicles_2": "lawn_mower rocket streetcar tank tractor",
}

# Bertinetto et al. 2019 hold out classes.
_CIFAR_FS = {
    "val": """
        beaver beetle butterfly camel cattle crab crocodile flatfish lamp maple_tree motorcycle
        otter sea shark television tractor
    """,
    "test": """
        baby bed bicycle chimpanzee fox leopard man pickup_truck plain poppy rocket rose snail
        sweet_pepper table telephone wardrobe whale woman worm
    """,
}

# Oreshkin et al. 2018 hold out super-classes.
_FC100 = {
    "val": "large_carnivores large_omnivores_and_herbivores non-insect_invertebrates small_mammals",
    "test": "aquatic_mammals insects medium_mammals people",
}

SUPERCLASSES = {name: parent for parent, names in _HUNDRED.items() for name in names.split()}
CIFAR10 = tuple(_TEN.split())
CIFAR100 = tuple(sorted(SUPERCLASSES))


def cifar_fs_split(name: str) -> str:
    """The split of CIFAR-FS that has this class."""
    return _split_with(name, _CIFAR_FS)


def fc100_split(name: str) -> str:
    """The split of FC100 that has this class."""
    return _split_with(SUPERCLASSES[name], _FC100)


def _split_with(name: str, held_out: dict[str, str]) -> str:
    return next((split for split, names in held_out.items() if name in names.split()), "train")
