// Changes of a plant's coordinates that keep more digits of X. In each, `convert` goes to the new
// coordinates, and `restore` back to the caller's.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "control/riccati/iterations.h"

namespace fastrl::riccati {

// A variable's scale is the base-2 logarithm of the root of what a unit of it costs.
using LogScales = std::vector<double>;
constexpr double kUnknown = -INFINITY;

inline double magnitude(double value) { return value ? std::ilogb(value) : kUnknown; }

inline LogScales diagonal_scales(const Matrix& weights) {
  LogScales scales(weights.rows());
  for (int i = 0; i < weights.rows(); ++i) scales[i] = magnitude(weights[i][i]) / 2;
  return scales;
}

// The scale that variable j has through the states that it drives.
inline double downstream(const Matrix& effect, int j, const LogScales& states) {
  double scale = kUnknown;
  for (int i = 0; i < effect.rows(); ++i)
    scale = std::max(scale, magnitude(effect[i][j]) + states[i]);
  return scale;
}

// The scale of the cost of moving state i with the cheapest of its drivers, or infinity.
inline double upstream(const Matrix& effect, int i, const LogScales& drivers) {
  double scale = INFINITY;
  for (int j = 0; j < effect.cols(); ++j) {
    if (drivers[j] != kUnknown) scale = std::min(scale, drivers[j] - magnitude(effect[i][j]));
  }
  return scale;
}

// Fills unknown entries with finite values of estimate(i), for as long as that finds new ones.
template <class Estimate>
void propagate(LogScales& scales, Estimate estimate) {
  for (bool found = true; std::exchange(found, false);) {
    for (size_t i = 0; i < scales.size(); ++i) {
      if (scales[i] != kUnknown) continue;
      if (const double value = estimate(i); std::isfinite(value)) {
        scales[i] = value;
        found = true;
      }
    }
  }
}

inline std::vector<int> exponents(const LogScales& scales) {
  std::vector<int> rounded(scales.size());
  for (size_t i = 0; i < scales.size(); ++i) {
    rounded[i] = scales[i] == kUnknown ? 0 : std::floor(std::clamp(scales[i], -500.0, 500.0));
  }
  return rounded;
}

// Entry (i, j) times 2^(row_sign rows[i] + col_sign cols[j]).
inline Matrix scaled(Matrix a, int row_sign, const std::vector<int>& rows, int col_sign,
                     const std::vector<int>& cols) {
  for (int i = 0; i < a.rows(); ++i) {
    for (int j = 0; j < a.cols(); ++j) {
      a[i][j] = std::ldexp(a[i][j], row_sign * rows[i] + col_sign * cols[j]);
    }
  }
  return a;
}

// Changes units exactly, by powers of two, so that a unit of any state or input costs about 1. The
// new units follow from the plant alone, whatever units it came in.
class Scaling {
 public:
  explicit Scaling(const Plant<Matrix>& plant) {
    const int n = plant.B.rows(), m = plant.B.cols();
    const LogScales direct = diagonal_scales(plant.Q);
    LogScales states = direct, inputs = diagonal_scales(plant.R);

    // A state is scaled by its own cost, or by that of the states it drives.
    for (int i = 0; i < n; ++i) states[i] = std::max(direct[i], downstream(plant.A, i, direct));
    propagate(states, [&](int i) { return downstream(plant.A, i, states); });
    for (int j = 0; j < m; ++j) inputs[j] = std::max(inputs[j], downstream(plant.B, j, states));

    // One that never costs anything is scaled by the effort of moving it.
    propagate(states, [&](int i) {
      return std::min(upstream(plant.B, i, inputs), upstream(plant.A, i, states));
    });
    propagate(states, [&](int i) { return downstream(plant.A, i, states); });
    propagate(inputs, [&](int j) { return downstream(plant.B, j, states); });

    states_ = exponents(states);
    inputs_ = exponents(inputs);
  }

  WidePlant convert(const Plant<Matrix>& plant) const {
    return {WideMatrix(scaled(plant.A, 1, states_, -1, states_)),
            WideMatrix(scaled(plant.B, 1, states_, -1, inputs_)),
            WideMatrix(symmetric_part(convert_cost(plant.Q))),
            WideMatrix(symmetric_part(scaled(plant.R, -1, inputs_, -1, inputs_))),
            WideMatrix(scaled(plant.N, -1, states_, -1, inputs_))};
  }

  Matrix convert_cost(const Matrix& X) const { return scaled(X, -1, states_, -1, states_); }
  Matrix restore_cost(const Matrix& X) const { return scaled(X, 1, states_, 1, states_); }
  Matrix restore_covariance(const Matrix& covariance) const { return convert_cost(covariance); }
  Matrix restore_gain(const Matrix& K) const { return scaled(K, -1, inputs_, 1, states_); }

 private:
  // An old unit of state i is 2^states_[i] new ones.
  std::vector<int> states_;
  std::vector<int> inputs_;
};

inline Matrix row_of(const Matrix& a, int i) { return Matrix::from(a[i], 1, a.cols()); }

// An orthonormal basis, in columns, by Arnoldi's method with pivoting. The candidates are B's
// columns and A times each vector found. The longest outside the basis so far goes next.
inline Matrix reachable_first(const Matrix& A, const Matrix& B) {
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

// A change of basis that orders the states by how hard they are to reach. X is huge along what is
// hard to reach, and once those directions are axes, its small entries keep digits of their own.
class Staircase {
 public:
  Staircase(const Matrix& A, const Matrix& B)
      : to_old_(reachable_first(A, B)), to_new_(inverse(to_old_)) {}

  WidePlant convert(const WidePlant& plant) const {
    return {to_new_ * plant.A * to_old_, to_new_ * plant.B,
            transposed_times(to_old_, plant.Q * to_old_), plant.R,
            transposed_times(to_old_, plant.N)};
  }

  WideMatrix restore_cost(const WideMatrix& X) const {
    return symmetric_part(transposed_times(to_new_, X * to_new_));
  }

  WideMatrix restore_gain(const WideMatrix& K) const { return K * to_new_; }

 private:
  WideMatrix to_old_;
  WideMatrix to_new_;
};

}  // namespace fastrl::riccati
