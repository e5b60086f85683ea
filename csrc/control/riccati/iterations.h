// The iterations that refinement is built from. Plants are in the units of Scaling. X (n, n) and
// its residual are always in double-double. Corrections are found in M: Matrix or WideMatrix.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <random>
#include <type_traits>
#include <vector>

#include "base/interrupt.h"
#include "control/riccati/riccati.h"

namespace fastrl::riccati {

// Matrix and WideMatrix dispatch by themselves, so need no copy for each instruction level.
#include "control/riccati/steps_simd.h"

using WidePlant = Plant<WideMatrix>;

// A unit of state costs about 1. Costs below this are judged by absolute and not relative error.
inline constexpr double kCostFloor = 1e-14;

// A cost that changes by less than this share of itself in a step is stationary.
inline constexpr double kStationaryRate = 0x1p-40;

// A solution is refused if rounding of the data could move it by more than this share of itself.
inline constexpr double kMostSensitivity = 0.25;

template <class M>
constexpr bool kWide = std::is_same_v<M, WideMatrix>;

// A loop that needs more doublings than this to decay is on the circle, as far as M can tell.
template <class M>
constexpr int kMostDoublings = kWide<M> ? 90 : 44;

// The sum of squares of a power of the closed loop that counts as fully decayed.
constexpr double kNegligiblePower = 1e-20;

// `a` in the precision of M.
template <class M>
const M& narrow(const WideMatrix& a) {
  if constexpr (kWide<M>) {
    return a;
  } else {
    return a.high;
  }
}

inline const Matrix& nearest(const Matrix& a) { return a; }
inline const Matrix& nearest(const WideMatrix& a) { return a.high; }

// The Riccati equation for a correction D to X:  D = residual + F'D (I + GD)^-1 F.
struct CorrectionEquation {
  CorrectionEquation(const WidePlant& plant, const WideMatrix& X) : best(greedy(plant, X)) {
    ClosedLoop<WideMatrix> loop = close_loop(plant, best.gain, X);
    F = std::move(loop.dynamics);
    residual = std::move(loop.cost) - X;
  }

  WideMatrix G(const WidePlant& plant) const {
    return plant.B * best.inverse_curvature * transpose(plant.B);
  }

