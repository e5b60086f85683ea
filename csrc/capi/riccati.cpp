// Riccati equations.

#include "control/riccati/riccati.h"

#include <climits>

#include "capi/guard.h"

namespace fastrl::capi {
namespace {

fastrl_status solve(riccati::Time time, const fastrl_lq_problem* problem, double* X, int64_t x_size,
                    double* K, int64_t k_size) {
  return guarded([&] {
    const auto [n, m, A, B, Q, R, N] = *not_null("problem", problem);
    if (uint64_t(n | m) > INT_MAX) fail<ValueError>("states or inputs: out of range");
    const riccati::Problems problems{1, int(n), int(m), {A}, {B}, {Q}, {R}, {N}};
    riccati::check_sizes(problems);

    const Doubles a{"A", A, n * n}, b{"B", B, n * m}, q{"Q", Q, n * n}, r{"R", R, m * m};
    const Doubles cross{"N", N, n * m}, cost_to_go{"cost_to_go", X, n * n};
    for (const auto& [name, items, size] : {a, b, q, r}) require_array(name, items, size);
    require_array("cost_to_go", X, x_size, n * n);
    if (K) require_array("gain", K, k_size, m * n);
    require_apart(cost_to_go, {a, b, q, r, cross});
    require_apart({"gain", K, m * n}, {a, b, q, r, cross, cost_to_go});

    riccati::Status status;
    riccati::solve(time, problems, {X, K, &status});
    if (!solved(status)) throw LinAlgError(explain(status));
  });
}

}  // namespace
}  // namespace fastrl::capi

using namespace fastrl;

fastrl_status fastrl_solve_dare(const fastrl_lq_problem* problem, double* cost_to_go,
                                int64_t cost_to_go_size, double* gain, int64_t gain_size) {
  return capi::solve(riccati::Time::kDiscrete, problem, cost_to_go, cost_to_go_size, gain,
                     gain_size);
}

fastrl_status fastrl_solve_care(const fastrl_lq_problem* problem, double* cost_to_go,
                                int64_t cost_to_go_size, double* gain, int64_t gain_size) {
  return capi::solve(riccati::Time::kContinuous, problem, cost_to_go, cost_to_go_size, gain,
                     gain_size);
}
