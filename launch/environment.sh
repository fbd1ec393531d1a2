# Sourced by the other scripts: finds the checkout, and keeps a virtual environment in it.
#
#   ANYWAY_VENV    where the environment lives (default: .venv in the checkout)
#   ANYWAY_PYTHON  the interpreter that makes it (default: the first Python 3.11 or newer found)

ROOT="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
VENV="${ANYWAY_VENV:-$ROOT/.venv}"

find_python() {
  local candidate
  for candidate in ${ANYWAY_PYTHON:-python3 python3.14 python3.13 python3.12 python3.11 python}; do
    if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$candidate"
      return
    fi
  done
  echo "Error: Python 3.11 or newer is needed. Install it, or name it in ANYWAY_PYTHON." >&2
  return 2
}

# Prints the extra that this machine's accelerator needs, if it has one.
accelerator_extra() {
  if nvidia-smi -L 2>/dev/null | grep -q '^GPU'; then
    echo cuda
  elif grep -qsx 0x1ae0 /sys/bus/pci/devices/*/vendor && { [ -e /dev/accel0 ] || [ -e /dev/vfio/0 ]; }; then
    echo tpu
  fi
}

# Installs the package with the given extras, unless that was done for this setup.py already.
# Without a change it needs no network.
prepare_environment() {
  local extras="$1" python stamp
  stamp="$VENV/.installed-$({ cat "$ROOT/setup.py"; echo "$ROOT $extras"; } | cksum | cut -d' ' -f1)"
  if [ ! -e "$stamp" ]; then
    if ! "$VENV/bin/python" -m pip --version >/dev/null 2>&1; then
      python="$(find_python)" || return
      "$python" -m venv "$VENV"
    fi
    echo "Installing anyway-jax${extras:+[$extras]} into $VENV" >&2
    "$VENV/bin/python" -m pip install --quiet --editable "$ROOT${extras:+[$extras]}" >&2
    touch "$stamp"
  fi
  export PATH="$VENV/bin:$PATH"
}
