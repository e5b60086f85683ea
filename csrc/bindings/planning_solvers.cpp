// The discounted and finite-horizon solvers, and the kernels of the solvers that are in Python.
// Python makes these objects anew in each call, so no two threads share one.

#include <pybind11/functional.h>

#include "bindings/planning.h"
#include "planning/discounted/iteration.h"
#include "planning/ordered_sweeps.h"
#include "planning/sweeps.h"

namespace fastrl {
namespace {

// A new array of `count` items, which fill(items) writes with the GIL released.
template <class T, class Fill>
CleanArray<T> filled_array(int64_t count, const Fill& fill) {
  CleanArray<T> array(count);
  long_call([&, items = array.mutable_data()] { fill(items); });
  return array;
}

// Returns the finished Iteration. `observer`, unless None, is called with it after each iteration.
// `tolerance` is (absolute, relative), or None for the default.
py::object solve_discounted(const Model& model, double discount, const std::string& method,
                            int64_t sweeps, std::optional<std::pair<double, double>> tolerance,
                            std::optional<int64_t> max_iterations, MaybeArray<double> initial,
                            py::object observer) {
  Criterion criterion;
  criterion.discount = discount;
  criterion.max_iterations = max_iterations.value_or(Criterion::kUnlimited);
  if (tolerance) criterion.tolerance = {tolerance->first, tolerance->second};
  const double* start = sized(initial, model.states());
  const py::object result =
      py::cast(long_call([&] { return std::make_unique<Iteration>(model, criterion, start); }));
  Iteration& iteration = result.cast<Iteration&>();
  if (!observer.is_none()) {
    iteration.observer = [&] {
      const py::gil_scoped_acquire gil;
      observer(result);
    };
  }
  long_call([&] { iteration.run(method, sweeps); });
  return result;
}

const char* status_name(const Iteration& iteration) {
  constexpr const char* kNames[] = {"running",        "converged", "max_iterations",
                                    "rounding_floor", "stalled",   "too_slow"};
  return kNames[int(iteration.status())];
}

CleanArray<double> iterate_values(const Iteration& iteration) {
  CleanArray<double> values(iteration.model().states());
  iteration.result(values.mutable_data());
  return values;
}

CleanArray<int64_t> iterate_policy(const Iteration& iteration) {
  CleanArray<int64_t> policy(iteration.model().states());
  write_actions(*iteration.model().pairs, iteration.choices().data(), policy.mutable_data());
  return policy;
}

py::bytes history(const Iteration& iteration, size_t from) {
  const std::vector<Record>& records = iteration.history();
  from = std::min(from, records.size());
  return {reinterpret_cast<const char*>(records.data() + from),
          (records.size() - from) * sizeof(Record)};
}

double solve_finite_horizon(const Model& model, double discount, int64_t horizon,
                            CleanArray<double> values, CleanArray<int64_t> policy,
                            const std::function<void(int64_t)>& progress) {
  const int64_t kept = policy.size() / model.states();
  sized(values, (kept + 1) * model.states());
  return long_call([&, v = values.mutable_data(), actions = policy.mutable_data()] {
    return backward_induction(model, discount, horizon, kept, v, actions, progress);
  });
}

py::tuple sweep_undiscounted(const Model& model, CleanArray<double> start, bool in_place,
                             int64_t policy_sweeps, int64_t count) {
  CleanArray<double> values(model.states(), sized(start, model.states())), log({int64_t{3}, count});
  long_call([&, v = values.mutable_data(), entries = log.mutable_data()] {
    undiscounted_sweeps(model, in_place, policy_sweeps, count, v, entries);
  });
  return py::make_tuple(values, log);
}

// Values at discount 1 from ordered sweeps, or None if those do not suit the model. Without a
// `start`, they begin from the estimates that the order goes by.
MaybeArray<double> sweep_in_order(const Model& model, MaybeArray<double> start, double sweeps) {
  if (!OrderedSweeps::suits(model)) return std::nullopt;
  const double* given = sized(start, model.states());
  return filled_array<double>(model.states(), [&](double* values) {
    const OrderedSweeps ordered(model, 1);
    std::copy_n(given ? given : ordered.estimates().data(), model.states(), values);
    ordered.sweep(values, {0x1p14 * kLeastDouble, 4 * kRoundoff}, sweeps);
  });
}

py::tuple find_end_components(const Graph& graph, CleanArray<bool> usable) {
  CleanArray<bool> inside(usable.size(), sized(usable, graph.pairs->count()));
  const auto find = [&, flags = inside.mutable_data()](int32_t* component) {
    end_components(graph, flags, component);
  };
  return py::make_tuple(inside, filled_array<int32_t>(graph.pairs->states, find));
}

CleanArray<int64_t> find_attractor(const Graph& graph, CleanArray<bool> usable,
                                   CleanArray<bool> targets, bool terminating) {
  const int64_t states = graph.pairs->states;
  const bool *pairs = sized(usable, graph.pairs->count()), *to = sized(targets, states);
  return filled_array<int64_t>(states,
                               [&](int64_t* out) { attract(graph, pairs, to, terminating, out); });
}

CleanArray<double> solve_chain(ChainSolver& solver, CleanArray<double> b, double accuracy,
                               const Model* transposed) {
  CleanArray<double> x(b.size(), sized(b, solver.chain().states()));
  long_call([&, out = x.mutable_data()] {
    transposed ? solver.solve_transposed(*transposed, out, accuracy)
               : void(solver.solve(out, accuracy));
  });
  return x;
}

py::tuple find_advantages(const Model& model, CleanArray<double> values) {
  const double* in = sized(values, model.states());
  CleanArray<double> error(model.pairs->count());
  const auto find = [&, bound = error.mutable_data()](double* out) {
    advantages(model, in, out, bound);
  };
  return py::make_tuple(filled_array<double>(error.size(), find), error);
}

}  // namespace

void bind_solvers(py::module_& module) {
  using py::arg;
  const py::call_guard<LongCall> released;
  py::class_<Iteration>(module, "Iteration")
      .def("history", history)
      .def_property_readonly("values", iterate_values)
      .def_property_readonly("relative_values",
                             [](const Iteration& self) {
                               return CleanArray<double>(self.model().states(),
                                                         self.relative_values().data());
                             })
      .def_property_readonly("policy", iterate_policy)
      .def_property_readonly("error_bound", &Iteration::error_bound)
      .def_property_readonly("status", status_name)
      .def_property_readonly("methods", &Iteration::methods)
      .def_property_readonly("iterations", &Iteration::iterations)
      .def_property_readonly("floor", &Iteration::floor);
  py::class_<Graph>(module, "Graph")
      .def(py::init<const Model&>(), released)
      .def("end_components", find_end_components)
      .def("attract", find_attractor, arg("usable"), arg("targets"), arg("terminating") = true);
  py::class_<ChainSolver>(module, "ChainSolver")
      .def(py::init<double>())
      .def("follow", &ChainSolver::follow)
      .def("solve", solve_chain, arg("b"), arg("accuracy"), arg("transposed") = py::none())
      .def("eliminate", &ChainSolver::eliminate, released)
      .def_property_readonly("relative_error", &ChainSolver::relative_error);
  module.def("solve_discounted", solve_discounted);
  module.def("solve_finite_horizon", solve_finite_horizon);
  module.def("undiscounted_sweeps", sweep_undiscounted);
  module.def("sweep_in_order", sweep_in_order);
  module.def("advantages", find_advantages);
}

}  // namespace fastrl
