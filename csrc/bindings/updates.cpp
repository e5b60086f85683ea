// fastrl._core.updates: returns and targets, and the batches of an update rule that need Ctrl-C.

#include <pybind11/stl.h>

#include "bindings/python.h"
#include "updates/q_update.h"
#include "updates/returns.h"

namespace fastrl {
namespace {

// Work on fewer numbers takes microseconds, and is not worth giving up the GIL for.
constexpr int64_t kShortWork = 1 << 15;

// Arrays come as plain handles, which cost nothing to convert: Python has made them clean, and of
// matching shapes and types. One that is not used is None.
struct Data {
  py::handle array;

  template <class T>
  operator T*() const {
    if (array.is_none()) return nullptr;
    return static_cast<T*>(const_cast<void*>(py::reinterpret_borrow<py::array>(array).data()));
  }
};

// A kernel's struct of two sizes and then of pointers, which are to `arrays` in order.
template <class Struct, class Arrays>
Struct pointing_to(int64_t rows, int64_t columns, const Arrays& arrays) {
  return std::apply([&](auto... array) { return Struct{rows, columns, Data{array}...}; }, arrays);
}

template <class Call>
bool run(int64_t work, Call call) {
  if (work <= kShortWork) return call();
  const LongCall long_call;
  return call();
}

bool estimate(int estimator, std::array<py::handle, 8> arrays, double discount, double trace_decay,
              int64_t n_step, double max_ratio, double max_trace_ratio) {
  const ReturnOptions options{Estimator(estimator), discount, trace_decay, n_step, max_ratio,
                              max_trace_ratio};
  const auto rewards = py::reinterpret_borrow<py::array>(arrays[0]);
  const int64_t steps = rewards.shape(0), envs = steps ? rewards.size() / steps : 0;
  const auto in = [&](auto zero) {
    const auto rollout = pointing_to<Rollout<decltype(zero)>>(steps, envs, arrays);
    return run(steps * envs, [&] { return estimate_returns(rollout, options); });
  };
  return rewards.itemsize() == sizeof(float) ? in(0.0f) : in(0.0);
}

bool targets(std::array<py::handle, 6> arrays, double discount) {
  const auto rewards = py::reinterpret_borrow<py::array>(arrays[0]);
  const auto next_q = py::reinterpret_borrow<py::array>(arrays[1]);
  const int64_t count = rewards.size(), actions = next_q.shape(next_q.ndim() - 1);
  const auto in = [&](auto zero, auto q_zero) {
    auto batch = pointing_to<TargetBatch<decltype(zero), decltype(q_zero)>>(count, actions, arrays);
    batch.discount = discount;
    return run(count * actions, [&] { return q_targets(batch); });
  };
  if (rewards.itemsize() == sizeof(float)) return in(0.0f, 0.0f);
  return next_q.itemsize() == sizeof(float) ? in(0.0, 0.0f) : in(0.0, 0.0);
}

// The C table's rule_update, with the addresses that Cython would have passed to it.
void update_interruptibly(uintptr_t table, uintptr_t target, uintptr_t batch, double learning_rate,
                          double discount, uintptr_t errors) {
  const LongCall long_call;
  rule_update(*reinterpret_cast<const fastrl_table*>(table),
              *reinterpret_cast<const fastrl_target*>(target),
              *reinterpret_cast<const fastrl_transitions*>(batch), learning_rate, discount,
              reinterpret_cast<double*>(errors));
}

const Submodule updates("updates", [](py::module_& module) {
  module.def("estimate", estimate);
  module.def("targets", targets);
  module.def("rule_update", update_interruptibly);
});

}  // namespace
}  // namespace fastrl
