// The Lyapunov equation X = AXA' + Q for any A and Q. For a stable A, see solve_dare.
#pragma once

#include <optional>

#include "base/matrix.h"

namespace fastrl::riccati {

// A = ZTZ' as LAPACK gives it. Z is orthogonal, and T is upper triangular but for a block
// [[a, b], [c, a]] with bc < 0 on its diagonal for each complex pair of eigenvalues.
struct SchurForm {
  Matrix T, Z;
};

// All matrices are (n, n). Solves, and refines until a correction is negligible. Returns nothing if
// two eigenvalues of A multiply to 1, or so nearly that the corrections do not shrink.
std::optional<Matrix> solve_lyapunov(const Matrix& A, const Matrix& Q, const SchurForm& schur);

}  // namespace fastrl::riccati
