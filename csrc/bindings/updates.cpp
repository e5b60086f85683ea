// Batches long enough to need Ctrl-C. Shorter ones go from Cython to the C table.

#include "bindings/python.h"
#include "updates/q_update.h"

namespace fastrl {
namespace {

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
  module.def("rule_update", update_interruptibly);
});

}  // namespace
}  // namespace fastrl
