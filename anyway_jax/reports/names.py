"""A run's name is whatever its folder is called. Here it is made to stay text in every file."""

import re

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_MARKUP = re.compile(r"[\\`*~|<>\[\]$]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])")


def one_line(text: str) -> str:
    """Spells line breaks, other control characters and bytes that are not UTF-8 as escapes."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def escape_markdown(text: str) -> str:
    """Keeps text from being read as markup. An underscore within a word is none."""
    return _MARKUP.sub(r"\\\g<0>", one_line(text))


def escape_formula(text: str) -> str:
    """Puts an apostrophe before text that a spreadsheet would work out."""
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@＝＋－＠")) else text