  Greedy<WideMatrix> best;  // The greedy gain for X.
  WideMatrix F;             // The closed loop under that gain.
  WideMatrix residual;
};

template <class M>
Doubling<M> start_doubling(const WidePlant& plant, const WideMatrix& start) {
  const CorrectionEquation equation(plant, start);
  return {narrow<M>(equation.F), narrow<M>(equation.G(plant)), narrow<M>(equation.residual)};
}

template <class M>
WideMatrix corrected(const WideMatrix& X, const M& correction) {
  return symmetric_part(WideMatrix(correction) + X);
}

struct Decay {
  int squarings;
  double peak;  // The largest sum of squares of a power on the way, which magnifies rounding.
};

// Squares until the power has decayed. Returns nothing if it does not.
template <class M>
std::optional<Decay> sum_to_end(PowerSum<M>& series) {
  double peak = 1;
  for (int squarings = 0; squarings <= kMostDoublings<M>; ++squarings) {
    const double size = sum_of_squares(series.power);
    if (size <= kNegligiblePower) return Decay{squarings, peak};
    if (!std::isfinite(size)) break;
    peak = std::max(peak, size);
    series.step();
  }
  return std::nullopt;
}

// Each entry moved up or down by about share(i, j) of itself.
template <class Share>
WideMatrix perturbed(const WideMatrix& a, std::minstd_rand& random, Share share) {
  Matrix change = a.high;
  for (int i = 0; i < change.rows(); ++i) {
    for (int j = 0; j < change.cols(); ++j) {
      const double draw = double(random()) / random.max() - 0.5;
      change[i][j] *= share(i, j) * (draw + std::copysign(0.5, draw));
    }
  }
  return WideMatrix(std::move(change)) + a;
}

// The size of a change to X, relative to what each state costs. That counts Q as well as X, since
// terms may cancel in X.
inline double relative_change(const WidePlant& plant, const Matrix& change, const Matrix& X) {
  Matrix scale = X;
  for (int i = 0; i < X.rows(); ++i) {
    scale[i][i] = std::abs(X[i][i]) + std::abs(plant.Q.high[i][i]);
    // Only an indefinite X can have entries beyond what its diagonal allows.
    for (int j = 0; j < X.cols(); ++j) {
      const double entry = std::abs(X[i][j]);
      scale[i][i] = std::max(scale[i][i], entry * (entry / (entry + std::abs(X[j][j]) + 1)));
    }
  }
  return relative_size(change, scale, kCostFloor);
}

// Doubling from X = start, which needs only R + B' start B to be invertible, until the closed loop
// has decayed. Returns nothing if it does not.
template <class M>
std::optional<WideMatrix> double_until_decayed(const WidePlant& plant, const WideMatrix& start) {
  Doubling<M> doubling = start_doubling<M>(plant, start);
  for (int step = 0; step <= kMostDoublings<M>; ++step) {
    const double size = sum_of_squares(doubling.A);
    if (!std::isfinite(size)) break;
    doubling.extend_cost();
    if (size <= kNegligiblePower) return corrected(start, doubling.H);
    doubling.extend_dynamics();
    check_interrupt();
  }
  return std::nullopt;
}

struct Stationary {
  WideMatrix X;
  int squarings;  // X stopped growing within 2^squarings steps.
};

// Doubling from X = start until X changes least, which also ends if poles lie on the unit circle.
// A change is measured against the diagonal of X plus that of `slack` (n, n). It looks at least
// 2^least_squarings steps ahead.
template <class M>
std::optional<Stationary> double_until_stationary(const WidePlant& plant, const WideMatrix& start,
                                                  const Matrix& slack, int least_squarings) {
  // A cost that grows without end also slows down, relative to itself, but keeps doubling.
  constexpr double kSmall = 1e-6;
  constexpr double kRounding = kWide<M> ? 1e-30 : 1e-20;
  Doubling<M> doubling = start_doubling<M>(plant, start);
  std::optional<Stationary> best;
  double least_rate = INFINITY, size = sum_of_squares(start);
  for (int step = 0, grown = 0; step <= kMostDoublings<M>; ++step) {
    const bool far_enough = step >= least_squarings;
    if (far_enough && least_rate <= kRounding) break;
    const M added = doubling.extend_cost();
    Matrix scale = start.high + nearest(doubling.H);
    if (const double last = std::exchange(size, sum_of_squares(scale)); size > 1.2 * last) {
      grown = step + 1;
    }
    if (grown > kMostDoublings<Matrix>) break;  // It diverges, or only rounding stops it.
    for (int i = 0; i < scale.rows(); ++i) scale[i][i] = std::abs(scale[i][i]) + slack[i][i];
    const double change = relative_change(plant, nearest(added), scale);
    // If a stationary cost starts to change again, rounding noise is what drives it.
    if (!std::isfinite(change) || (far_enough && change > kSmall && least_rate <= kStationaryRate))
      break;
    if (const double rate = std::ldexp(change, -step); change <= kSmall && rate < least_rate / 2) {
      least_rate = rate;
      best = {corrected(start, doubling.H), grown};
    }
    doubling.extend_dynamics();
    check_interrupt();
  }
  return best;
}

struct Refined {
  WideMatrix X;
  double first_step;  // The relative error of the guess.
  int squarings;      // The closed loop decays in 2^squarings steps.
  bool exact;         // False if rounding stopped Newton's method early, at nine digits or more.
};

// Newton's method. It succeeds only at the stabilising solution, whose stability it proves.
template <class M>
std::optional<Refined> refine_by_newton(const WidePlant& plant, WideMatrix X) {
  constexpr int kRounds = 10;
  double first_step = 0, last_step = INFINITY;
  for (int round = 0; round < kRounds; ++round) {
    const CorrectionEquation equation(plant, X);
    PowerSum<M> series{narrow<M>(equation.F), narrow<M>(equation.residual)};
    const std::optional<Decay> decay = sum_to_end(series);
    if (!decay) break;
    const double step = relative_change(plant, nearest(series.sum), X.high);
    if (round == 0) first_step = step;
    X = corrected(X, series.sum);

    // After a short step only rounding is left, unless the loop decays slowly or has a large
    // transient. In double-double, steps that stop shrinking show that the precision is used up.
    const bool shrinking = !kWide<M> && step <= 1e-3 * last_step;
    const bool short_step = step <= 1e-9 && step * decay->peak <= 1e-4 && decay->squarings <= 16;
    const bool converged = step <= 1e-15 || (shrinking && short_step);
    const bool at_limit = kWide<M> && step <= 1e-9 && step >= last_step;
    if (converged || at_limit) {
      return Refined{std::move(X), first_step, decay->squarings, step <= 1e-14 || converged};
    }
    last_step = step;
  }
  return std::nullopt;
}

// Two plants that differ from this one as if A, B and Q had been rounded differently.
inline std::vector<WidePlant> perturbed_copies(const WidePlant& plant) {
  constexpr double kRounding = 0x1p-53;
  // An entry that couples two variables may be a sum of products, with all their rounding.
  const auto coupling = [](int, int) { return 64 * kRounding; };
  // A diagonal entry can be a pole given outright, and a 1 there is an exact integrator.
  const auto dynamics = [&](int i, int j) {
    return i != j ? coupling(i, j) : std::abs(plant.A.high[i][i]) == 1 ? 0 : kRounding;
  };
  const auto costs = [](int, int) { return 4 * kRounding; };
  std::minstd_rand random;
  const auto draw = [&] {
    return WidePlant{perturbed(plant.A, random, dynamics), perturbed(plant.B, random, coupling),
                     perturbed(plant.Q, random, costs), plant.R, plant.N};
  };
  return {draw(), draw()};
}

// The largest relative change that going over to one of the `others` makes to the solution X,
// summed over 2^squarings steps, or else until the closed loop decays.
inline double sensitivity(const WidePlant& plant, const WideMatrix& X,
                          const std::vector<WidePlant>& others,
                          std::optional<int> squarings = std::nullopt) {
  const CorrectionEquation equation(plant, X);
  const WideMatrix& K = equation.best.gain;
  double largest = 0;
  for (const WidePlant& other : others) {
    // To first order: the square of a change in the loop would count the same noise many times.
    const WideMatrix moved = (other.A - plant.A) - (other.B - plant.B) * K;
    const WideMatrix half = transposed_times(equation.F, X * moved) - (other.N - plant.N) * K;
    const WideMatrix stage = (other.Q - plant.Q) + transposed_times(K, (other.R - plant.R) * K);
    PowerSum<WideMatrix> series{equation.F, half + transpose(half) + stage};
    for (int k = 0; k < squarings.value_or(0); ++k) series.step();
    if (!squarings && !sum_to_end(series)) return INFINITY;
    const double change = relative_change(plant, series.sum.high, X.high);
    if (std::isnan(change)) return INFINITY;
    largest = std::max(largest, change);
  }
  return largest;
}

// Whether every eigenvalue of F is less than `radius` in size.
template <class M>
bool poles_within(const WideMatrix& F, double radius) {
  const WideMatrix shrink((1 / radius) * Matrix::identity(F.high.rows()));
  M power = narrow<M>(shrink) * narrow<M>(F);
  for (int squarings = 0; squarings <= 64; ++squarings) {
    const double size = sum_of_squares(power);
    if (size <= kNegligiblePower) return true;
    if (!std::isfinite(size)) break;
    power = power * power;
  }
  return false;
}

}  // namespace fastrl::riccati
