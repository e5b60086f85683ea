// MPC's problem and solver. Python has checked every array but the state and the last input.

#include <algorithm>
#include <cmath>
#include <memory>
#include <optional>

#include "bindings/blas.h"
#include "bindings/python.h"
#include "control/mpc/solver.h"

namespace fastrl {
namespace {

using Floats = CleanArray<double>;

constexpr double kLargestEntry = 1e150;  // Its square is finite.

// An array has one axis more than its `rank` if it varies over the horizon.
mpc::Stack stack(const Floats& array, int rank) {
  return {array.data(), array.ndim() > rank ? array.size() / array.shape(0) : 0};
}

struct MpcProblem {
  Floats A, B, C;  // The problem points into these.
  mpc::Problem problem;
};

std::unique_ptr<MpcProblem> make_mpc_problem(int64_t horizon, bool incremental, Floats A, Floats B,
                                             Floats Q, Floats R, Floats N, Floats final_cost,
                                             Floats C) {
  const int n = B.shape(B.ndim() - 2), m = B.shape(B.ndim() - 1), p = C.shape(C.ndim() - 2);
  const riccati::Problems stages{horizon,     n,           m,           stack(A, 2),
                                 stack(B, 2), stack(Q, 2), stack(R, 2), stack(N, 2)};
  lend_blas(stages.size());
  const auto solve_lqr = [&] {
    const LongCall long_call;
    return mpc::Problem(stages, final_cost.data(), p, stack(C, 2), incremental);
  };
  return std::make_unique<MpcProblem>(MpcProblem{A, B, C, solve_lqr()});
}

// Copies a clean vector of moderate numbers, and returns false for anything else.
bool read_vector(py::handle object, int size, double* out) {
  using Api = py::detail::npy_api;
  if (Py_TYPE(object.ptr()) != Api::get().PyArray_Type_ || !Floats::check_(object)) return false;
  const auto array = py::reinterpret_borrow<Floats>(object);
  if (array.ndim() != 1 || array.size() != size) return false;
  if (!(array.flags() & Api::NPY_ARRAY_ALIGNED_)) return false;
  const auto moderate = [](double entry) { return std::abs(entry) < kLargestEntry; };
  return std::all_of(out, std::copy_n(array.data(), size, out), moderate);
}

class MpcSolver {
 public:
  // `program` is (problem, reference, drift, lower, upper, soft). Its arrays must never be written
  // to, as the work on them is kept for as long as the same tuple comes back. Returns the status,
  // or -1 if Python must clean x or u_prev first.
  int solve(py::handle x, py::handle u_prev, const py::tuple& program) {
    if (!program.is(program_)) adopt(program);
    const int n = problem_->first_actuator();
    if (!read_vector(x, n, state_.data())) return -1;
    if (problem_->incremental && !read_vector(u_prev, problem_->inputs, &state_[n])) return -1;
    const LongCall long_call;
    return int(solver_->solve(state_.data()));
  }

  Floats first_input() const {
    Floats input(problem_->inputs);
    double* out = input.mutable_data();
    for (int j = 0; j < problem_->inputs; ++j) {
      out[j] = solver_->coordinate(problem_->incremental, problem_->first_actuator() + j);
    }
    return input;
  }

  Floats path() const {
    return table(problem_->horizon + 1, problem_->size(), &mpc::Solver::coordinate);
  }
  Floats excess() const {
    return table(problem_->horizon, problem_->entries(), &mpc::Solver::excess);
  }
  mpc::Conflict conflict() const { return solver_->conflict(); }

 private:
  void adopt(const py::tuple& program) {
    const mpc::Problem* problem = &program[0].cast<const MpcProblem&>().problem;
    const auto part = [&](int i) { return stack(py::reinterpret_borrow<Floats>(program[i]), 1); };
    const mpc::Task task{part(1), part(2), part(3), part(4),
                         program[5].is_none() ? nullptr : part(5).data};
    const py::object earlier = std::exchange(program_, program);  // Outlives the solver's use.
    const LongCall long_call;
    if (std::exchange(problem_, problem) != problem) {
      solver_.emplace(*problem, solver_ ? std::move(solver_->warm_start) : mpc::WarmStart{});
      state_.resize(problem->states);
    }
    solver_->set_task(task);
  }

  Floats table(py::ssize_t steps, py::ssize_t width,
               double (mpc::Solver::*read)(int64_t, int) const) const {
    Floats values({steps, width});
    double* out = values.mutable_data();
    for (int64_t t = 0; t < steps; ++t) {
      for (int i = 0; i < width; ++i) *out++ = (*solver_.*read)(t, i);
    }
    return values;
  }

  py::object program_;
  const mpc::Problem* problem_ = nullptr;
  std::optional<mpc::Solver> solver_;
  std::vector<double> state_;
};

const Submodule mpc_module("mpc", [](py::module_& module) {
  module.attr("LARGEST") = kLargestEntry;
  module.attr("SOLVED") = int(mpc::Status::kSolved);
  module.attr("INFEASIBLE") = int(mpc::Status::kInfeasible);
  py::class_<MpcProblem>(module, "Problem").def(py::init(&make_mpc_problem));
  py::class_<MpcSolver>(module, "Solver")
      .def(py::init<>())
      .def("solve", &MpcSolver::solve)
      .def("first_input", &MpcSolver::first_input)
      .def("path", &MpcSolver::path)
      .def("excess", &MpcSolver::excess)
      .def("conflict", &MpcSolver::conflict);
});

}  // namespace
}  // namespace fastrl
