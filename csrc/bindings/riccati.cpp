// A small Riccati solve takes a microsecond, so these calls read arrays in place, and return None
// unless every argument is clean. Python then cleans them and calls again.

#include <cstdlib>
#include <optional>
#include <vector>

#include "base/errors.h"
#include "base/memory.h"
#include "bindings/blas.h"
#include "bindings/python.h"
#include "control/riccati/riccati.h"

namespace fastrl {
namespace {

struct CleanStack {
  riccati::Stack stack;
  py::ssize_t count;  // -1 for a plain matrix.
  py::ssize_t rows;
  py::ssize_t cols;
};

// Set on import. Looking it up may release the GIL, which deadlocks a static inside a function.
PyObject* float64;

// A matrix, or a stack of them along one axis.
std::optional<CleanStack> read(py::handle object) {
  using Api = py::detail::npy_api;
  constexpr int kClean = Api::NPY_ARRAY_C_CONTIGUOUS_ | Api::NPY_ARRAY_ALIGNED_;
  if (Py_TYPE(object.ptr()) != Api::get().PyArray_Type_) return std::nullopt;
  const auto& array = *py::detail::array_proxy(object.ptr());
  if (array.descr != float64 && !Api::get().PyArray_EquivTypes_(array.descr, float64)) {
    return std::nullopt;
  }
  if ((array.flags & kClean) != kClean || array.nd < 2 || array.nd > 3) return std::nullopt;
  const bool stacked = array.nd == 3;
  const py::ssize_t rows = array.dimensions[stacked], cols = array.dimensions[stacked + 1];
  return CleanStack{{reinterpret_cast<const double*>(array.data), stacked ? rows * cols : 0},
                    stacked ? array.dimensions[0] : -1,
                    rows,
                    cols};
}

// The problems, with a count of -1 if every argument is a plain matrix.
std::optional<riccati::Problems> read(py::handle A, py::handle B, py::handle Q, py::handle R,
                                      py::handle N) {
  const auto inputs = read(B);
  if (!inputs || inputs->rows > INT_MAX || inputs->cols > INT_MAX) return std::nullopt;
  const int n = inputs->rows, m = inputs->cols;
  riccati::Problems p{inputs->count, n, m, {}, inputs->stack, {}, {}, {}};
  const auto take = [&](py::handle object, int rows, int cols, riccati::Stack& stack) {
    const auto clean = read(object);
    if (!clean || clean->rows != rows || clean->cols != cols) return false;
    stack = clean->stack;
    if (p.count < 0) p.count = clean->count;
    return clean->count < 0 || clean->count == p.count;
  };
  const bool clean = take(A, n, n, p.A) && take(Q, n, n, p.Q) && take(R, m, m, p.R) &&
                     (N.is_none() || take(N, n, m, p.N));
  return clean ? std::optional(p) : std::nullopt;
}

// (count, rows, cols), or one matrix if count is -1. It comes straight from NumPy's C API, as
// py::array's constructors allocate vectors of shapes and strides.
py::array new_matrices(py::ssize_t count, py::ssize_t rows, py::ssize_t cols) {
  require_memory(8.0 * std::abs(count) * rows * cols, "a solution of this size");
  const auto& api = py::detail::npy_api::get();
  Py_intptr_t shape[] = {count, rows, cols};
  const bool stacked = count >= 0;
  PyObject* array =
      api.PyArray_NewFromDescr_(api.PyArray_Type_, py::dtype::of<double>().release().ptr(),
                                2 + stacked, shape + !stacked, nullptr, nullptr, 0, nullptr);
  if (!array) throw py::error_already_set();
  return py::reinterpret_steal<py::array>(array);
}

double* data_of(py::array& array) { return static_cast<double*>(array.mutable_data()); }

void solve_releasing_gil(bool continuous, const riccati::Problems& problems,
                         const riccati::Solutions& out) {
  lend_blas(problems.size());
  std::optional<LongCall> long_call;
  if (problems.count > 1 || problems.size() > 8) long_call.emplace();
  solve(riccati::Time(continuous), problems, out);
}

// X of one problem, or LinAlgError.
py::object solve_one(py::handle A, py::handle B, py::handle Q, py::handle R, py::handle N,
                     bool continuous) {
  auto problem = read(A, B, Q, R, N);
  if (!problem || problem->count >= 0) return py::none();
  problem->count = 1;
  py::array X = new_matrices(-1, problem->states, problem->states);
  riccati::Status status;
  solve_releasing_gil(continuous, *problem, {data_of(X), nullptr, &status});
  if (!solved(status)) fail<LinAlgError>(explain(status));
  return std::move(X);
}

// X, K if wanted, and a byte of status for each problem.
py::object solve_all(py::handle A, py::handle B, py::handle Q, py::handle R, py::handle N,
                     bool continuous, bool want_gain) {
  auto problems = read(A, B, Q, R, N);
  if (!problems) return py::none();
  py::array X = new_matrices(problems->count, problems->states, problems->states);
  py::array K = new_matrices(problems->count, want_gain ? problems->inputs : 0, problems->states);
  if (problems->count < 0) problems->count = 1;
  std::vector<riccati::Status> statuses(problems->count);
  solve_releasing_gil(continuous, *problems,
                      {data_of(X), want_gain ? data_of(K) : nullptr, statuses.data()});
  return py::make_tuple(X, K, py::bytes(reinterpret_cast<char*>(statuses.data()), statuses.size()));
}

// The gains and the costs-to-go. Here a stack has a matrix per step, and Python has cleaned all.
py::tuple solve_steps(py::handle A, py::handle B, py::handle Q, py::handle R, py::handle N,
                      CleanArray<double> final_cost, py::ssize_t horizon) {
  riccati::Problems stages = read(A, B, Q, R, N).value();
  stages.count = horizon;
  py::array gains = new_matrices(horizon, stages.inputs, stages.states);
  py::array costs = new_matrices(horizon + 1, stages.states, stages.states);
  lend_blas(stages.size());
  {
    const LongCall long_call;
    solve_horizon(stages, final_cost.data(), data_of(gains), data_of(costs));
  }
  return py::make_tuple(gains, costs);
}

// The Lyapunov equation, from the Schur form A = ZTZ', all of one size. None if X is not
// determined.
py::object solve_on_schur_form(CleanArray<double> A, CleanArray<double> Q, CleanArray<double> T,
                               CleanArray<double> Z, bool continuous) {
  const int n = A.shape(0);
  py::array X = new_matrices(-1, n, n);
  double* const out = data_of(X);
  const auto matrix = [n](const CleanArray<double>& a) { return Matrix::from(a.data(), n, n); };
  std::optional<Matrix> found;
  {
    const LongCall long_call;
    found = riccati::solve_lyapunov(riccati::Time(continuous), matrix(A), matrix(Q), matrix(T),
                                    matrix(Z));
  }
  if (!found) return py::none();
  found->copy_to(out, n, n);
  return std::move(X);
}

const Submodule riccati_module("riccati", [](py::module_& module) {
  float64 = py::dtype::of<double>().release().ptr();
  module.attr("STABLE") = int(riccati::Status::kStable);
  module.attr("MARGINAL") = int(riccati::Status::kMarginal);
  module.attr("UNSTABILISABLE") = int(riccati::Status::kUnstabilisable);
  module.attr("STABILITY_MARGIN") = riccati::kStabilityMargin;
  module.attr("AXIS_MARGIN") = riccati::kAxisMargin;
  module.def("explain", [](int status) { return explain(riccati::Status(status)); });
  module.def("solve_one", solve_one);
  module.def("solve_all", solve_all);
  module.def("solve_steps", solve_steps);
  module.def("solve_on_schur_form", solve_on_schur_form);
});

}  // namespace
}  // namespace fastrl
