"""One config file per method, with its presets. The wheel ships them as `anyway_jax.configs`."""
