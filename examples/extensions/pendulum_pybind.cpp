// Gain scheduling from C++: the feedback that holds a pendulum at a given angle from upright.

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

// After Python.h, which makes it define fastrl_import.
#include <fastrl.h>

#include <array>
#include <cmath>

namespace py = pybind11;

static const fastrl_api* api;

static std::array<double, 2> gain_at(double angle, double torque) {
  const double dt = 0.02;
  const double A[] = {1, dt, 9.8 * std::cos(angle) * dt, 1}, B[] = {0, torque * dt};
  const double Q[] = {1, 0, 0, 1}, R[] = {0.1};
  const fastrl_lq_problem problem{2, 1, A, B, Q, R, nullptr};
  double cost_to_go[4];
  std::array<double, 2> gain;
  if (api->solve_dare(&problem, cost_to_go, gain.data())) throw py::value_error(api->last_error());
  return gain;
}

PYBIND11_MODULE(pendulum_pybind, module) {
  api = fastrl_import();
  if (!api) throw py::error_already_set();
  module.def("gain_at", gain_at, py::call_guard<py::gil_scoped_release>());
}
