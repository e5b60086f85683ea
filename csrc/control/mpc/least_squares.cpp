#include "control/mpc/least_squares.h"

#include <algorithm>
#include <cmath>
#include <iterator>

#include "base/interrupt.h"

#define FASTRL_KERNELS "control/mpc/least_squares_simd.h"
#include "base/each_level.h"

namespace fastrl::mpc {

LeastSquares::LeastSquares(ClosedLoop& loop)
    : problem(loop.problem),
      loop(loop),
      stages(problem.horizon),
      departures(problem.horizon * problem.inputs),
      scratch(2, padded(most_cost_to_go_rows(problem.states) + 2 * problem.entries() +
                        problem.inputs)) {}

std::vector<Penalty>& LeastSquares::change_penalties(int64_t t) {
  stale_ = std::max(stale_, t + 1);
  penalised = std::max(penalised, t + 1);
  return stages[t].penalties;
}

void LeastSquares::solve(const double* start, int64_t steps) {
  while (penalised > 0 && stages[penalised - 1].penalties.empty()) --penalised;
  for (int64_t t = std::min(stale_, penalised) - 1; t >= 0; --t) {
    if (t % 16 == 0) check_interrupt();
    FASTRL_DISPATCH(factor_stage)(*this, t);
  }
  stale_ = 0;
  loop.start_at(start);
  std::fill(departures.begin(), departures.begin() + steps * problem.inputs, 0);
  FASTRL_DISPATCH(recover_residuals)(*this);
  FASTRL_DISPATCH(follow_penalties)(*this, steps);
}

}  // namespace fastrl::mpc
