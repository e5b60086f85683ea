// fastrl._core.tabular. fastrl/tabular owns the tables, and has checked their shapes.

#include <pybind11/stl.h>

#include "bindings/envs.h"
#include "tabular/methods.h"
#include "tabular/step_log.h"

namespace fastrl::tabular {
namespace {

using Mask = std::optional<CleanArray<bool>>;

const uint8_t* flags(const Mask& mask) {
  return mask ? reinterpret_cast<const uint8_t*>(mask->data()) : nullptr;
}

// `arrays` stacks the three arrays of a Setup.
Setup make_setup(int64_t states, int64_t actions, py::array arrays, double discount,
                 const Schedule& learning_rate) {
  auto* table = static_cast<double*>(arrays.mutable_data(0));
  auto* masked_values = static_cast<double*>(arrays.mutable_data(1));
  auto* visits = static_cast<int64_t*>(arrays.mutable_data(2));
  return {states, actions, table, masked_values, visits, discount, learning_rate};
}

Policy make_policy(CleanArray<int64_t> actions, CleanArray<double> probabilities) {
  return {to_vector(actions), to_vector(probabilities)};
}

void learn(Learner& learner, Copies& copies, int64_t steps, int64_t episodes) {
  const LongCallOn call(copies.environment());
  learner.learn(copies, {steps, episodes});
}

int64_t act(Learner& learner, int64_t state, Mask mask, bool greedy) {
  return learner.act(state, flags(mask), greedy);
}

// The greedy action of each copy. One that has ended may allow none, and gets 0.
CleanArray<int64_t> greedy_actions(Learner& learner, const Copies& copies) {
  CleanArray<int64_t> actions(copies.count);
  for (int64_t copy = 0; copy < copies.count; ++copy) {
    const uint8_t* mask = copies.masked() ? &copies.mask[copy * learner.actions] : nullptr;
    const bool acts = !copies.ended(copy) && !copies.idle(copy);
    actions.mutable_data()[copy] = acts ? learner.act(copies.index[copy], mask, true) : 0;
  }
  return actions;
}

// A step that plans may be long, and one that does not is too short to release the GIL for.
void observe(Learner& learner, int64_t state, int64_t action, double reward, int64_t next_state,
             bool terminated, bool truncated, Mask next_mask, std::optional<int64_t> next_action) {
  const InterruptScope interrupts(poll_holding_the_gil);
  learner.observe({state, action, reward, next_state, terminated, truncated}, flags(next_mask),
                  next_action);
}

void set_formulas(Learner& learner, uintptr_t learning_rate, uintptr_t exploration,
                  uintptr_t params) {
  using Formula = Callback<Formulas::Arguments>;
  learner.set_formulas({Formula::at(learning_rate, params), Formula::at(exploration, params)});
}

py::dict save(const Learner& learner) {
  Fields fields;
  learner.save(fields);
  py::dict columns;
  const auto copy = [&](const auto& named) {
    for (auto& [name, items] : named) columns[name.c_str()] = py::array(items.size(), items.data());
  };
  copy(fields.integers);
  copy(fields.floats);
  return columns;
}

void load(Learner& learner, py::dict columns) {
  Fields fields;
  for (const auto [name, column] : columns) {
    if (CleanArray<int64_t>::check_(column)) {
      fields.integers[py::str(name)] = to_vector(column.cast<CleanArray<int64_t>>());
    } else if (CleanArray<double>::check_(column)) {
      fields.floats[py::str(name)] = to_vector(column.cast<CleanArray<double>>());
    }
  }
  learner.load(fields);
}

// The columns have one length. The results take memory only as they are written.
py::tuple count_steps(CleanArray<int64_t> state, CleanArray<int64_t> action,
                      CleanArray<double> reward, CleanArray<int64_t> next_state,
                      CleanArray<bool> terminated, int64_t states, int64_t actions) {
  const int64_t steps = state.size();
  const StepLog log{steps,         state.data(),      action.data(),
                    reward.data(), next_state.data(), terminated.data()};
  CleanArray<int64_t> pair(steps), count(steps);
  CleanArray<int32_t> next(steps);
  CleanArray<bool> ends(steps);
  CleanArray<double> mean(steps);
  OutcomeColumns out{0,
                     pair.mutable_data(),
                     next.mutable_data(),
                     ends.mutable_data(),
                     count.mutable_data(),
                     mean.mutable_data()};
  {
    const LongCall released;
    count_outcomes(log, states, actions, out);
  }
  const py::tuple columns = py::make_tuple(pair, next, ends, count, mean);
  for (const py::handle column : columns) column.cast<py::array>().resize({out.size}, false);
  return columns;
}

void bind_tabular(py::module_& module) {
  py::class_<Setup>(module, "Setup").def(py::init(&make_setup));
  py::class_<Exploration>(module, "Exploration")
      .def(py::init<Schedule, Schedule, double, int64_t>());
  py::class_<Policy>(module, "Policy").def(py::init(&make_policy));
  py::class_<Learner>(module, "Learner")
      .def_readonly("episodes", &Learner::episodes)
      .def_property_readonly(
          "random",
          [](py::object self) { return py::array(4, self.cast<Learner&>().random.state, self); })
      .def("learn", learn)
      .def("act", act)
      .def("greedy_actions", greedy_actions)
      .def("observe", observe)
      .def("set_formulas", set_formulas)
      .def("save", save)
      .def("load", load);

  module.def("temporal_difference",
             [](Setup setup, Exploration exploration, int target, double decay, bool replacing) {
               return temporal_difference(setup, exploration, Target(target), decay, replacing);
             });
  module.def("count_steps", count_steps);
  module.def("double_q", double_q);
  module.def("dyna_q", dyna_q);
  module.def("sweeping", sweeping);
  module.def("passive_td", passive_td);
  module.def("monte_carlo", monte_carlo);
  module.def("passive_counting", passive_counting);
}

const Submodule tabular("tabular", bind_tabular);

}  // namespace
}  // namespace fastrl::tabular
