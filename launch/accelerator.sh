#!/usr/bin/env bash
# Checks every learner on this machine's GPU or TPU against the CPU, times the benchmark's rows, and
# writes accelerator-report.json. It stops after 9 minutes, and the same command resumes.
#
#   launch/accelerator.sh             # arguments go to benchmarks/accelerator.py; see its --help
#   launch/accelerator.sh --tests     # instead, the numerical tests on that device
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"

extra="$(accelerator_extra)"
if [ -z "$extra" ]; then
  echo "Error: this machine shows no GPU or TPU. To rehearse on its CPU, run:" >&2
  echo "  python benchmarks/accelerator.py --platform=cpu" >&2
  exit 2
fi

if [ "${1:-}" = --tests ]; then
  prepare_environment "$extra,test"
  cd "$ROOT"
  JAX_PLATFORMS="$extra,cpu" exec python -m pytest "${@:2}" \
    tests/{clustering,encoders,episodes,evaluation,learners,training}
fi
prepare_environment "$extra"
exec python "$ROOT/benchmarks/accelerator.py" --platform="${extra/cuda/gpu}" "$@"
