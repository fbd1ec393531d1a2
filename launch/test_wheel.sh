#!/usr/bin/env bash
# Builds the wheel and uses it on the oldest Python and the lowest versions that setup.py allows:
# it trains as a job of one process, reports, fits and predicts.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"

prepare_environment test,lint
lowest="$VENV/lowest"
stamp="$lowest/.installed-$(cksum <"$ROOT/setup.py" | cut -d' ' -f1)"
if [ ! -e "$stamp" ]; then
  rm -rf "$lowest"
  uv venv --quiet --no-project --python 3.11 "$lowest"
  uv pip install --quiet --python "$lowest" --resolution lowest-direct -r "$ROOT/setup.py" \
    --extra export --extra html --extra xmp
  touch "$stamp"
fi

scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
uv build --out-dir dist "$ROOT" >build.log 2>&1 || { cat build.log; exit 1; }
uv pip install --quiet --python "$lowest" --no-deps --target site dist/*.whl

export PATH="$lowest/bin:$PATH" PYTHONPATH="$scratch/site" ANYWAY_CACHE_DIR="$scratch/cache"
export JAX_PLATFORMS=cpu JAX_NUM_CPU_DEVICES=1 XLA_FLAGS=--xla_backend_optimization_level=0
python -m zipfile --extract "$ROOT/tests/released/images.zip" .
port="$(python -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')"
site/bin/anyway-jax train --config=amaml --workdir=run \
  --coordinator="127.0.0.1:$port" --processes=1 --process_id=0 \
  --config.data.{name=folder,dir=classes,image_size=4} --config.encoder.{channels=8,blocks=1} \
  --config.train.{steps=3,ways=3,shots=1,queries=2} \
  --config.{val,eval}.{ways=3,shots=1,queries=2,episodes=4}
python - <<'PYTHON'
import os

import anyway_jax.configs
import jax
from anyway_jax import *
from anyway_jax import cli

assert os.path.samefile(anyway_jax.configs.__path__[0], "site/anyway_jax/configs")
assert os.path.isfile("site/anyway_jax/photos/app/static/index.html")
assert train(load("run", {"train.steps": 4}).config, "run").results
for command in (
    "report run amaml-omniglot --out=report --noepisodes",
    "fit labelled --encoder=run --model=model",
    "predict pile --model=model --out=pile.csv --html=pile.html --folders=sorted --xmp",
    "export run --out=run.jax --way=2",
):
    assert cli.main(command.split()) == 0, command
print(f"The wheel works on the lowest versions, with JAX {jax.__version__}.")
PYTHON
