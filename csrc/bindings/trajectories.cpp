// iLQR on callbacks that Numba has compiled, and the fit of dynamics to transitions. Python has
// checked every shape.

#include <algorithm>
#include <tuple>

#include "bindings/python.h"
#include "control/ilqr/ilqr.h"
#include "control/learning/fit.h"

namespace fastrl {
namespace {

using Floats = CleanArray<double>;
using ThreeArrays = std::tuple<Floats, Floats, Floats>;

std::vector<double> to_vector(const Floats& a) { return {a.data(), a.data() + a.size()}; }

// Given the data, pybind11 would make a view and then copy that, which shows in a small solve.
Floats to_array(const double* data, py::array::ShapeContainer shape) {
  Floats array(std::move(shape));
  std::copy_n(data, array.size(), array.mutable_data());
  return array;
}

// `callbacks` has the addresses of Problem's eight functions, in order. The guess is the states,
// controls, gains and multipliers, of which all but the controls may be empty. Returns those four
// of the plan, its cost and violation, the history, whether it converged, and the failure.
py::tuple solve_ilqr(const CleanArray<uint64_t>& callbacks, uintptr_t params, const Floats& x0,
                     const std::tuple<Floats, Floats, Floats, Floats>& guessed,
                     const std::tuple<Floats, Floats, CleanArray<int64_t>>& coordinates,
                     const std::tuple<double, double, int64_t, double>& limits,
                     const py::object& report) {
  const auto started = std::chrono::steady_clock::now();
  const auto& [states, controls, gains, multipliers] = guessed;
  const auto& [u_min, u_max, angles] = coordinates;
  const auto& [tolerance, constraint_tolerance, max_iterations, max_seconds] = limits;
  const py::ssize_t n = x0.size(), horizon = controls.shape(0), m = controls.shape(1);
  using ilqr::Function;
  const auto function = [&](int i, const char* name, py::ssize_t axes, py::ssize_t outputs,
                            Function::Role role) {
    return Function{Callback<Function::Arguments>::at(callbacks.at(i), params), name, int(axes),
                    int(outputs), role};
  };
  ilqr::Problem problem{
      int(n),
      int(m),
      horizon,
      u_min.data(),
      u_max.data(),
      function(0, "dynamics", n + m, n, Function::kDynamics),
      function(1, "cost", n + m, 1, Function::kCost),
      function(2, "final_cost", n, 1, Function::kCost),
      function(3, "constraints", n + m, 0, Function::kConstraints),
      function(4, "final_constraints", n, 0, Function::kConstraints),
      function(5, "dynamics_derivatives", n + m, n * (n + m), Function::kDynamics),
      function(6, "cost_derivatives", n + m, (n + m) * (n + m + 1) - n * m, Function::kCost),
      function(7, "final_cost_derivatives", n, n * (n + 1), Function::kCost)};
  problem.dynamics.angles.assign(angles.data(), angles.data() + angles.size());
  ilqr::count_constraints(problem, x0.data(), controls.data());
  const py::ssize_t width = problem.most_constraints();
  ilqr::require_room(n + m, width, horizon);

  ilqr::Plan guess{to_vector(states), to_vector(controls), to_vector(gains)};
  if (multipliers.size() == (horizon + 1) * width) guess.multipliers = to_vector(multipliers);
  ilqr::Settings settings{tolerance, constraint_tolerance, max_iterations, {}, {}};
  if (max_seconds < 1e9)
    settings.deadline = started + std::chrono::nanoseconds(int64_t(1e9 * max_seconds));
  if (!report.is_none()) {
    settings.report = [&](int64_t iterations, double cost) {
      const py::gil_scoped_acquire gil;
      report(iterations, py::arg("cost") = cost);
    };
  }

  ilqr::Outcome outcome;
  {
    const LongCall long_call;
    outcome = ilqr::solve(problem, x0.data(), guess, settings);
  }
  const auto& [plan, costs, failure, converged] = outcome;
  return py::make_tuple(to_array(plan.states.data(), {horizon + 1, n}),
                        to_array(plan.controls.data(), {horizon, m}),
                        to_array(plan.gains.data(), {horizon, m, n}),
                        to_array(plan.multipliers.data(), {horizon + 1, width}), plan.cost,
                        plan.violation, to_array(costs.data(), {costs.size()}), converged, failure);
}

// Returns the new factor, or None if it is not finite.
py::object absorb(int n, int m, bool affine, const Floats& factor, const ThreeArrays& transitions,
                  double forgetting) {
  const auto& [states, controls, next_states] = transitions;
  Floats updated = to_array(factor.data(), {factor.shape(0), factor.shape(1)});
  double* entries = updated.mutable_data();
  const fit::Transitions data{states.data(), controls.data(), next_states.data(),
                              states.size() / n};
  {
    const LongCall long_call;
    fit::absorb({n, m, affine}, data, forgetting, entries);
  }
  return ilqr::all_finite(entries, updated.size()) ? py::object(updated) : py::none();
}

py::tuple solve_fit(int n, int m, bool affine, const Floats& factor, double weight, bool explored) {
  const fit::Layout layout{n, m, affine};
  Floats coefficients({n, layout.regressors()}), errors({n, layout.regressors()}), noise({n, n});
  const fit::Estimate estimate{coefficients.mutable_data(), errors.mutable_data(),
                               noise.mutable_data()};
  int unidentified;
  {
    const LongCall long_call;
    unidentified = fit::solve(layout, factor.data(), weight, explored, estimate);
  }
  return py::make_tuple(unidentified, coefficients, errors, noise);
}

const Submodule trajectories("trajectories", [](py::module_& module) {
  module.def("solve_ilqr", solve_ilqr);
  module.def("absorb", absorb);
  module.def("solve_fit", solve_fit);
});

}  // namespace
}  // namespace fastrl
