// The Lyapunov equation X = AXA' + Q or AX + XA' + Q = 0, on the Schur form of A. A stable A needs
// none of this, as `solve` takes it for a plant without inputs.

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <vector>

#include "base/interrupt.h"
#include "control/riccati/riccati.h"

namespace fastrl::riccati {
namespace {

constexpr double kSingular = 1e-14;   // How near two poles may come to leaving X undetermined.
constexpr double kNegligible = 1e-7;  // A correction this small, relative to X, ends refinement.
constexpr int kMostRounds = 4;

// A block on the diagonal of T: 2 x 2 for a complex pair of poles, or 1 x 1 and padded by zeros.
struct DiagonalBlock {
  int first;
  int size;
  double at[2][2];
  std::complex<double> pole;
};

// From the last to the first, which is the order of substitution.
std::vector<DiagonalBlock> diagonal_blocks(const Matrix& T) {
  std::vector<DiagonalBlock> blocks;
  for (int i = T.rows() - 1; i >= 0; i -= blocks.back().size) {
    if (i == 0 || T[i][i - 1] == 0) {
      blocks.push_back({i, 1, {{T[i][i]}}, T[i][i]});
    } else {
      const double b = T[i - 1][i], c = T[i][i - 1];
      const std::complex pole(T[i][i], std::sqrt(std::abs(b)) * std::sqrt(std::abs(c)));
      blocks.push_back({i - 1, 2, {{T[i - 1][i - 1], b}, {c, T[i][i]}}, pole});
    }
  }
  return blocks;
}

// Whether two poles multiply to 1, or in continuous time add to 0 beside the entries of T. Of a
// pair's two poles, the conjugate comes nearer to that.
bool has_mirrored_poles(Time time, const Matrix& T, const std::vector<DiagonalBlock>& blocks) {
  const double scale = largest_entry(T);
  for (const DiagonalBlock& one : blocks) {
    for (const DiagonalBlock& other : blocks) {
      const auto a = one.pole, b = std::conj(other.pole);
      const auto gap = time == Time::kDiscrete ? a * b - 1.0 : (a + b) / scale;
      if (!(std::norm(gap) > kSingular * kSingular)) return true;
    }
  }
  return false;
}

using TwoByTwo = std::array<double, 4>;

// Y = left Y right' + S or 0 = left Y + Y right' + S, as four equations, by elimination with row
// pivoting.
TwoByTwo solve_block(Time time, const DiagonalBlock& left, const DiagonalBlock& right,
                     const TwoByTwo& S) {
  std::array<double, 5> rows[4];
  for (int i = 0; i < 4; ++i) {
    for (int j = 0; j < 4; ++j) {
      const double a = left.at[i / 2][j / 2], b = right.at[i % 2][j % 2];
      if (time == Time::kDiscrete) {
        rows[i][j] = i == j ? std::fma(-a, b, 1) : -a * b;  // Near the circle, 1 - ab cancels.
      } else if (i / 2 < left.size && i % 2 < right.size) {
        rows[i][j] = -a * (i % 2 == j % 2) - b * (i / 2 == j / 2);
      } else {
        rows[i][j] = i == j;  // Padding.
      }
    }
    rows[i][4] = S[i];
  }
  for (int k = 0; k < 4; ++k) {
    for (int i = k + 1; i < 4; ++i) {
      if (std::abs(rows[i][k]) > std::abs(rows[k][k])) std::swap(rows[i], rows[k]);
    }
    for (int i = k + 1; i < 4; ++i) {
      const double factor = rows[i][k] / rows[k][k];
      for (int j = k + 1; j < 5; ++j) rows[i][j] -= factor * rows[k][j];
    }
  }
  TwoByTwo Y;
  for (int k = 3; k >= 0; --k) {
    Y[k] = rows[k][4] / rows[k][k];
    for (int i = 0; i < k; ++i) rows[i][4] -= rows[i][k] * Y[k];
  }
  return Y;
}

void add_multiple(double* __restrict to, double factor, const double* __restrict from, int count) {
  for (int j = 0; j < count; ++j) to[j] += factor * from[j];
}

// Y = TYT' + S or 0 = TY + YT' + S, a block at a time from the bottom right (Bartels and Stewart;
// Barraud).
Matrix substitute_blocks(Time time, const Matrix& T, const std::vector<DiagonalBlock>& blocks,
                         const Matrix& S) {
  const int n = T.rows();
  const Matrix Tt = transpose(T);
  const bool discrete = time == Time::kDiscrete;
  Matrix Y(n, n), YTt(n, n);  // The entries of Y that are known, and YT' from those.
  for (const DiagonalBlock& left : blocks) {
    Matrix band(left.size, n);
    for (int i = 0; i < left.size; ++i) std::copy_n(T[left.first + i], n, band[i]);
    const Matrix from_below = band * (discrete ? YTt : Y);
    const double *upper = YTt[left.first], *lower = YTt[left.first + left.size - 1];
    for (const DiagonalBlock& right : blocks) {
      TwoByTwo known{};
      for (int i = 0; i < left.size; ++i) {
        for (int j = 0, col = right.first; j < right.size; ++j, ++col) {
          const double from_right = discrete
                                        ? left.at[i][0] * upper[col] + left.at[i][1] * lower[col]
                                        : YTt[left.first + i][col];
          known[2 * i + j] = S[left.first + i][col] + from_below[i][col] + from_right;
        }
      }
      const TwoByTwo found = solve_block(time, left, right, known);
      for (int i = 0; i < left.size; ++i) {
        for (int j = 0, col = right.first; j < right.size; ++j, ++col) {
          Y[left.first + i][col] = found[2 * i + j];
          add_multiple(YTt[left.first + i], found[2 * i + j], Tt[col], right.first + right.size);
        }
      }
    }
    if (left.first % 16 < left.size) check_interrupt();
  }
  return Y;
}

}  // namespace

std::optional<Matrix> solve_lyapunov(Time time, const Matrix& A, const Matrix& Q, const Matrix& T,
                                     const Matrix& Z) {
  const std::vector<DiagonalBlock> blocks = diagonal_blocks(T);
  if (has_mirrored_poles(time, T, blocks)) return std::nullopt;

  const Matrix At = transpose(A), Zt = transpose(Z);
  Matrix X(A.rows(), A.rows()), residual = Q;
  for (int round = 0; round < kMostRounds; ++round) {
    const Matrix step = Z * substitute_blocks(time, T, blocks, Zt * residual * Z) * Zt;
    X = std::move(X) + step;
    const double size = largest_entry(X);
    if (std::isfinite(size) && largest_entry(step) <= kNegligible * size) return X;
    residual = time == Time::kDiscrete ? A * X * At + Q - X : A * X + X * At + Q;
  }
  return std::nullopt;
}

}  // namespace fastrl::riccati
