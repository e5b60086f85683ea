#include "control/careful.h"

#include <algorithm>
#include <cmath>
#include <optional>

namespace fastrl {
namespace {

constexpr double kTiny = 1e-300;

// A diagonal of costs in the problem's own units, to start doubling from.
Matrix typical_costs(const Plant<Matrix>& plant) {
  const int n = plant.A.rows();
  double fallback = std::sqrt(sum_of_squares(plant.Q));
  if (fallback == 0) fallback = std::sqrt(sum_of_squares(plant.R)) / sum_of_squares(plant.B);
  Matrix costs(n, n);
  for (int i = 0; i < n; ++i) costs[i][i] = plant.Q[i][i] ? std::abs(plant.Q[i][i]) : fallback;
  return costs;
}

// Doubling on the equation for X - start, which needs only R + B' start B to be invertible.
WideMatrix double_from(const Plant<WideMatrix>& plant, const WideMatrix& start) {
  const ClosedLoop<WideMatrix> loop = close_loop(plant, start);
  Doubling<WideMatrix> doubling{loop.dynamics, plant.B * loop.compliance * transpose(plant.B),
                                loop.residual};
  for (int step = 0; step < 64 && sum_of_squares(doubling.A) > 1e-60; ++step) {
    doubling.extend_cost();
    doubling.extend_dynamics();
  }
  return symmetric_part(doubling.H + start);
}

// Newton's method, which also proves the closed loop stable.
std::optional<Solution> refine(const Plant<WideMatrix>& plant, WideMatrix X) {
  for (int round = 0; round < 8; ++round) {
    const ClosedLoop<WideMatrix> loop = close_loop(plant, X);
    PowerSum<WideMatrix> error{loop.dynamics, loop.residual};
    for (int step = 0; step < 56 && sum_of_squares(error.power) > 1e-20; ++step) error.step();
    if (!(sum_of_squares(error.power) <= 1e-20)) break;
    const double floor = 1e-12 * std::sqrt(sum_of_squares(X)) + kTiny;
    if (relative_size(error.sum, X, floor) <= 1e-14) {
      return Solution{Verdict::kStable, X.high, loop.gain.high};
    }
    X = symmetric_part(X + error.sum);
  }
  return std::nullopt;
}

std::optional<Solution> search(const Plant<Matrix>& plant, const Matrix& guess) {
  const Plant<WideMatrix> wide{WideMatrix(plant.A), WideMatrix(plant.B), WideMatrix(plant.Q),
                               WideMatrix(plant.R), WideMatrix(plant.N)};
  if (auto solution = refine(wide, WideMatrix(guess))) return solution;
  for (const double sign : {1.0, -0.7}) {
    const WideMatrix start(sign * typical_costs(plant));
    if (auto solution = refine(wide, double_from(wide, start))) return solution;
  }
  return std::nullopt;
}

}  // namespace

Solution solve_carefully(const Plant<Matrix>& plant, const Matrix& guess) {
  if (auto solution = search(plant, guess)) return *solution;
  const int n = plant.B.rows(), m = plant.B.cols();
  const Plant<Matrix> plain{plant.A, plant.B, Matrix::identity(n), Matrix::identity(m),
                            Matrix(n, m)};
  return {search(plain, Matrix(n, n)) ? Verdict::kNoSolution : Verdict::kUnstabilisable};
}

}  // namespace fastrl
