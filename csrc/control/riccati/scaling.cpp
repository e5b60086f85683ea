#include "control/riccati/scaling.h"

#include <algorithm>
#include <cmath>

namespace fastrl::riccati {
namespace {

// A variable's scale is the base-2 logarithm of the root of what a unit of it costs.
using LogScales = std::vector<double>;
constexpr double kUnknown = -INFINITY;

double magnitude(double value) { return value ? std::ilogb(value) : kUnknown; }

LogScales diagonal_scales(const Matrix& weights) {
  LogScales scales(weights.rows());
  for (int i = 0; i < weights.rows(); ++i) scales[i] = magnitude(weights[i][i]) / 2;
  return scales;
}

// The scale that variable j has through the states that it drives.
double downstream(const Matrix& effect, int j, const LogScales& states) {
  double scale = kUnknown;
  for (int i = 0; i < effect.rows(); ++i)
    scale = std::max(scale, magnitude(effect[i][j]) + states[i]);
  return scale;
}

// The scale of the cost of moving state i with the cheapest of its drivers, or infinity.
double upstream(const Matrix& effect, int i, const LogScales& drivers) {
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

std::vector<int> exponents(const LogScales& scales) {
  std::vector<int> rounded(scales.size());
  for (size_t i = 0; i < scales.size(); ++i) {
    rounded[i] = scales[i] == kUnknown ? 0 : std::floor(std::clamp(scales[i], -500.0, 500.0));
  }
  return rounded;
}

// Entry (i, j) times 2^(row_sign rows[i] + col_sign cols[j]).
Matrix scaled(Matrix a, int row_sign, const std::vector<int>& rows, int col_sign,
              const std::vector<int>& cols) {
  for (int i = 0; i < a.rows(); ++i) {
    for (int j = 0; j < a.cols(); ++j) {
      a[i][j] = std::ldexp(a[i][j], row_sign * rows[i] + col_sign * cols[j]);
    }
  }
  return a;
}

}  // namespace

Scaling::Scaling(const Plant<Matrix>& plant) {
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

Plant<Matrix> Scaling::convert(const Plant<Matrix>& plant) const {
  return {scaled(plant.A, 1, states_, -1, states_), scaled(plant.B, 1, states_, -1, inputs_),
          symmetric_part(convert_cost(plant.Q)),
          symmetric_part(scaled(plant.R, -1, inputs_, -1, inputs_)),
          scaled(plant.N, -1, states_, -1, inputs_)};
}

Matrix Scaling::convert_cost(const Matrix& X) const { return scaled(X, -1, states_, -1, states_); }

Matrix Scaling::restore_cost(const Matrix& X) const { return scaled(X, 1, states_, 1, states_); }

Matrix Scaling::restore_covariance(const Matrix& covariance) const {
  return scaled(covariance, -1, states_, -1, states_);
}

Matrix Scaling::restore_gain(const Matrix& K) const { return scaled(K, -1, inputs_, 1, states_); }

}  // namespace fastrl::riccati
