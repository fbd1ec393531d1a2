#!/usr/bin/env bash
# What tpu_vm.sh runs on each worker. Arguments go to `python -m anyway_jax.main`.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"

# The stock image has only Python 3.10. uv fetches a newer one into the user's home, once.
if [ -z "${ANYWAY_PYTHON:-}" ] && ! find_python >/dev/null 2>&1; then
  python3 -m pip install --quiet --user uv
  python3 -m uv python install 3.12
  ANYWAY_PYTHON="$(python3 -m uv python find 3.12)"
  export ANYWAY_PYTHON
fi
exec "$ROOT/launch/run.sh" --platform=tpu --coordinator=auto "$@"
