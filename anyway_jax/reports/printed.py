"""Every figure that the two papers print, in their own layouts, and with their own slips."""

from collections.abc import Mapping, Sequence

Rows = Sequence[Sequence[float]]
ByMethod = Mapping[str, Sequence[float | None]]

# On mini-ImageNet, then on Cars: trained and tested at 3 and 3 ways, 10 and 3, 5 and 5, 10 and 5.
ANY_WAY_TABLE1: Rows = ((76.27, 62.45, 64.92, 55.2), (59.95, 41.47, 47.73, 32.38))

# By training and test data: fixed-way 1-shot, any-way 1-shot, fixed-way 5-shot, any-way 5-shot,
# each at 3, 5 and 10 ways.
ANY_WAY_TABLES_2_3: dict[tuple[str, str], Sequence[Sequence[float]]] = {
    ("mini_imagenet", "mini_imagenet"): (
        (59.56, 46.86, 31.91), (63.15, 48.33, 31.34), (76.64, 65.41, 51.18), (79.06, 66.73, 50.28)
    ),
    ("tiered_imagenet", "tiered_imagenet"): (
        (57.33, 46.76, 33.88), (61.92, 47.43, 31.62), (73.16, 67.69, 47.96), (79.30, 68.10, 52.19)
    ),
    ("cars", "cars"): (
        (64.02, 49.19, 32.84), (64.72, 50.24, 33.79), (79.54, 66.59, 50.05), (81.55, 70.42, 52.67)
    ),
    ("cub", "cub"): (
        (70.58, 57.35, 41.32), (72.21, 58.85, 41.66), (83.73, 74.71, 60.45), (84.69, 75.20, 59.81)
    ),
    ("mini_imagenet", "tiered_imagenet"): (
        (61.86, 50.78, 36.62), (66.27, 52.27, 35.62), (78.70, 68.54, 54.64), (80.46, 69.73, 53.68)
    ),
    ("cars", "cub"): (
        (45.24, 31.38, 18.13), (46.92, 32.01, 17.72), (56.57, 43.60, 27.35), (62.04, 45.63, 27.02)
    ),
    ("mini_imagenet", "cars"): (
        (49.29, 35.09, 22.06), (49.51, 35.22, 21.36), (61.58, 48.07, 34.67), (63.58, 49.80, 34.82)
    ),
    ("cars", "mini_imagenet"): (
        (43.42, 28.76, 15.95), (43.66, 28.64, 15.58), (51.91, 39.41, 24.76), (57.29, 41.13, 24.15)
    ),
}  # fmt: skip

SEMANTIC_DATA = (
    ("mini_imagenet", "mini_imagenet"),
    ("cars", "cars"),
    ("mini_imagenet", "cars"),
    ("cars", "mini_imagenet"),
)
"""The training and test data in the columns of Tables 4 and 7."""

# By method and shot: plain, with the semantic loss, and with mixup too. Each at 5 and 10 ways.
ANY_WAY_TABLE4: dict[tuple[str, int], Rows] = {
    ("protonet", 1): (
        (44.38, 28.85, 37.72, 23.85, 31.93, 19.72, 27.47, 15.76),
        (44.61, 29.03, 40.60, 26.07, 31.26, 19.20, 27.93, 15.91),
        (45.43, 29.66, 38.78, 24.86, 32.03, 19.90, 27.29, 15.56),
    ),
    ("amaml", 1): (
        (46.86, 31.91, 50.24, 33.79, 35.22, 21.36, 28.64, 15.58),
        (49.16, 32.28, 50.93, 34.04, 34.80, 22.01, 29.60, 15.96),
        (48.45, 31.62, 53.13, 36.44, 35.00, 22.02, 29.30, 14.70),
    ),
    ("protonet", 5): (
        (59.19, 43.63, 53.10, 38.13, 42.80, 29.02, 36.15, 22.56),
        (60.75, 44.38, 55.66, 40.66, 43.93, 29.86, 39.41, 25.09),
        (60.76, 44.31, 58.28, 42.83, 42.41, 28.56, 38.54, 24.52),
    ),
    ("amaml", 5): (
        (66.73, 50.28, 70.42, 52.67, 49.80, 34.82, 41.13, 24.15),
        (66.91, 50.16, 70.56, 52.12, 49.06, 34.07, 40.88, 23.45),
        (66.79, 50.05, 70.99, 53.55, 50.04, 34.90, 43.00, 25.33),
    ),
}

