"""The built-in data set: printed characters of many scripts, split by script.

They are drawn from the DejaVu and STIX fonts that matplotlib ships. A character's images differ in
face, turn, shear, stretch, bend and stroke weight. Scores on them compare with no published figure.
"""

import functools
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image, ImageDraw, ImageFont

from anyway_jax.datasets.pictures import Picture, Recipe
from anyway_jax.datasets.selection import Group, Reader, Request, Selection

CANVAS = 56
_FONT_SIZE = 56
_FACES = (
    "DejaVuSans", "DejaVuSans-Bold", "DejaVuSans-Oblique", "DejaVuSansMono",
    "DejaVuSansMono-BoldOblique", "DejaVuSerif", "DejaVuSerif-Bold", "DejaVuSerif-Italic",
    "STIXGeneral", "STIXGeneralBol", "STIXGeneralItalic",
)  # fmt: skip
_WARP_KNOTS = 5


class Typecase:
    """The faces, opened once."""

    def __init__(self) -> None:
        import matplotlib
        from matplotlib.ft2font import FT2Font

        folder = Path(matplotlib.get_data_path(), "fonts", "ttf")
        paths = [str(folder / f"{face}.ttf") for face in _FACES]
        # The basic engine is in every build of Pillow, and needs no shaping for one character.
        self._faces = [
            (
                FT2Font(path),
                ImageFont.truetype(path, _FONT_SIZE, layout_engine=ImageFont.Layout.BASIC),
            )
            for path in paths
        ]

    def prints(self, character: str) -> list[Image.Image]:
        """The character, white on black and cropped to its ink, in each face that has it."""
        prints = []
        for index, font in self._faces:
            if index.get_char_index(ord(character)):
                page = Image.new("L", (3 * _FONT_SIZE, 3 * _FONT_SIZE))
                ImageDraw.Draw(page).text((_FONT_SIZE, _FONT_SIZE), character, 255, font)
                prints.append(page.crop(page.getbbox()))
        return prints


def distort(printed: Image.Image, random: np.random.RandomState) -> UInt8[np.ndarray, "side side"]:
    """Turns, shears, stretches, shifts and bends a print, and varies the weight of its strokes."""
    from scipy import ndimage

    angle = random.uniform(-0.3, 0.3)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    shear = np.array([[1, 0], [random.uniform(-0.2, 0.2), 1]])
    stretch = np.diag(1 / random.uniform(0.58, 0.82, size=2))
    grid, spline = _grids()
    bend = spline @ random.normal(0, 0.025, (2, _WARP_KNOTS, _WARP_KNOTS)) @ spline.T
    shifted = grid + bend + random.uniform(-0.08, 0.08, (2, 1, 1))
    places = np.tensordot(stretch @ shear @ turn, shifted, 1) * max(printed.size)
    centre = (np.array([printed.height, printed.width]).reshape(2, 1, 1) - 1) / 2
    ink = ndimage.map_coordinates(
        np.asarray(printed, np.float32) / 255, places + centre, order=1, mode="grid-constant"
    )
    # Blurring and then cutting at a lower level thickens the strokes.
    ink = (ndimage.gaussian_filter(ink, 0.8) - random.uniform(0.02, 0.25)) * 2.5
    return (255 * ink.clip(0, 1)).astype(np.uint8)


@functools.cache
def _grids() -> tuple[Float[np.ndarray, "2 side side"], Float[np.ndarray, "side knots"]]:
    """The canvas's coordinates, and the weights that spread a few knots smoothly over it."""
    axis = np.linspace(-0.5, 0.5, CANVAS)
    distance = axis[:, None] - np.linspace(-0.5, 0.5, _WARP_KNOTS)[None, :]
    return np.stack(np.meshgrid(axis, axis, indexing="ij")), np.exp(-((distance * 5) ** 2))


_DRAWINGS = 20
_VERSION = 1

