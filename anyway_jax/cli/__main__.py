"""`python -m anyway_jax.cli`, for where the anyway-jax command is not on the path."""

import sys

from anyway_jax.cli import main

if __name__ == "__main__":
    sys.exit(main())
