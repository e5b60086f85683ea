// The iterations. The Python front makes one per call, and never shares it between threads.

#include <pybind11/functional.h>

#include "bindings/planning.h"
#include "planning/iteration.h"

namespace fastrl {
namespace {

std::vector<double> vector_of(const MaybeArray<double>& array, int64_t count) {
  const double* items = sized(array, count);
  return {items, items ? items + count : items};
}

std::unique_ptr<Iteration> start(const Model& model, double discount, double tolerance,
                                 int64_t max_iterations, MaybeArray<double> initial,
                                 bool floor_suffices, MaybeArray<double> lower,
                                 MaybeArray<double> upper) {
  if (lower.has_value() != upper.has_value()) fail<ValueError>("bounds come in pairs");
  Goal goal{discount,
            tolerance,
            floor_suffices,
            max_iterations,
            vector_of(lower, model.states()),
            vector_of(upper, model.states())};
  const double* values = sized(initial, model.states());
  return long_call([&] { return std::make_unique<Iteration>(model, std::move(goal), values); });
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

}  // namespace

void bind_solvers(py::module_& module) {
  using py::arg;
  const py::call_guard<LongCall> released;
  py::class_<Iteration>(module, "Iteration")
      .def(py::init(&start), arg("model"), arg("discount"), arg("tolerance"), arg("max_iterations"),
           arg("initial"), arg("floor_suffices") = false, arg("lower") = py::none(),
           arg("upper") = py::none())
      .def("step", &Iteration::step, released)
      .def("value_iteration", &Iteration::value_iteration, released)
      .def("gauss_seidel", &Iteration::gauss_seidel, released)
      .def("modified_policy_iteration", &Iteration::modified_policy_iteration, released)
      .def("adaptive_policy_iteration", &Iteration::adaptive_policy_iteration, released)
      .def("correct",
           [](Iteration& self, CleanArray<double> correction, double constant) {
             self.correct(sized(correction, self.model().states()), constant);
           })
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
      .def_property_readonly(
          "change",
          [](const Iteration& self) { return std::pair(self.change().low, self.change().high); })
      .def_property_readonly("iterations", &Iteration::iterations)
      .def_property_readonly("target_change", &Iteration::target_change)
      .def_property_readonly("rounding", &Iteration::rounding)
      .def_property_readonly("floor", &Iteration::floor);
}

}  // namespace fastrl