# Of characters that look alike, within a script or across scripts, only one is listed.
SCRIPTS = {
    "train": {
        "Arabic": "ءبةتثجخدذسشطعغفقكلمنهى",
        "Arrows": "↖↗↝↣↤↦↫↬↯↰↱↲↳↴↶↷↸↹↺↻⇄⇅",
        "Canadian syllabics": "ᐇᐊᐍᐐᐓᐙᐫᐮᐴᐷᐽᑀᑃᑆᑏᑒᑘᑛᑞᑡ",
        "Currency": "₠₡₢₤₦₧₨₪₫€₭₮₯₰₲₳₴₸₹₺$¤",
        "Cyrillic": "ДЖЛФЧЩЪЫЭЮЯЂЉЊѤѦѨѪѬѮѰѸ",
        "Fraktur": "𝔄𝔅𝔇𝔈𝔉𝔊𝔎𝔏𝔐𝔑𝔒𝔓𝔔𝔖𝔗𝔘𝔚𝔛𝔜𝔞𝔥𝔨",
        "Greek": "αβεζημπςστφωΑΓΖΗΜ",
        "Latin": "abcdejkmtuvwxDGLNPQR",
        "Mathematics": "∅∈∍∎∓∔∗√∝∞∠∡∢∬∭∴∵∷",
        "Nuskhuri": "ⴀⴃⴆⴇⴈⴋⴒⴕⴝⴟⴡⴢⴥ",
        "Phonetic": "ɐɕɗɚɞɠɣɮɱɲɶɹʁʂʊʍʎʐʑʔʕ",
        "Punctuation": "#%&@§¶※‽⁂;«",
    },
    "val": {
        "Asomtavruli": "ႠႡႦႧႨႩႪႫႬႮႰႲႵႻႼႿჁჃჄჅ",
        "Calligraphic": "𝒜𝒞𝒟𝒢𝒥𝒦𝒩𝒪𝒫𝒬𝒮𝒯𝒰𝒱𝒲𝒳𝒴𝒵",
        "Digits": "345789٢۴۵۶",
        "Hebrew": "אבגדהזטכלםמעףפץצקשת",
        "Lao": "ກຂຄຈຊຍດຕຖທບຜພມຣລວສຫອຮຯະ",
    },
    "test": {
        "Armenian": "գէըթիխծկնչպջռվփքֆԲԴԵԶ",
        "Astronomy": "☽☿♂♃♄♅♆♈♉♊♋♌♍♎♏♐♑♒♓⚶⚷⚸",
        "Georgian": "აბგდეთკლნორუფღყშცჭჯჰჱჲჵ",
        "N'Ko": "߂߃߄߅߆߈߉ߌߎߏߐߒߓߔߖߗߘߚߝ",
        "Tifinagh": "ⴰⴱⴺⴻⴼⴽⴾⴿⵄⵆⵇⵈⵉⵋⵍⵐⵒ",
    },
}


def _select(request: Request) -> Selection:
    groups = [
        Group(f"{script}/U+{ord(c):04X}", [(c, drawing) for drawing in range(_DRAWINGS)], script)
        for script, characters in SCRIPTS[request.split].items()
        for c in characters
    ]
    return Selection(groups, _draw)


def _draw(items: Sequence[tuple[str, int]]) -> Iterator[tuple[int, Picture]]:
    prints_of = functools.lru_cache(1)(Typecase().prints)
    # NumPy promises that RandomState's streams never change.
    random = np.random.RandomState()
    for index, (character, drawing) in enumerate(items):
        random.seed(ord(character) * _DRAWINGS + drawing)
        prints = prints_of(character)
        printed = prints[(drawing + ord(character)) % len(prints)]
        yield index, Picture(character, distort(printed, random))


GLYPHS = Reader(
    select=_select,
    recipe=Recipe(size=28, channels=1),
    locate=lambda name, directory: Path(__file__).parent,
    stamp=lambda: hashlib.sha256(repr((_VERSION, _DRAWINGS, SCRIPTS)).encode()).hexdigest(),
)
