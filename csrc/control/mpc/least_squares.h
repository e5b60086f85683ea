// The best path when some of its entries are pulled towards values by quadratic penalties.
//
// A path costs |z|^2 more than the LQR's, where z_t = U_t (u_t - the LQR's input in x_t). With the
// penalties that is a least-squares problem, which a square-root Riccati recursion solves in time
// linear in the horizon. Its reflections pivot on rows and columns, so each row keeps its own
// digits however far apart the weights are.
#pragma once

#include <vector>

#include "base/matrix.h"
#include "control/mpc/closed_loop.h"

namespace fastrl::mpc {

// Adds the square of residual = weight * (entry - target) to the cost.
struct Penalty {
  int entry;
  double weight;
  double target;
  double residual = 0;  // Set by solve(). It is accurate even where entry - target rounds to 0.
};

// A stage that has more rows of cost-to-go than this reduces them.
constexpr int most_cost_to_go_rows(int states) { return states + states / 2 + 2; }

// One step of the recursion. Each row is an affine function of the step's point, to be squared.
struct Stage {
  struct Pivot {
    int row;
    int column;
    double factor;  // The reflection is I - factor v v'.
  };

  std::vector<Penalty> penalties;  // On this step's input, and the state and outputs after it.
  Array2d rows;  // The first m give the input, the next the cost-to-go, and the rest are constants.
  int cost_to_go_rows = 0;
  std::vector<Pivot> pivots;
  Array2d reflectors;  // The v of each pivot.
};

// Works on the path of a closed loop. After that loop's task, centre or pushes have changed, the
// last stage that they reach must be marked by change_penalties(). The members are open to the
// kernels of least_squares_simd.h, and others only read them.
class LeastSquares {
 public:
  explicit LeastSquares(ClosedLoop& loop);  // The loop must outlive it.

  const std::vector<Penalty>& penalties(int64_t t) const { return stages[t].penalties; }
  std::vector<Penalty>& change_penalties(int64_t t);

  // Finds the path from the state `start` (n) up to the state at `steps`, where the penalties must
  // have ended. Only the stages up to the last change are factored again.
  void solve(const double* start, int64_t steps);

  const Problem& problem;
  ClosedLoop& loop;
  std::vector<Stage> stages;
  int64_t penalised = 0;           // From this stage on there is no penalty, and the LQR is best.
  std::vector<double> departures;  // (T, m): z
  Array2d scratch;

 private:
  int64_t stale_ = 0;  // The stages before this one must be factored again.
};

}  // namespace fastrl::mpc
