# Sourced by each part of the checks.
set -euo pipefail
step() { printf '\n== %s (at %d s)\n' "$1" "$SECONDS"; }
strict="-Wall -Wextra -Werror"
other_architecture=$([ "$(uname -m)" = x86_64 ] && echo aarch64 || echo x86_64)
# The parts run side by side, where BLAS's spinning threads would starve each other.
export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 FASTRL_NUM_THREADS=2 PIP_QUIET=1
export PIP_COMPILE=false  # Few of the installed modules are ever imported.
unset PYTHONDONTWRITEBYTECODE  # Many tests start a Python, which would compile fastrl each time.

install_packages() { apt-get install -y -qq --no-install-recommends "$@" > /dev/null; }

# Wine's folder links to the whole disk, so it stays out of the tree, which setuptools searches.
start_wine() {
  export WINEPREFIX=$(mktemp -d) WINEDEBUG=-all
  trap 'wineserver -k || true; rm -rf "$WINEPREFIX"' EXIT
  wine winecfg -v win10 2> /dev/null
}

# Call it once PyTorch is there.
install_all_that_tests_use() {
  # Ray is pinned because its test keeps it on loopback by settings that a later one may drop.
  pip install ale-py opencv-python-headless ray==2.61.0 pymdptoolbox --group drop-in --group export
  pip install --no-deps mdptoolbox-hiive  # It asks for Gym and IPython, which its solvers never use.
}
