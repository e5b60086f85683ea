// Takes arrays as plain handles, which cost nothing to convert: Python has made them clean, and
// of matching shapes and types. An array that is not used is None.

#include "updates/returns.h"

#include "bindings/python.h"

namespace fastrl {
namespace {

// Work on fewer numbers takes microseconds, and is not worth giving up the GIL for.
constexpr int64_t kShortWork = 1 << 15;

template <class T>
T* data(py::handle array) {
  if (array.is_none()) return nullptr;
  return static_cast<T*>(const_cast<void*>(py::reinterpret_borrow<py::array>(array).data()));
}

template <class Call>
bool run(int64_t work, Call call) {
  if (work <= kShortWork) return call();
  const LongCall long_call;
  return call();
}

bool estimate(int estimator, py::array rewards, py::handle values, py::handle next_values,
              py::handle ratios, py::handle terminated, py::handle truncated, py::handle returns,
              py::handle advantages, double discount, double trace_decay, int64_t n_step,
              double max_ratio, double max_trace_ratio) {
  const ReturnOptions options{Estimator(estimator), discount, trace_decay, n_step, max_ratio,
                              max_trace_ratio};
  const int64_t steps = rewards.shape(0), envs = steps ? rewards.size() / steps : 0;
  const auto in = [&](auto zero) {
    using T = decltype(zero);
    const Rollout<T> rollout{steps,
                             envs,
                             data<T>(rewards),
                             data<T>(values),
                             data<T>(next_values),
                             data<T>(ratios),
                             data<uint8_t>(terminated),
                             data<uint8_t>(truncated),
                             data<T>(returns),
                             data<T>(advantages)};
    return run(steps * envs, [&] { return estimate_returns(rollout, options); });
  };
  return rewards.itemsize() == sizeof(float) ? in(0.0f) : in(0.0);
}

bool targets(py::array rewards, py::array next_q, py::handle choosing_q, py::handle terminated,
             py::handle discounts, double discount, py::handle out) {
  const auto in = [&](auto zero, auto q_zero) {
    using T = decltype(zero);
    using Q = decltype(q_zero);
    const TargetBatch<T, Q> batch{
        rewards.size(),      next_q.shape(next_q.ndim() - 1), data<T>(rewards),   data<Q>(next_q),
        data<Q>(choosing_q), data<uint8_t>(terminated),       data<T>(discounts), discount,
        data<T>(out)};
    return run(next_q.size(), [&] { return q_targets(batch); });
  };
  if (rewards.itemsize() == sizeof(float)) return in(0.0f, 0.0f);
  return next_q.itemsize() == sizeof(float) ? in(0.0, 0.0f) : in(0.0, 0.0);
}

const Submodule returns("returns", [](py::module_& module) {
  module.def("estimate", estimate);
  module.def("targets", targets);
  module.attr("DISCOUNTED") = int(Estimator::kDiscounted);
  module.attr("N_STEP") = int(Estimator::kNStep);
  module.attr("LAMBDA") = int(Estimator::kLambda);
  module.attr("GAE") = int(Estimator::kGae);
  module.attr("VTRACE") = int(Estimator::kVTrace);
});

}  // namespace
}  // namespace fastrl
