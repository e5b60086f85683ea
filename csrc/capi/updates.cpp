// Q updates and returns.

#include <cmath>
#include <cstring>

#include "base/memory.h"
#include "capi/guard.h"
#include "capi/options.h"
#include "updates/q_update.h"
#include "updates/returns.h"

namespace fastrl::capi {
namespace {

const fastrl_table& checked(const fastrl_table* q) {
  not_null("q: values", not_null("q", q)->values);
  if ((q->states | q->actions) < 0) fail<ValueError>("q: cannot have a negative size");
  return *q;
}

void check(const fastrl_target& target, const fastrl_transitions& batch) {
  require_array("state", batch.state, batch.count);
  require_array("action", batch.action, batch.count);
  require_array("reward", batch.reward, batch.count);
  require_array("next_state", batch.next_state, batch.count);
  require_array("terminated", batch.terminated, batch.count);

  uint32_t rule;  // C++ may not read a value that its enum lacks.
  std::memcpy(&rule, &target.rule, sizeof rule);
  if (rule > FASTRL_DOUBLE_Q) fail<ValueError>("target: has no rule ", int32_t(rule));
  if (rule == FASTRL_SARSA) require_array("next_action", target.next_action, batch.count);
  if (rule == FASTRL_DOUBLE_Q) not_null("other", target.other);
}

ReturnOptions options_of(const fastrl_estimator& given) {
  const int32_t kind = given.kind;
  if (kind < FASTRL_DISCOUNTED || kind > FASTRL_VTRACE) {
    fail<ValueError>("estimator: has no kind ", kind);
  }
  ReturnOptions options{Estimator(kind), in_range("discount", given.discount, 0, 1), 1, 1, 1, 1};
  if (kind == FASTRL_N_STEP) in_range("n_step", options.n_step = given.n_step, 1);
  if (kind >= FASTRL_LAMBDA) options.trace_decay = in_range("trace_decay", given.trace_decay, 0, 1);
  if (kind == FASTRL_VTRACE) {
    options.max_ratio = given.max_ratio, options.max_trace_ratio = given.max_trace_ratio;
    if (given.max_ratio > 0 && given.max_trace_ratio > 0) return options;
    fail<ValueError>("max_ratio, max_trace_ratio: must be above 0");
  }
  return options;
}

// The kernel checks only its results, so this looks for the input that spoiled them.
[[noreturn]] void explain_failure(const Rollout<double>& rollout) {
  for (int64_t i = 0; i < rollout.steps * rollout.envs; ++i) {
    const auto require_finite = [&](const char* name, const double* values, double least) {
      if (!values || (std::isfinite(values[i]) && values[i] >= least)) return;
      fail<ValueError>(name, ": cannot be ", values[i], " at index ", i);
    };
    require_finite("rewards", rollout.rewards, -INFINITY);
    require_finite("values", rollout.values, -INFINITY);
    require_finite("ratios", rollout.ratios, 0);
    if (!rollout.terminated[i]) require_finite("next_values", rollout.next_values, -INFINITY);
  }
  fail<ValueError>("the result overflows");
}

void estimate(const fastrl_rollout& given, const ReturnOptions& options, double* returns,
              double* advantages, int64_t size) {
  if ((given.steps | given.envs) < 0) fail<ValueError>("steps, envs: must be at least 0");
  require_array("rewards", given.rewards, size, double(given.steps) * given.envs);
  require_array("next_values", given.next_values, size);
  require_array("terminated", given.terminated, size);
  require_array("truncated", given.truncated, size);
  const auto array_if = [&](bool used, const char* name, auto* items) {
    if (used) require_array(name, items, size);
    return used ? items : nullptr;
  };
  const bool gae = options.estimator == Estimator::kGae;
  const bool vtrace = options.estimator == Estimator::kVTrace;
  const Rollout<double> rollout{given.steps,
                                given.envs,
                                given.rewards,
                                array_if(gae || vtrace, "values", given.values),
                                given.next_values,
                                array_if(vtrace, "ratios", given.ratios),
                                given.terminated,
                                given.truncated,
                                array_if(!gae, "returns", returns),
                                array_if(gae || vtrace, "advantages", advantages)};
  if (rollout.returns != returns || rollout.advantages != advantages) {
    fail<ValueError>(gae ? "returns" : "advantages", ": must be NULL for this estimator");
  }

  const Doubles outputs[] = {{"returns", returns, size}, {"advantages", advantages, size}};
  require_apart(outputs[0], {outputs[1]});
  for (const Doubles& output : outputs) {
    require_apart(output, {{"rewards", rollout.rewards, size},
                           {"values", rollout.values, size},
                           {"next_values", rollout.next_values, size},
                           {"ratios", rollout.ratios, size}});
  }
  if (size && !estimate_returns(rollout, options)) explain_failure(rollout);
}

}  // namespace
}  // namespace fastrl::capi

using namespace fastrl;
using namespace fastrl::capi;

fastrl_status fastrl_q_update(const fastrl_table* q, const fastrl_transition* step,
                              double learning_rate, double discount, double* error) {
  return guarded([&] {
    const double td_error = q_update(checked(q), *not_null("step", step), learning_rate, discount);
    if (error) *error = td_error;
  });
}

fastrl_status fastrl_rule_update(const fastrl_table* q, const fastrl_target* target,
                                 const fastrl_transitions* batch, double learning_rate,
                                 double discount, double* errors) {
  return guarded([&] {
    check(*not_null("target", target), *not_null("batch", batch));
    rule_update(checked(q), *target, *batch, learning_rate, discount, errors);
  });
}

fastrl_status fastrl_returns(const fastrl_rollout* rollout, const fastrl_estimator* estimator,
                             double* returns, double* advantages, int64_t size) {
  return guarded([&] {
    const ReturnOptions options = options_of(*not_null("estimator", estimator));
    estimate(*not_null("rollout", rollout), options, returns, advantages, size);
  });
}
