#include "control/riccati/staircase.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/interrupt.h"

namespace fastrl::riccati {
namespace {

Matrix row_of(const Matrix& a, int i) { return Matrix::from(a[i], 1, a.cols()); }

// An orthonormal basis, in columns, by Arnoldi's method with pivoting. The candidates are B's
// columns and A times each vector found. The longest outside the basis so far goes next.
Matrix reachable_first(const Matrix& A, const Matrix& B) {
  const int n = A.rows();
  const Matrix At = transpose(A), Bt = transpose(B);
  const Matrix axes = 0x1p-80 * Matrix::identity(n);  // For unreachable directions.
  std::vector<Matrix> candidates;
  for (int j = 0; j < Bt.rows(); ++j) candidates.push_back(row_of(Bt, j));
  for (int i = 0; i < n; ++i) candidates.push_back(row_of(axes, i));

  Matrix basis(n, n);
  const auto new_part = [&](const Matrix& v) {
    return v - transposed_times(basis * transpose(v), basis);
  };
  const auto shorter = [](const Matrix& a, const Matrix& b) {
    return sum_of_squares(a) < sum_of_squares(b);
  };
  for (int k = 0; k < n;) {
    Matrix& longest = *std::max_element(candidates.begin(), candidates.end(), shorter);
    const double before = sum_of_squares(longest);
    longest = new_part(longest);
    const double after = sum_of_squares(longest);
    if (after < before / 2) continue;  // It has shrunk, so another may now be longer.
    const Matrix direction = (1 / std::sqrt(after)) * longest;
    direction.copy_to(basis[k++], 1, n);
    longest = direction * At;
    check_interrupt();
  }
  return transpose(basis);
}

}  // namespace

Staircase::Staircase(const Matrix& A, const Matrix& B)
    : to_old_(reachable_first(A, B)), to_new_(inverse(to_old_)) {}

WidePlant Staircase::convert(const WidePlant& plant) const {
  return {to_new_ * plant.A * to_old_, to_new_ * plant.B,
          transposed_times(to_old_, plant.Q * to_old_), plant.R,
          transposed_times(to_old_, plant.N)};
}

WideMatrix Staircase::restore_cost(const WideMatrix& X) const {
  return symmetric_part(transposed_times(to_new_, X * to_new_));
}

}  // namespace fastrl::riccati
