"""`python -m anyway_jax.main --config=...`, which is `anyway-jax train --config=...`."""

import sys

from anyway_jax import cli

if __name__ == "__main__":
    sys.exit(cli.main(["train", *sys.argv[1:]]))
