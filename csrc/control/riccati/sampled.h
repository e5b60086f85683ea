// A problem as refinement sees it: in discrete time, in good units, and in double-double.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "control/riccati/coordinates.h"

namespace fastrl::riccati {

// The base-2 logarithm of a bound on the poles of a plant in continuous time, open-loop or optimal.
// It is the growth of the powers of the Hamiltonian matrix, with the signs left out so that nothing
// cancels, and hardly depends on the units.
inline double log_fastest_rate(const Plant<Matrix>& plant) {
  const auto& [A, B, Q, R, N] = plant;
  const int n = A.rows();
  const Matrix R_inverse = inverse(R), offset = R_inverse * transpose(N);
  const Matrix F = A - B * offset, G = B * R_inverse * transpose(B), H = Q - N * offset;
  Matrix power(2 * n, 2 * n);
  for (int i = 0; i < n; ++i) {
    for (int j = 0; j < n; ++j) {
      power[i][j] = power[n + j][n + i] = std::max(std::abs(A[i][j]), std::abs(F[i][j]));
      power[i][n + j] = std::abs(G[i][j]);
      power[n + i][j] = std::abs(H[i][j]);
    }
  }
  double log_rate = 0;
  for (int exponent = 1; exponent <= 256; exponent *= 2, power = power * power) {
    const double size = largest_entry(power);
    if (!std::isnormal(size)) break;
    log_rate += std::log2(size) / exponent;
    power = (1 / size) * std::move(power);
  }
  return log_rate;
}

// The same plant in a unit of time in which no pole is faster than 1. X and K stay as they were.
inline Plant<Matrix> slowed_down(const Plant<Matrix>& plant) {
  const double unit = std::ldexp(1.0, -std::ceil(log_fastest_rate(plant)));
  return {unit * plant.A, unit * plant.B, unit * plant.Q, unit * plant.R, unit * plant.N};
}

// One unit of time by the implicit midpoint rule, which gives a discrete plant with the same X.
inline WidePlant midpoint_rule(const WidePlant& plant) {
  const auto& [A, B, Q, R, N] = plant;
  const auto halved = [](const WideMatrix& a) { return WideMatrix(0.5 * a.high, 0.5 * a.low); };
  const WideMatrix identity(Matrix::identity(A.high.rows()));
  // The state at the midpoint is by_state x + by_input u, and the costs are taken there.
  const WideMatrix by_state = inverse(identity - halved(A)), by_input = by_state * halved(B);
  const WideMatrix cross = Q * by_input + N;
  return {by_state + by_state - identity, by_input + by_input,
          symmetric_part(transposed_times(by_state, Q * by_state)),
          symmetric_part(R + transposed_times(by_input, cross + N)),
          transposed_times(by_state, cross)};
}

struct Sampled {
  // In continuous time, `original` must have been slowed down.
  Sampled(Time time, const Plant<Matrix>& original)
      : time(time), scaling(original), given(scaling.convert(original)), plant(sample(given)) {}

  WidePlant sample(const WidePlant& other) const {
    return time == Time::kDiscrete ? other : midpoint_rule(other);
  }

  // What `plant` would be if the given one had been rounded differently.
  std::vector<WidePlant> perturbed() const {
    std::vector<WidePlant> others = perturbed_copies(given);
    for (WidePlant& other : others) other = sample(other);
    return others;
  }

  const Time time;
  const Scaling scaling;
  const WidePlant given;  // In the units of `scaling`, like the next.
  const WidePlant plant;  // In discrete time.
};

}  // namespace fastrl::riccati
