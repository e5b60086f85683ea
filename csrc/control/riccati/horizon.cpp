// Finite-horizon LQR: the Riccati recursion, backwards from a final cost.

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/errors.h"
#include "base/interrupt.h"
#include "base/memory.h"
#include "control/riccati/riccati.h"

// The kernels are compiled into a namespace for each instruction level, which sees these names.
namespace fastrl {
namespace {

using namespace riccati;

// The outputs of the recursion, and the check of each step.
struct Recursion {
  double* gain(int64_t t) const { return gains + t * m * n; }
  double* cost_to_go(int64_t t) const { return costs + t * n * n; }

  // Whether step t kept its digits. In `wide` arithmetic there is nothing left to fall back on, so
  // this throws if the step has no finite optimum, and accepts it otherwise.
  bool accept(int64_t t, const double* curvature, bool wide) const {
    if (t % 64 == 63) check_interrupt();
    const double pivot = least_pivot(sign * Matrix::from(curvature, m, m));
    const double *X = cost_to_go(t), *later = cost_to_go(t + 1);
    const bool finite = std::all_of(X, later, [](double x) { return std::isfinite(x); });
    if (wide) {
      if (pivot == 0 && std::isfinite(sum_of_squares(0 * Matrix::from(curvature, m, m)))) {
        fail<LinAlgError>("R + B'XB is singular or indefinite at step ", t,
                          ", so no one input is best there");
      }
      if (!finite) fail<LinAlgError>("the cost-to-go overflows at step ", t);
      return true;
    }
    // A cost that collapses, as one does behind a huge final weight, is mostly rounding.
    for (int64_t at = 0; at < n * n; at += n + 1) {
      if (std::abs(X[at]) < kMostLoss * std::abs(later[at])) return false;
    }
    return finite && pivot > kMostLoss;
  }

  static constexpr double kMostLoss = 1e-5;  // A step may cancel five digits.

  int64_t n, m;
  double sign;  // -1 if the weights are rewards to maximise.
  double* gains;
  double* costs;
};

}  // namespace
}  // namespace fastrl

#define FASTRL_KERNELS "control/riccati/horizon_simd.h"
#include "base/each_level.h"

namespace fastrl::riccati {

void solve_horizon(const Problems& stages, const double* final_cost, double* gains,
                   double* costs_to_go) {
  check_sizes(stages);
  const int n = stages.states, m = stages.inputs;
  const bool varying =
      stages.A.stride || stages.B.stride || stages.Q.stride || stages.R.stride || stages.N.stride;
  for (int64_t t = 0; t < stages.count && (varying || t == 0); ++t) check_entries(stages, t);
  check_weights("final_cost", {final_cost}, 0, n);

  const bool rewards = stages.count && m && stages.R[0][0] < 0;
  const Recursion out{n, m, rewards ? -1.0 : 1.0, gains, costs_to_go};
  symmetric_part(Matrix::from(final_cost, n, n)).copy_to(out.cost_to_go(stages.count), n, n);
  const auto recurse =
      stages.size() <= 8 ? FASTRL_DISPATCH(recurse_on_tiles) : &baseline::recurse<Matrix>;
  if (!recurse(stages, out)) baseline::recurse<WideMatrix>(stages, out);
}

}  // namespace fastrl::riccati
