#!/usr/bin/env bash
# Sets up what is missing, then runs every check: lint, types, layers, the manual, the built wheel
# on the lowest versions, and the tests. With --fast, it runs only the tests that are not marked
# slow. With other arguments, it runs only pytest with them.
#
# Tests that need real data skip unless ANYWAY_DATA_DIR has it.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"

prepare_environment test,lint,docs
cd "$ROOT"
if [ "${1:-}" = --fast ]; then
  exec python -m pytest -q --numprocesses=2 --dist=loadfile -m "not slow" "${@:2}"
elif [ $# -gt 0 ]; then
  exec python -m pytest "$@"
fi

ruff check .
ruff format --check .
lint-imports
NO_MKDOCS_2_WARNING=1 mkdocs build --strict

# Each of these two keeps one core busy.
mypy &
types=$!
launch/test_wheel.sh
wait "$types"

python -m pytest -q --numprocesses=2 --dist=loadfile
