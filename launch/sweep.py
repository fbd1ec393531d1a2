"""`python launch/sweep.py ...`, which is `anyway-jax sweep ...`."""

import sys

from anyway_jax import cli

if __name__ == "__main__":
    sys.exit(cli.main(["sweep", *sys.argv[1:]]))
