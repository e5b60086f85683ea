#include "control/riccati/units.h"

#include <algorithm>
#include <cmath>

namespace fastrl {
namespace {

// The base-2 logarithm of the root of what a unit of each variable costs.
using Worth = std::vector<double>;
constexpr double kUnknown = -INFINITY;

double magnitude(double value) { return value ? std::ilogb(value) : kUnknown; }

Worth direct_worth(const Matrix& weights) {
  Worth worth(weights.rows());
  for (int i = 0; i < weights.rows(); ++i) worth[i] = magnitude(weights[i][i]) / 2;
  return worth;
}

// What variable j is worth through the states that it drives.
double downstream(const Matrix& effect, int j, const Worth& states) {
  double worth = kUnknown;
  for (int i = 0; i < effect.rows(); ++i)
    worth = std::max(worth, magnitude(effect[i][j]) + states[i]);
  return worth;
}

// What it costs to move state i with the cheapest of its drivers, or infinity.
double upstream(const Matrix& effect, int i, const Worth& drivers) {
  double worth = INFINITY;
  for (int j = 0; j < effect.cols(); ++j) {
    if (drivers[j] != kUnknown) worth = std::min(worth, drivers[j] - magnitude(effect[i][j]));
  }
  return worth;
}

// Fills unknown entries with finite values of estimate(i), for as long as that finds new ones.
template <class Estimate>
void spread(Worth& worth, Estimate estimate) {
  for (bool found = true; std::exchange(found, false);) {
    for (size_t i = 0; i < worth.size(); ++i) {
      if (worth[i] != kUnknown) continue;
      if (const double value = estimate(i); std::isfinite(value)) {
        worth[i] = value;
        found = true;
      }
    }
  }
}

std::vector<int> exponents(const Worth& worth) {
  std::vector<int> rounded(worth.size());
  for (size_t i = 0; i < worth.size(); ++i) {
    rounded[i] = worth[i] == kUnknown ? 0 : std::floor(std::clamp(worth[i], -500.0, 500.0));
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

Units::Units(const Plant<Matrix>& plant) {
  const int n = plant.B.rows(), m = plant.B.cols();
  const Worth direct = direct_worth(plant.Q);
  Worth states = direct, inputs = direct_worth(plant.R);

  // A state is worth its own cost, or that of the states it drives.
  for (int i = 0; i < n; ++i) states[i] = std::max(direct[i], downstream(plant.A, i, direct));
  spread(states, [&](int i) { return downstream(plant.A, i, states); });
  for (int j = 0; j < m; ++j) inputs[j] = std::max(inputs[j], downstream(plant.B, j, states));

  // One that never costs anything is worth the effort of moving it.
  spread(states, [&](int i) {
    return std::min(upstream(plant.B, i, inputs), upstream(plant.A, i, states));
  });
  spread(states, [&](int i) { return downstream(plant.A, i, states); });
  spread(inputs, [&](int j) { return downstream(plant.B, j, states); });

  states_ = exponents(states);
  inputs_ = exponents(inputs);
}

Plant<Matrix> Units::convert(const Plant<Matrix>& plant) const {
  return {scaled(plant.A, 1, states_, -1, states_), scaled(plant.B, 1, states_, -1, inputs_),
          symmetric_part(convert_cost(plant.Q)),
          symmetric_part(scaled(plant.R, -1, inputs_, -1, inputs_)),
          scaled(plant.N, -1, states_, -1, inputs_)};
}

Matrix Units::convert_cost(const Matrix& X) const { return scaled(X, -1, states_, -1, states_); }

Matrix Units::restore_cost(const Matrix& X) const { return scaled(X, 1, states_, 1, states_); }

Matrix Units::restore_spread(const Matrix& covariance) const {
  return scaled(covariance, -1, states_, -1, states_);
}

Matrix Units::restore_gain(const Matrix& K) const { return scaled(K, -1, inputs_, 1, states_); }

}  // namespace fastrl
