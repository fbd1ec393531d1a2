#!/usr/bin/env bash
# Sets up what is missing, then trains. Arguments go to `python -m anyway_jax.main`.
#
#   launch/run.sh
#   launch/run.sh --config=configs/bande.py:omniglot --config.train.steps=4000
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"

prepare_environment "$(accelerator_extra)"
# The last --config wins, so this one is only a default.
exec python -m anyway_jax.main --config="$ROOT/configs/amaml.py" "$@"
