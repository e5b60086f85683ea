// Batches long enough to need Ctrl-C. Shorter ones go from Cython to the C table.

#include <pybind11/stl.h>

#include <optional>

#include "bindings/python.h"
#include "updates/q_update.h"

namespace fastrl {
namespace {

void update_interruptibly(py::array q, CleanArray<int64_t> state, CleanArray<int64_t> action,
                          CleanArray<double> reward, CleanArray<int64_t> next_state,
                          CleanArray<bool> terminated, double learning_rate, double discount,
                          std::optional<CleanArray<double>> errors, uintptr_t target) {
  const fastrl_table table{q.mutable_data(), q.shape(0), q.shape(1), int32_t(q.itemsize())};
  const fastrl_transitions batch{
      state.size(),  state.data(),      action.data(),
      reward.data(), next_state.data(), reinterpret_cast<const uint8_t*>(terminated.data())};
  double* out = errors ? errors->mutable_data() : nullptr;
  const LongCall long_call;
  rule_update(table, *reinterpret_cast<const fastrl_target*>(target), batch, learning_rate,
              discount, out);
}

const Submodule updates("updates", [](py::module_& module) {
  module.def("rule_update", update_interruptibly);
});

}  // namespace
}  // namespace fastrl
