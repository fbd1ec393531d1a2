"""Omniglot (Lake et al. 2015), in the split of Vinyals et al. 2016."""

from anyway_jax.datasets.benchmarks.copies import by_class, compared, refusal, require_classes
from anyway_jax.datasets.names import some
from anyway_jax.datasets.pictures import Recipe
from anyway_jax.datasets.selection import Group, Reader, Remote, Request, Selection

_DRAWINGS = 20

# The numbers of each alphabet's characters. Gurmukhi straddles train and test.
_ALPHABETS: dict[str, dict[str, int | tuple[int, int]]] = {
    "train": {
        "Alphabet_of_the_Magi": 20, "Angelic": 20, "Anglo-Saxon_Futhorc": 29, "Arcadian": 26,
        "Asomtavruli_(Georgian)": 40, "Atemayar_Qelisayer": 26, "Atlantean": 26, "Aurek-Besh": 26,
        "Avesta": 26, "Balinese": 24, "Blackfoot_(Canadian_Aboriginal_Syllabics)": 14,
        "Braille": 26, "Burmese_(Myanmar)": 34, "Cyrillic": 33, "Futurama": 26, "Ge_ez": 26,
        "Glagolitic": 45, "Grantha": 43, "Greek": 24, "Gujarati": 48, "Gurmukhi": 41,
        "Inuktitut_(Canadian_Aboriginal_Syllabics)": 16, "Japanese_(hiragana)": 52,
        "Japanese_(katakana)": 47, "Korean": 40, "Latin": 26, "Malay_(Jawi_-_Arabic)": 40,
        "N_Ko": 33, "Ojibwe_(Canadian_Aboriginal_Syllabics)": 14, "Sanskrit": 42,
        "Syriac_(Estrangelo)": 23, "Tagalog": 17, "Tifinagh": 55,
    },
    "val": {
        "Armenian": 41, "Bengali": 46, "Early_Aramaic": 22, "Hebrew": 22,
        "Mkhedruli_(Georgian)": 41,
    },
    "test": {
        "Gurmukhi": (42, 45), "Kannada": 41, "Keble": 26, "Malayalam": 47, "Manipuri": 40,
        "Mongolian": 30, "Old_Church_Slavonic_(Cyrillic)": 45, "Oriya": 46, "Sylheti": 28,
        "Syriac_(Serto)": 23, "Tengwar": 25, "Tibetan": 42, "ULOG": 26,
    },
}  # fmt: skip


def characters(split: str) -> list[str]:
    """A split's characters, as "Alphabet/character01"."""
    names = []
    for alphabet, numbers in _ALPHABETS[split].items():
        first, last = (1, numbers) if isinstance(numbers, int) else numbers
        names += [f"{alphabet}/character{number:02}" for number in range(first, last + 1)]
    return names


def _select(request: Request) -> Selection:
    members = request.tree.scan().members
    found = by_class(members, lambda member: "/".join(member.folder[-2:]))
    names = characters(request.split)
    require_classes(request, found, names)
    if odd := [f"{name} has {len(found[name])}" for name in names if len(found[name]) != _DRAWINGS]:
        raise refusal(request, f"each character has {_DRAWINGS} drawings, but {some(odd)}")
    groups = [Group(name, found[name], name.partition("/")[0]) for name in names]
    return compared(request, members, groups, _DRAWINGS * len(names))


_SITE = "https://github.com/brendenlake/omniglot/raw/master/python"
OMNIGLOT = Reader(
    select=_select,
    recipe=Recipe(size=28, channels=1, invert=True, turns=4),
    remotes=(
        Remote(
            name="images_background.zip",
            url=f"{_SITE}/images_background.zip",
            sha256="ad41ab679c8b5d90b271ef46be6987cc81211774a695c29dcc5367b2b26ee640",
        ),
        Remote(
            name="images_evaluation.zip",
            url=f"{_SITE}/images_evaluation.zip",
            sha256="1f61a8f3366785b057fc117d9228e78a16e3d976c8953b2a10fcc74cf0609cee",
        ),
    ),
)
