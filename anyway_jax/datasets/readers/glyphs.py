"""The built-in data set: printed characters of many scripts, split by script."""

import functools
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from anyway_jax.datasets.preprocessing import Picture, Recipe
from anyway_jax.datasets.readers import glyph_drawing
from anyway_jax.datasets.readers.reader import Reader
from anyway_jax.datasets.selection import Group, Request, Selection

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
    prints_of = functools.lru_cache(1)(glyph_drawing.Typecase().prints)
    # NumPy promises that RandomState's streams never change.
    random = np.random.RandomState()
    for index, (character, drawing) in enumerate(items):
        random.seed(ord(character) * _DRAWINGS + drawing)
        prints = prints_of(character)
        printed = prints[(drawing + ord(character)) % len(prints)]
        yield index, Picture(character, glyph_drawing.distort(printed, random))


GLYPHS = Reader(
    select=_select,
    recipe=Recipe(size=28, channels=1),
    locate=lambda name, directory: Path(__file__).parent,
    stamp=lambda: hashlib.sha256(repr((_VERSION, _DRAWINGS, SCRIPTS)).encode()).hexdigest(),
)
