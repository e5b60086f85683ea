// Solutions of the Riccati equation that leave poles on the unit circle.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>

#include "control/riccati/sampled.h"

namespace fastrl::riccati {

constexpr double kExact = 0x1p-50;  // A few roundings.
// Plants often come from finite differences. Their noise moves a simple pole by up to kNoise, and
// splits a repeated one by up to kSplit.
constexpr double kNoise = 1e-7;
constexpr double kSplit = 1e-4;
// The square of the effect that such noise lends an input on a mode which it does not reach.
constexpr double kUnreached = 1e-10;
// Over the steps that this many squarings cover, rounding does not add up to anything.
constexpr int kExactSquarings = 20;
// Rounding in the weights lends a mode a trace of cost. With a repeated pole, that grows as the
// square of the time in which the other modes settle. Only the last resort allows for it.
constexpr double kRepeatedRate = 0x1p13 * kStationaryRate;

// Squaring in double can blow up on a repeated pole, but does not decay by accident.
inline bool within(const WideMatrix& F, double radius) {
  return poles_within<Matrix>(F, radius) || poles_within<WideMatrix>(F, radius);
}

// A repeated pole on the circle makes powers grow in proportion to time.
inline bool has_repeated_pole(Matrix power) {
  for (int squarings = 0; squarings < 11; ++squarings) power = power * power;
  return sum_of_squares(power * power) >= 3 * sum_of_squares(power);
}

inline bool on_circle(const WideMatrix& F) {
  if (within(F, 1 - kSplit)) return false;
  return within(F, 1 + kNoise) || (has_repeated_pole(F.high) && within(F, 1 + kSplit));
}

inline double largest_diagonal(const Matrix& a) {
  double largest = 0;
  for (int i = 0; i < a.rows(); ++i) largest = std::max(largest, std::abs(a[i][i]));
  return largest;
}

// Whether the inputs' effect decays to noise, so that they do not reach the modes that last.
// It compares in the caller's units, as noise is small only in those.
inline bool lasting_modes_unreached(const Matrix& F, const Matrix& G, const Scaling& scaling) {
  PowerSum<Matrix> gramian{transpose(F), G};
  for (int squarings = 0; squarings < 24; ++squarings) {
    gramian.step();
    const Matrix left = transposed_times(gramian.power, G * gramian.power);
    if (!std::isfinite(sum_of_squares(left))) break;
    const double noise = kUnreached * largest_diagonal(scaling.restore_covariance(gramian.sum));
    if (largest_diagonal(scaling.restore_covariance(left)) <= noise) return true;
  }
  return false;
}

// Noise in A lends a trace of cost to a state that was given none. That trace is small only against
// the other states' costs in the caller's units, so those are the slack on such a state.
inline Matrix slack_for_free_states(const WidePlant& plant, const Scaling& scaling,
                                    const Matrix& X) {
  const int n = X.rows();
  const Matrix weights = scaling.restore_cost(plant.Q.high);
  const double largest_cost = largest_diagonal(scaling.restore_cost(X));
  const double largest_weight = largest_diagonal(weights);
  Matrix slack(n, n);
  for (int i = 0; i < n; ++i) {
    if (std::abs(weights[i][i]) <= kExact * kExact * largest_weight) slack[i][i] = largest_cost;
  }
  return scaling.convert_cost(slack);
}

struct Marginal {
  WideMatrix X;
  // No stabilising solution can be the answer: the poles are exactly on the circle, or belong
  // to modes that only noise ties to the inputs and to the cost.
  bool conclusive;
  // Its slowest mode has a cost, or decays, so this may be a rough copy of the stabilising
  // solution.
  bool may_stabilise;
};

// The solution at which doubling from `start` (n, n) becomes stationary, if it has a residual at
// the level of rounding, some poles on the circle up to noise, and none outside.
template <class M>
std::optional<Marginal> find_marginal(const Sampled& problem, const WideMatrix& start) {
  const auto& [time, scaling, given, plant] = problem;
  Matrix slack = slack_for_free_states(plant, scaling, plant.Q.high);
  const auto first = double_until_stationary<M>(plant, start, slack, 0);
  if (!first) return std::nullopt;
  slack = slack_for_free_states(plant, scaling, first->X.high);
  // The second round takes out the rounding errors of the first, in its slowest mode too.
  const auto second = double_until_stationary<M>(plant, first->X, slack, first->squarings + 5);
  if (!second) return std::nullopt;
  const WideMatrix& X = second->X;

  const CorrectionEquation equation(plant, X);
  Matrix scale = X.high;
  for (int i = 0; i < scale.rows(); ++i) scale[i][i] = std::abs(scale[i][i]) + slack[i][i];
  const double rate = relative_change(plant, equation.residual.high, scale);
  const bool excused = kWide<M> && rate <= kRepeatedRate && has_repeated_pole(equation.F.high);
  if (!(rate <= kStationaryRate || excused)) return std::nullopt;
  if (!on_circle(equation.F)) return std::nullopt;

  // A cost without bound becomes stationary too, in the end, if rounding has moved its pole inside.
  const int growth = std::max(first->squarings, second->squarings);
  const bool slow = growth > kExactSquarings;
  if (slow && sensitivity(plant, X, problem.perturbed(), growth) > kMostSensitivity) {
    return std::nullopt;
  }

  const bool exact = relative_size(equation.residual, X, 1e-300) <= kExact &&
                     within(equation.F, 1 + kExact) &&
                     !poles_within<WideMatrix>(equation.F, 1 - kExact);
  // In continuous time a pole that seems on the circle up to noise may only be slow.
  const bool conclusive =
      exact || (time == Time::kDiscrete &&
                lasting_modes_unreached(equation.F.high, equation.G(plant).high, scaling));
  return Marginal{X, conclusive, slow || poles_within<Matrix>(equation.F, 1 - kNoise)};
}

}  // namespace fastrl::riccati
