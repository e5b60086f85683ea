// MPC's problem and solver. Python has checked every array but the state.

#include <algorithm>
#include <cmath>
#include <memory>

#include "bindings/blas.h"
#include "bindings/python.h"
#include "control/mpc/solver.h"

namespace fastrl {
namespace {

using Floats = CleanArray<double>;

constexpr double kLargestEntry = 1e150;  // Its square is finite.

std::unique_ptr<mpc::Problem> make_mpc_problem(int64_t horizon, Floats A, Floats B, Floats Q,
                                               Floats R, Floats N, Floats final_cost, Floats drift,
                                               Floats lower, Floats upper) {
  const int n = B.shape(0), m = B.shape(1);
  const riccati::Problems stages{horizon,    n,          m,          {A.data()},
                                 {B.data()}, {Q.data()}, {R.data()}, {N.data()}};
  lend_blas(stages.size());
  const LongCall long_call;
  return std::make_unique<mpc::Problem>(stages, final_cost.data(), drift.data(), lower.data(),
                                        upper.data());
}

class MpcSolver {
 public:
  explicit MpcSolver(const mpc::Problem& problem) : problem_(problem), solver_(problem) {}

  // The status, or -1 if Python must clean x first. A reference must never be written to, as
  // the work on it is kept for as long as the same array comes back.
  int solve(py::handle x, const Floats& reference) {
    const double* state = read_state(x);
    if (!state) return -1;
    const bool known = reference.is(reference_);
    reference_ = reference;
    const LongCall long_call;
    if (!known) solver_.set_reference(reference.data());
    return int(solver_.solve(state));
  }

  Floats first_input() const {
    Floats input(problem_.inputs);
    double* out = input.mutable_data();
    for (int i = problem_.states; i < problem_.size(); ++i) *out++ = solver_.entry(0, i);
    return input;
  }

  Floats path() const {
    Floats points({py::ssize_t(problem_.horizon + 1), py::ssize_t(problem_.size())});
    double* out = points.mutable_data();
    for (int64_t t = 0; t <= problem_.horizon; ++t) {
      for (int i = 0; i < problem_.size(); ++i) *out++ = solver_.entry(t, i);
    }
    return points;
  }

  mpc::Conflict conflict() const { return solver_.conflict(); }

 private:
  const double* read_state(py::handle x) const {
    using Api = py::detail::npy_api;
    if (Py_TYPE(x.ptr()) != Api::get().PyArray_Type_ || !Floats::check_(x)) return nullptr;
    const auto array = py::reinterpret_borrow<Floats>(x);
    if (array.ndim() != 1 || array.size() != problem_.states) return nullptr;
    if (!(array.flags() & Api::NPY_ARRAY_ALIGNED_)) return nullptr;
    const auto moderate = [](double entry) { return std::abs(entry) < kLargestEntry; };
    const double* state = array.data();
    return std::all_of(state, state + problem_.states, moderate) ? state : nullptr;
  }

  py::object reference_;
  const mpc::Problem& problem_;
  mpc::Solver solver_;
};

const Submodule mpc_module("mpc", [](py::module_& module) {
  module.attr("LARGEST") = kLargestEntry;
  module.attr("SOLVED") = int(mpc::Status::kSolved);
  module.attr("INFEASIBLE") = int(mpc::Status::kInfeasible);
  py::class_<mpc::Problem>(module, "Problem").def(py::init(&make_mpc_problem));
  py::class_<MpcSolver>(module, "Solver")
      .def(py::init<const mpc::Problem&>(), py::keep_alive<1, 2>())
      .def("solve", &MpcSolver::solve)
      .def("first_input", &MpcSolver::first_input)
      .def("path", &MpcSolver::path)
      .def("conflict", &MpcSolver::conflict);
});

}  // namespace
}  // namespace fastrl
