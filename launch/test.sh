#!/usr/bin/env bash
# Sets up what is missing, then runs every check: lint, types, layers, a training from the built
# wheel, and the tests. With arguments, it runs only pytest with them.
#
# Tests that need real data skip unless ANYWAY_DATA_DIR has it.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"

prepare_environment test,lint
cd "$ROOT"
if [ $# -gt 0 ]; then
  exec python -m pytest "$@"
fi

ruff check .
ruff format --check .
mypy
lint-imports

scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT
python -m build --outdir "$scratch/dist" . >"$scratch/build.log" 2>&1 || { cat "$scratch/build.log"; exit 1; }
python -m pip install --quiet --no-deps --target "$scratch/site" "$scratch"/dist/*.whl
(
  cd "$scratch"
  export PYTHONPATH="$scratch/site" ANYWAY_CACHE_DIR="$scratch/cache"
  python -c 'import os, sys, anyway_jax.configs as c; sys.exit(not os.path.samefile(c.__path__[0], "site/anyway_jax/configs"))'
  site/bin/anyway-jax train --config=amaml --workdir=run --config.encoder.channels=8 \
    --config.train.steps=3 --config.{train,val,eval}.ways=3 --config.{val,eval}.episodes=4
  test -s run/results.json
)

python -m pytest -q --numprocesses=2 --dist=loadfile
