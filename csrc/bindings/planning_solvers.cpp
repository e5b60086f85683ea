// The solvers. The Python front makes their objects anew in each call, so no threads share one.

#include <pybind11/functional.h>

#include "bindings/planning.h"
#include "planning/iteration.h"
#include "planning/ordered.h"

namespace fastrl {
namespace {

std::vector<double> vector_of(const MaybeArray<double>& array, int64_t count) {
  const double* items = sized(array, count);
  return {items, items ? items + count : items};
}

std::unique_ptr<Iteration> start(const Model& model, double discount, double absolute,
                                 double relative, int64_t max_iterations,
                                 MaybeArray<double> initial, MaybeArray<double> optimum,
                                 MaybeArray<double> allowed, double optimum_error) {
  if (optimum.has_value() != allowed.has_value()) fail<ValueError>("optimum: goes with allowed");
  Criterion criterion{discount,
                      {absolute, relative},
                      max_iterations,
                      vector_of(optimum, model.states()),
                      vector_of(allowed, model.states()),
                      optimum_error};
  const double* values = sized(initial, model.states());
  return long_call(
      [&] { return std::make_unique<Iteration>(model, std::move(criterion), values); });
}

py::tuple result(const Iteration& iteration) {
  CleanArray<double> values(iteration.model().states());
  const double bound = iteration.result(values.mutable_data());
  return py::make_tuple(values, bound);
}

py::bytes history(const Iteration& iteration, size_t from) {
  const std::vector<Record>& records = iteration.history();
  from = std::min(from, records.size());
  return {reinterpret_cast<const char*>(records.data() + from),
          (records.size() - from) * sizeof(Record)};
}

py::tuple find_end_components(const Graph& graph, CleanArray<bool> usable) {
  CleanArray<bool> inside = to_numpy(sized(usable, graph.pairs->count()), usable.size());
  CleanArray<int32_t> component(graph.pairs->states);
  long_call([&, flags = inside.mutable_data(), out = component.mutable_data()] {
    end_components(graph, flags, out);
  });
  return py::make_tuple(inside, component);
}

CleanArray<int32_t> find_ways(const Graph& graph, CleanArray<bool> usable, CleanArray<bool> targets,
                              bool terminating) {
  const bool *pairs = sized(usable, graph.pairs->count()),
             *to = sized(targets, graph.pairs->states);
  CleanArray<int32_t> choices(graph.pairs->states);
  long_call([&, out = choices.mutable_data()] { attract(graph, pairs, to, terminating, out); });
  return choices;
}

CleanArray<double> solve_chain(ChainSolver& solver, CleanArray<double> b, double accuracy,
                               const Model* transposed) {
  CleanArray<double> x = to_numpy(sized(b, solver.chain().states()), b.size());
  long_call([&, out = x.mutable_data()] {
    transposed ? solver.solve_transposed(*transposed, out, accuracy)
               : void(solver.solve(out, accuracy));
  });
  return x;
}

py::tuple find_advantages(const Model& model, CleanArray<double> values) {
  const double* in = sized(values, model.states());
  CleanArray<double> advantage(model.pairs->count()), error(advantage.size());
  long_call([&, out = advantage.mutable_data(), bound = error.mutable_data()] {
    advantages(model, in, out, bound);
  });
  return py::make_tuple(advantage, error);
}

// Values at discount 1 from ordered sweeps, or None if those do not suit the model.
MaybeArray<double> sweep_in_order(const Model& model, double sweeps) {
  if (!OrderedSweeps::suits(model)) return std::nullopt;
  CleanArray<double> values(model.states());
  long_call([&, out = values.mutable_data()] {
    const OrderedSweeps ordered(model, 1);
    std::copy(ordered.estimates().begin(), ordered.estimates().end(), out);
    ordered.sweep(out, {0x1p14 * kLeastDouble, 4 * kRoundoff}, sweeps);
  });
  return values;
}

// Backs up steps `end` - 1 down to `begin`. Step t has row t of each array, modulo its rows.
// Returns a bound on the error of every step so far, from that before.
double backward_induction(const Model& model, double discount, int64_t begin, int64_t end,
                          CleanArray<double> values, CleanArray<int32_t> choices, double bound) {
  const int64_t states = model.states();
  const int64_t value_rows = values.size() / states, choice_rows = choices.size() / states;
  const auto at = [&, all = values.mutable_data()](int64_t t) {
    return all + t % value_rows * states;
  };
  int32_t* chosen = choices.mutable_data();
  const LongCall released;
  double size = extent_of(at(end), nullptr, states).magnitude();
  for (int64_t t = end - 1; t >= begin; --t) {
    const double input = size;
    size = backup(model, at(t + 1), discount, at(t), chosen + t % choice_rows * states)
               .values.magnitude();
    bound = std::max(bound, (discount * bound + model.rounding(input, size)) * (1 + 4 * kRoundoff));
    if (t % 16 == 0) check_interrupt();
  }
  return bound;
}

}  // namespace

void bind_solvers(py::module_& module) {
  using py::arg;
  const py::call_guard<LongCall> released;
  py::class_<Iteration>(module, "Iteration")
      .def(py::init(&start), arg("model"), arg("discount"), arg("absolute"), arg("relative"),
           arg("max_iterations"), arg("initial"), arg("optimum") = py::none(),
           arg("allowed") = py::none(), arg("optimum_error") = 0)
      .def("value_iteration", &Iteration::value_iteration, released)
      .def("gauss_seidel", &Iteration::gauss_seidel, released)
      .def("modified_policy_iteration", &Iteration::modified_policy_iteration, released)
      .def("policy_iteration", &Iteration::policy_iteration, released)
      .def("automatic", &Iteration::automatic, released)
      .def("result", result)
      .def("history", history)
      .def("relative_values",
           [](const Iteration& self) {
             return to_numpy(self.relative_values().data(), self.model().states());
           })
      .def("choices",
           [](const Iteration& self) {
             return to_numpy(self.choices().data(), self.model().states());
           })
      .def("observe",
           [](Iteration& self, std::function<void()> observer) { self.observer = observer; })
      .def_property_readonly("status", [](const Iteration& self) { return int(self.status()); })
      .def_property_readonly("iterations", &Iteration::iterations)
      .def_property_readonly("floor", &Iteration::floor);
  py::class_<Graph>(module, "Graph")
      .def(py::init<const Model&>(), released)
      .def("end_components", find_end_components)
      .def("attract", find_ways, arg("usable"), arg("targets"), arg("terminating") = true);
  py::class_<ChainSolver>(module, "ChainSolver")
      .def(py::init<double>())
      .def("follow", &ChainSolver::follow)
      .def("solve", solve_chain)
      .def("eliminate", &ChainSolver::eliminate, released)
      .def_property_readonly("relative_error", &ChainSolver::relative_error);
  module.def("advantages", find_advantages);
  module.def("sweep_in_order", sweep_in_order);
  module.def("backward_induction", backward_induction);
}

}  // namespace fastrl
