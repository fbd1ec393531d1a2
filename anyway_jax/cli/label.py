"""anyway-jax label"""

from pathlib import Path

from absl import flags as absl_flags
from threadpoolctl import threadpool_limits

from anyway_jax.cli.devices import start_devices
from anyway_jax.cli.photo_flags import define_photo_flags, paths_of
from anyway_jax.errors import InputError, require_extra
from anyway_jax.photos.app.session import open_session
from anyway_jax.photos.commands.printing import show

SUMMARY = """Opens a page on this machine in which you sort photos, from few labels or none.

PILE is an image or a folder, searched at any depth. Every answer goes into the model file, which
is made if it is missing. The photos are never moved or changed."""
USAGE = "anyway-jax label PILE... --model=FILE [--labelled=DIR] [--port=N] [--no-browser]"


def define_flags(flags: absl_flags.FlagValues) -> None:
    """Adds this command's flags."""
    text = "Class folders or a table of labels, to add to the model's. May be repeated."
    absl_flags.DEFINE_multi_string("labelled", [], text, flags)
    absl_flags.DEFINE_integer("port", 0, "The port. Default: a free one.", 0, 65535, flags)
    absl_flags.DEFINE_bool("no-browser", False, "Only prints the page's address.", flags)
    define_photo_flags(flags, fits=True)


def run(flags: absl_flags.FlagValues, arguments: list[str]) -> None:
    """Serves the page until Ctrl-C."""
    if not arguments or not flags.model:
        raise InputError(f"Name the photos and the model file. Usage: {USAGE}")
    require_extra("label", "aiohttp", "The page")
    from anyway_jax.photos.app import server

    start_devices(flags)
    with server.listening(flags.port) as listener:  # First, so that a taken port fails at once.
        session, arrivals, notes = open_session(
            [Path(argument).expanduser() for argument in arguments],
            Path(flags.model).expanduser(),
            labelled=paths_of(flags, "labelled"),
            encoder=flags.encoder,
            tiles=flags.tiles,
            reject_rate=flags["reject-rate"].value,
            boxes=paths_of(flags, "boxes"),
        )
        show(notes)
        # The fits are small, and on a busy machine BLAS's threads wait for each other.
        with threadpool_limits(1):
            server.serve(session, arrivals, listener, open_browser=not flags["no-browser"].value)
