"""Choosing the platform and joining other hosts, before JAX starts."""

import os

import jax
from absl import flags as absl_flags

from anyway_jax import atomic, locations, progress
from anyway_jax.cli.tuning import tune_process
from anyway_jax.errors import InputError

_EXTRAS = {"gpu": "cuda", "tpu": "tpu"}


def define_device_flags(flags: absl_flags.FlagValues) -> None:
    """Adds `--platform`."""
    absl_flags.DEFINE_enum(
        "platform",
        None,
        ["cpu", "gpu", "tpu"],
        "cpu, gpu or tpu; fails rather than fall back. Default: the best one found.",
        flag_values=flags,
    )


def start_devices(flags: absl_flags.FlagValues) -> None:
    """Sets the process up for speed, and says which devices it will use."""
    tune_process()
    _cache_compilations()
    if flags.platform == "cpu":
        jax.config.update("jax_platforms", "cpu")
    if flags.platform and jax.default_backend() != flags.platform:
        raise InputError(
            f"--platform={flags.platform}, but JAX finds only {jax.default_backend()} devices. "
            f"Check the driver, and install the extra: pip install '.[{_EXTRAS.get(flags.platform)}]'."
        )
    devices = jax.devices()
    progress.notice(f"Devices: {len(devices)} x {devices[0].device_kind}")


def _cache_compilations() -> None:
    if os.environ.get("JAX_COMPILATION_CACHE_DIR"):
        return
    folder = locations.cache_dir() / "compiled"
    atomic.require_writable(folder, "the cache (ANYWAY_CACHE_DIR)")
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
