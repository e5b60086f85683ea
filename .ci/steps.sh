# Sourced by each part of the checks.
set -euo pipefail
step() { printf '\n== %s (at %d s)\n' "$1" "$SECONDS"; }
strict="-Wall -Wextra -Werror"
other_architecture=$([ "$(uname -m)" = x86_64 ] && echo aarch64 || echo x86_64)
# The parts run side by side, where BLAS's spinning threads would starve each other.
export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 PIP_QUIET=1
