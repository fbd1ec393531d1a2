"""`--config.KEY=VALUE` on the command line."""

from anyway_jax.errors import InputError
from anyway_jax.experiment.config import Typed

_PREFIX = "--config."


def split_overrides(arguments: list[str]) -> tuple[list[str], dict[str, Typed]]:
    """Separates plain arguments from config overrides."""
    overrides = {}
    for word in arguments:
        if word.startswith(_PREFIX):
            key, equals, value = word.removeprefix(_PREFIX).partition("=")
            if not equals:
                raise InputError(f"{word} needs a value: write {word}=VALUE, without spaces.")
            overrides[key] = Typed(value)
    return [word for word in arguments if not word.startswith(_PREFIX)], overrides
