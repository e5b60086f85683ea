#include "control/riccati/iterations.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <type_traits>

#include "base/interrupt.h"

namespace fastrl {
namespace {

template <class M>
constexpr bool kWide = std::is_same_v<M, WideMatrix>;

// A loop that needs more doublings than this to die away is on the circle, as far as M can tell.
template <class M>
constexpr int kMostDoublings = kWide<M> ? 90 : 44;

// The sum of squares of a power of the closed loop that has died away.
constexpr double kVanished = 1e-20;

template <class M>
const M& narrow(const WideMatrix& a) {
  if constexpr (kWide<M>) {
    return a;
  } else {
    return a.high;
  }
}

const Matrix& nearest(const Matrix& a) { return a; }
const Matrix& nearest(const WideMatrix& a) { return a.high; }

template <class M>
Doubling<M> start_doubling(const WidePlant& plant, const WideMatrix& start) {
  const Shifted shifted(plant, start);
  return {narrow<M>(shifted.F), narrow<M>(shifted.reach(plant)), narrow<M>(shifted.residual)};
}

template <class M>
WideMatrix corrected(const WideMatrix& X, const M& correction) {
  return symmetric_part(WideMatrix(correction) + X);
}

struct Decay {
  int squarings;
  double peak;  // The largest sum of squares of a power on the way, which magnifies rounding.
};

// Squares until the power has died away. Returns nothing if it does not.
template <class M>
std::optional<Decay> sum_to_end(PowerSum<M>& series) {
  double peak = 1;
  for (int squarings = 0; squarings <= kMostDoublings<M>; ++squarings) {
    const double size = sum_of_squares(series.power);
    if (size <= kVanished) return Decay{squarings, peak};
    if (!std::isfinite(size)) break;
    peak = std::max(peak, size);
    series.step();
  }
  return std::nullopt;
}

// Each entry moved up or down by about share(i, j) of itself.
template <class Share>
WideMatrix jittered(const WideMatrix& a, std::minstd_rand& random, Share share) {
  Matrix change = a.high;
  for (int i = 0; i < change.rows(); ++i) {
    for (int j = 0; j < change.cols(); ++j) {
      const double draw = double(random()) / random.max() - 0.5;
      change[i][j] *= share(i, j) * (draw + std::copysign(0.5, draw));
    }
  }
  return WideMatrix(std::move(change)) + a;
}

}  // namespace

double relative_change(const WidePlant& plant, const Matrix& change, const Matrix& X) {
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

Shifted::Shifted(const WidePlant& plant, const WideMatrix& X) {
  Greedy<WideMatrix> best = greedy(plant, X);
  ClosedLoop<WideMatrix> loop = close_loop(plant, best.gain, X);
  compliance = std::move(best.compliance);
  F = std::move(loop.dynamics);
  residual = std::move(loop.cost) - X;
}

WideMatrix Shifted::reach(const WidePlant& plant) const {
  return plant.B * compliance * transpose(plant.B);
}

template <class M>
std::optional<WideMatrix> converge(const WidePlant& plant, const WideMatrix& start) {
  Doubling<M> doubling = start_doubling<M>(plant, start);
  for (int step = 0; step <= kMostDoublings<M>; ++step) {
    const double size = sum_of_squares(doubling.A);
    if (!std::isfinite(size)) break;
    doubling.extend_cost();
    if (size <= kVanished) return corrected(start, doubling.H);
    doubling.extend_dynamics();
    check_interrupt();
  }
  return std::nullopt;
}

template <class M>
std::optional<Settled> settle(const WidePlant& plant, const WideMatrix& start, const Matrix& slack,
                              int least_squarings) {
  // A cost that grows without end also slows down, relative to itself, but keeps doubling.
  constexpr double kAtRest = 1e-6;
  constexpr double kRounding = kWide<M> ? 1e-30 : 1e-20;
  Doubling<M> doubling = start_doubling<M>(plant, start);
  std::optional<Settled> best;
  double least_rate = INFINITY, size = sum_of_squares(start);
  for (int step = 0, grown = 0; step <= kMostDoublings<M>; ++step) {
    const bool far_enough = step >= least_squarings;
    if (far_enough && least_rate <= kRounding) break;
    const M added = doubling.extend_cost();
    Matrix scale = start.high + nearest(doubling.H);
    if (const double last = std::exchange(size, sum_of_squares(scale)); size > 1.2 * last) {
      grown = step + 1;
    }
    if (grown > kMostDoublings<Matrix>) break;  // Only rounding could stop it now.
    for (int i = 0; i < scale.rows(); ++i) scale[i][i] = std::abs(scale[i][i]) + slack[i][i];
    const double change = relative_change(plant, nearest(added), scale);
    // What wakes a cost that has come to rest is noise.
    if (!std::isfinite(change) || (far_enough && change > kAtRest && least_rate <= kRestingRate))
      break;
    if (const double rate = std::ldexp(change, -step); change <= kAtRest && rate < least_rate / 2) {
      least_rate = rate;
      best = {corrected(start, doubling.H), grown};
    }
    doubling.extend_dynamics();
    check_interrupt();
  }
  return best;
}

template <class M>
std::optional<Refined> refine(const WidePlant& plant, WideMatrix X) {
  constexpr int kRounds = 10;
  double first_step = 0, last_step = INFINITY;
  for (int round = 0; round < kRounds; ++round) {
    const Shifted shifted(plant, X);
    PowerSum<M> series{narrow<M>(shifted.F), narrow<M>(shifted.residual)};
    const std::optional<Decay> decay = sum_to_end(series);
    if (!decay) break;
    const double step = relative_change(plant, nearest(series.sum), X.high);
    if (round == 0) first_step = step;
    X = corrected(X, series.sum);

    // A short step leaves only rounding, unless the loop is slow or swells on its way down. That
    // fails at the limit of precision, where steps stop shrinking.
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

std::vector<WidePlant> rounded_otherwise(const WidePlant& plant) {
  constexpr double kRounding = 0x1p-53;
  // Coupling that cancels to nothing leaves the errors of all the products that it was made from.
  const auto coupling = [](int, int) { return 64 * kRounding; };
  // A diagonal entry can be a pole given outright, and a 1 there is an integrator.
  const auto dynamics = [&](int i, int j) {
    return i != j ? coupling(i, j) : std::abs(plant.A.high[i][i]) == 1 ? 0 : kRounding;
  };
  const auto costs = [](int, int) { return 4 * kRounding; };
  std::minstd_rand random;
  const auto draw = [&] {
    return WidePlant{jittered(plant.A, random, dynamics), jittered(plant.B, random, coupling),
                     jittered(plant.Q, random, costs), plant.R, plant.N};
  };
  return {draw(), draw()};
}

double sensitivity(const WidePlant& plant, const WideMatrix& X,
                   const std::vector<WidePlant>& others, std::optional<int> squarings) {
  const Shifted shifted(plant, X);
  const WideMatrix K = greedy(plant, X).gain;
  double largest = 0;
  for (const WidePlant& other : others) {
    // To first order: the square of a change in the loop would count the same noise many times.
    const WideMatrix moved = (other.A - plant.A) - (other.B - plant.B) * K;
    const WideMatrix half = transposed_times(shifted.F, X * moved);
    PowerSum<WideMatrix> series{shifted.F, half + transpose(half) + (other.Q - plant.Q)};
    for (int k = 0; k < squarings.value_or(0); ++k) series.step();
    if (!squarings && !sum_to_end(series)) return INFINITY;
    const double change = relative_change(plant, series.sum.high, X.high);
    if (std::isnan(change)) return INFINITY;
    largest = std::max(largest, change);
  }
  return largest;
}

template <class M>
bool poles_within(const WideMatrix& F, double radius) {
  const WideMatrix shrink((1 / radius) * Matrix::identity(F.high.rows()));
  M power = narrow<M>(shrink) * narrow<M>(F);
  for (int squarings = 0; squarings <= 64; ++squarings) {
    const double size = sum_of_squares(power);
    if (size <= kVanished) return true;
    if (!std::isfinite(size)) break;
    power = power * power;
  }
  return false;
}

template std::optional<WideMatrix> converge<Matrix>(const WidePlant&, const WideMatrix&);
template std::optional<WideMatrix> converge<WideMatrix>(const WidePlant&, const WideMatrix&);
template std::optional<Settled> settle<Matrix>(const WidePlant&, const WideMatrix&, const Matrix&,
                                               int);
template std::optional<Settled> settle<WideMatrix>(const WidePlant&, const WideMatrix&,
                                                   const Matrix&, int);
template std::optional<Refined> refine<Matrix>(const WidePlant&, WideMatrix);
template std::optional<Refined> refine<WideMatrix>(const WidePlant&, WideMatrix);
template bool poles_within<Matrix>(const WideMatrix&, double);
template bool poles_within<WideMatrix>(const WideMatrix&, double);

}  // namespace fastrl