# By the ensemble's size: logits, softmax and max on mini-ImageNet, and then on Cars.
ANY_WAY_TABLE5 = {
    1: (65.00, 65.00, 65.00, 47.66, 47.66, 47.66),
    2: (66.20, 66.18, 65.11, 49.02, 49.01, 47.81),
    3: (66.58, 66.57, 66.22, 49.31, 49.3, 48.86),
    6: (66.82, 66.81, 66.54, 49.83, 49.81, 49.48),
    12: (66.99, 66.97, 66.69, 49.81, 49.82, 49.48),
    18: (66.82, 66.81, 66.59, 49.98, 49.95, 49.59),
}

# By the number of outputs: mini-ImageNet and Cars at 3 ways, at 5, and at 10.
ANY_WAY_TABLE6 = {
    10: (76.79, 60.53, 63.91, 46.04, 46.34, 30.62),
    20: (78.83, 62.01, 66.71, 47.92, 49.96, 32.71),
    30: (79.06, 63.58, 66.73, 49.80, 50.28, 34.82),
}

# By shot: plain, and with the semantic loss.
ANY_WAY_TABLE7: dict[int, Rows] = {
    1: ((46.86, 49.19, 35.09, 28.76), (48.32, 51.21, 34.65, 29.48)),
    5: ((65.41, 70.42, 48.07, 39.41), (66.89, 71.45, 46.19, 40.46)),
}

BANDE_TABLE1 = (97.0, 98.4, 99.0)
"""Hard-hard, soft-soft and hard-soft clustering."""

BANDE_TABLE2: Rows = ((64.9, 91.2), (85.7, 95.3), (94.9, 95.1))
"""ProtoNet and BANDE: on alphabets, from alphabets to characters, and on characters."""

BANDE_TABLE3 = {"purity": {10: 0.97, 100: 0.76, 200: 0.63}, "nmi": {10: 0.95, 100: 0.9, 200: 0.87}}

# Omniglot at 5 ways and at 20, then mini-ImageNet at 5, each at 1 shot and at 5.
BANDE_TABLE4: ByMethod = {
    "BANDE": (98.4, 99.5, 95.1, 98.6, 48.9, 68.3),
    "Snell et al. (2017)": (98.3, 99.6, 94.9, 98.6, 46.4, 67.0),
    "Finn et al. (2017)": (98.7, 99.9, 95.8, 98.9, 48.7, 63.1),
    "Garcia & Bruna (2018)": (99.2, 99.7, 97.4, 99, 50.3, 66.41),
    "Kaiser et al. (2017)": (98.4, 99.6, 95, 98.6, None, None),
}
BANDE_TABLE5: ByMethod = {
    "BANDE": (98.9, 99.4, 97.0, 98.4, 49.2, 66.1),
    "Ren et al. (2018)": (98.0, 99.2, 96.4, 98.1, 48.6, 63.8),
    "Snell et al. (2017)": (97.8, 99.2, 93.4, 98.0, 43.9, 63.6),
}

# By the training shot, classes per update, and way: the first four columns of Table 4.
BANDE_TABLE6 = {
    (1, 20, 20): (98.5, 99.6, 95.0, 98.8),
    (1, 20, 5): (98.3, 99.5, 94.8, 98.6),
    (1, 5, 5): (97.7, 99.4, 92.1, 98.0),
    (5, 20, 20): (97.8, 99.6, 93.2, 98.6),
    (5, 20, 5): (97.9, 99.6, 92.9, 98.5),
    (5, 5, 5): (96.8, 99.4, 89.8, 97.7),
}

BANDE_ALL_CLASSES = 75.0
"""At 1,692 ways and 10 shots, from the text."""

BANDE_CIFAR = {
    "BANDE": {"cifar10": 94.4, "cifar100": 75.6},
    "Supervised": {"cifar10": 95.1, "cifar100": 81.2},
}
