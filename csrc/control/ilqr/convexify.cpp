#include "control/ilqr/convexify.h"

#include <cmath>

#include "base/interrupt.h"

namespace fastrl::ilqr {
namespace {

constexpr int kMostSweeps = 10;

void rotate(double* a, double* b, int count, int stride, double cos, double sin) {
  for (int i = 0; i < count * stride; i += stride) {
    const double first = a[i], second = b[i];
    a[i] = cos * first - sin * second;
    b[i] = sin * first + cos * second;
  }
}

// Jacobi's method, which costs little where few coordinates are coupled. Leaves the eigenvalues on
// the diagonal of `matrix`, and the eigenvectors in the rows of `vectors`.
void diagonalise(Blocks& matrix, Blocks& vectors, int size) {
  vectors.clear();
  for (int i = 0; i < size; ++i) vectors[i][i] = 1;
  bool rotated = true;
  for (int sweep = 0; rotated && sweep < kMostSweeps; ++sweep) {
    rotated = false;
    for (int i = 1; i < size; ++i) {
      for (int j = 0; j < i; ++j) {
        const double cross = matrix[i][j];
        if (!(cross * cross > 1e-16 * std::abs(matrix[i][i] * matrix[j][j]))) continue;
        const double ratio = (matrix[j][j] - matrix[i][i]) / (2 * cross);
        const double tan = std::copysign(1, ratio) / (std::abs(ratio) + std::hypot(ratio, 1.0));
        const double cos = 1 / std::sqrt(1 + tan * tan), sin = tan * cos;
        rotate(matrix[i], matrix[j], size, 1, cos, sin);
        rotate(matrix[0] + i, matrix[0] + j, size, size, cos, sin);
        rotate(vectors[i], vectors[j], size, 1, cos, sin);
        matrix[i][j] = matrix[j][i] = 0;
        rotated = true;
      }
      if (i % 32 == 0) check_interrupt();
    }
  }
}

}  // namespace

void convexify(const Problem& problem, const std::vector<double>& units, Expansion& expansion) {
  const int size = problem.size();
  Blocks matrix(size, size), vectors(size, size);
  for (int64_t t = 0; t <= problem.horizon; ++t) {
    const auto hessian = [&](int i) { return expansion.costs[t] + i * expansion.stride + 1; };
    for (int i = 0; i < size; ++i) {
      for (int j = 0; j < size; ++j) matrix[i][j] = hessian(i)[j] * units[i] * units[j];
    }
    diagonalise(matrix, vectors, size);
    for (int k = 0; k < size; ++k) {
      if (!(matrix[k][k] < 0)) continue;
      double* const direction = vectors[k];
      for (int i = 0; i < size; ++i) direction[i] /= units[i];
      for (int i = 0; i < size; ++i) {
        for (int j = 0; j < size; ++j)
          hessian(i)[j] -= matrix[k][k] * (direction[i] * direction[j]);
      }
    }
    if (t % 128 == 127) check_interrupt();
  }
}

}  // namespace fastrl::ilqr
