#include "control/riccati/marginal.h"

#include <algorithm>
#include <cmath>

namespace fastrl {
namespace {

constexpr double kExact = 0x1p-50;
// What finite differences do to a simple pole, and to a repeated one, which noise splits apart.
constexpr double kNoise = 1e-7;
constexpr double kSplit = 1e-4;
// The square of what they do to an input's effect on a mode.
constexpr double kUnreached = 1e-10;
// Over 2^this steps, rounding does not add up to anything.
constexpr int kPromptRest = 20;

// Squaring in double can blow up on a repeated pole, but does not die away by accident.
bool within(const WideMatrix& F, double radius) {
  return poles_within<Matrix>(F, radius) || poles_within<WideMatrix>(F, radius);
}

// A repeated pole on the circle makes powers grow in proportion to time.
bool has_repeated_pole(Matrix power) {
  for (int squarings = 0; squarings < 11; ++squarings) power = power * power;
  return sum_of_squares(power * power) >= 3 * sum_of_squares(power);
}

bool on_circle(const WideMatrix& F) {
  if (within(F, 1 - kSplit)) return false;
  return within(F, 1 + kNoise) || (has_repeated_pole(F.high) && within(F, 1 + kSplit));
}

double largest_diagonal(const Matrix& a) {
  double largest = 0;
  for (int i = 0; i < a.rows(); ++i) largest = std::max(largest, std::abs(a[i][i]));
  return largest;
}

// Whether the inputs' effect dies away to noise, so that they do not reach the modes that last.
// Noise is small in the caller's units.
bool lasting_modes_unreached(const Matrix& F, const Matrix& reach, const Units& units) {
  PowerSum<Matrix> gramian{transpose(F), reach};
  for (int squarings = 0; squarings < 24; ++squarings) {
    gramian.step();
    const Matrix left = transposed_times(gramian.power, reach * gramian.power);
    if (!std::isfinite(sum_of_squares(left))) break;
    const double noise = kUnreached * largest_diagonal(units.restore_spread(gramian.sum));
    if (largest_diagonal(units.restore_spread(left)) <= noise) return true;
  }
  return false;
}

// Noise in A lends a trace of cost to a state that was given none. That trace is small only against
// the other states' costs in the caller's units, so those are the slack on such a state.
Matrix slack_for_free_states(const WidePlant& plant, const Units& units, const Matrix& X) {
  const int n = X.rows();
  const Matrix weights = units.restore_cost(plant.Q.high);
  const double largest_cost = largest_diagonal(units.restore_cost(X));
  const double largest_weight = largest_diagonal(weights);
  Matrix slack(n, n);
  for (int i = 0; i < n; ++i) {
    if (std::abs(weights[i][i]) <= kExact * kExact * largest_weight) slack[i][i] = largest_cost;
  }
  return units.convert_cost(slack);
}

}  // namespace

template <class M>
std::optional<Marginal> find_marginal(const WidePlant& plant, const Units& units,
                                      const WideMatrix& start) {
  const std::optional<Settled> rough =
      settle<M>(plant, start, slack_for_free_states(plant, units, plant.Q.high), 0);
  if (!rough) return std::nullopt;
  const Matrix slack = slack_for_free_states(plant, units, rough->X.high);
  // The second round takes out the rounding errors of the first, in its slowest mode too.
  const std::optional<Settled> fine = settle<M>(plant, rough->X, slack, rough->squarings + 5);
  if (!fine) return std::nullopt;
  const WideMatrix& X = fine->X;

  const Shifted shifted(plant, X);
  Matrix scale = X.high;
  for (int i = 0; i < scale.rows(); ++i) scale[i][i] = std::abs(scale[i][i]) + slack[i][i];
  if (!(relative_change(plant, shifted.residual.high, scale) <= kRestingRate)) return std::nullopt;
  if (!on_circle(shifted.F)) return std::nullopt;

  // A cost without bound comes to rest too, in the end, if rounding has moved its pole inside.
  const int growth = std::max(rough->squarings, fine->squarings);
  const bool slow = growth > kPromptRest;
  if (slow && sensitivity(plant, X, rounded_otherwise(plant), growth) > kMostSensitivity) {
    return std::nullopt;
  }

  const bool exact = relative_size(shifted.residual, X, 1e-300) <= kExact &&
                     within(shifted.F, 1 + kExact) &&
                     !poles_within<WideMatrix>(shifted.F, 1 - kExact);
  const bool evident =
      exact || lasting_modes_unreached(shifted.F.high, shifted.reach(plant).high, units);
  return Marginal{X, evident, slow || poles_within<Matrix>(shifted.F, 1 - kNoise)};
}

template std::optional<Marginal> find_marginal<Matrix>(const WidePlant&, const Units&,
                                                       const WideMatrix&);
template std::optional<Marginal> find_marginal<WideMatrix>(const WidePlant&, const Units&,
                                                           const WideMatrix&);

}  // namespace fastrl
