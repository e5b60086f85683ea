#include "updates/q_update.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "base/errors.h"
#include "base/interrupt.h"
#include "base/memory.h"

namespace fastrl {
namespace {

// Prefetching a table this small only adds instructions.
constexpr int64_t kCachedBytes = 256 << 10;

template <class T>
struct Rule : fastrl_table {
  const fastrl_target& target;
  double learning_rate;
  double discount;

  int64_t bytes() const { return states * actions * sizeof(T); }
  T* row(int64_t state) const { return static_cast<T*>(values) + state * actions; }

  bool contains(uint64_t state, uint64_t action) const {
    return state < uint64_t(states) && action < uint64_t(actions);
  }

  // The indices are not checked yet, so the address is unsigned arithmetic. Unless it is inlined
  // early, GCC deletes a function that only prefetches.
  [[gnu::always_inline]] void prefetch(uint64_t state, uint64_t action) const {
    const uintptr_t address = uintptr_t(values) + (state * actions + action) * sizeof(T);
    __builtin_prefetch(reinterpret_cast<void*>(address));
  }

  // The processor follows a long row by itself.
  [[gnu::always_inline]] void prefetch_row(uint64_t state) const {
    const int64_t head = std::min<int64_t>(actions, 4 * kCacheLine / sizeof(T));
    for (int64_t a = 0; a < head; a += kCacheLine / sizeof(T)) prefetch(state, a);
    prefetch(state, head - 1);
  }
};

fastrl_transition transition(const fastrl_transitions& batch, int64_t i) {
  return {batch.state[i], batch.action[i], batch.reward[i], batch.next_state[i],
          batch.terminated[i]};
}

}  // namespace
}  // namespace fastrl

#define FASTRL_KERNELS "updates/q_update_simd.h"
#include "base/each_level.h"

namespace fastrl {
namespace {

void check_fraction(const char* name, double value) {
  if (!(value >= 0 && value <= 1)) fail<ValueError>(name, ": must be from 0 to 1, not ", value);
}

template <class T>
auto range_function(const Rule<T>& rule) {
  switch (rule.target.rule) {
    case FASTRL_Q_LEARNING:
      return FASTRL_DISPATCH(update_range<T>);
    case FASTRL_SARSA:
      return baseline::update_rows<1, T, FASTRL_SARSA>;
    case FASTRL_EXPECTED_SARSA:
      return baseline::update_rows<1, T, FASTRL_EXPECTED_SARSA>;
    case FASTRL_DOUBLE_Q:
      return baseline::update_rows<1, T, FASTRL_DOUBLE_Q>;
  }
  fail<ValueError>("target: has no rule ", int(rule.target.rule));
}

// Throws the reason why transition `i` was not applied.
template <class T>
[[noreturn]] void explain_failure(const Rule<T>& rule, const fastrl_transitions& batch, int64_t i) {
  const fastrl_transition step = transition(batch, i);
  const std::string where = batch.count > 1 ? concat(" at index ", i) : "";
  const auto check_index = [&](const char* name, int64_t index, int64_t size, const char* unit) {
    if (index < 0 || index >= size) {
      fail<IndexError>(name, ": ", index, where, " is out of range for ", size, " ", unit);
    }
  };
  check_index("state", step.state, rule.states, "states");
  check_index("action", step.action, rule.actions, "actions");
  check_index("next_state", step.next_state, rule.states, "states");
  if (rule.target.rule == FASTRL_SARSA) {
    check_index("next_action", rule.target.next_action[i], rule.actions, "actions");
  }
  if (!std::isfinite(step.reward)) {
    fail<ValueError>("reward: must be finite, not ", step.reward, where);
  }
  if (const T value = rule.row(step.state)[step.action]; !std::isfinite(value)) {
    fail<ValueError>("q: state ", step.state, ", action ", step.action, " holds ", value,
                     ", which the transition", where, " cannot update");
  }
  const T best = baseline::row_max<1>(rule.row(step.next_state), rule.actions);
  if (!step.terminated && !std::isfinite(best)) {
    fail<ValueError>("q: the best value in state ", step.next_state, " is ", best,
                     ", which the transition", where, " cannot bootstrap from");
  }
  fail<ValueError>("q: the transition", where, " overflows state ", step.state, ", action ",
                   step.action, ", or bootstraps from a value that is not finite");
}

// Whether a value overflows shows only once the updates before it are made. So the batch is checked
// as it is applied, which also reads it only once, and a failure is undone.
template <class T>
void update_all(const Rule<T>& rule, const fastrl_transitions& batch, double* errors) {
  const auto update_range = range_function(rule);
  if (batch.count == 1) {  // There is nothing to undo, so nothing to allocate.
    T before;
    if (!update_range(rule, batch, 0, 1, &before, errors)) explain_failure(rule, batch, 0);
    return;
  }
  Array<T> overwritten(batch.count);
  Array<double> staged(errors ? batch.count : 0);
  const int64_t between_checks = 1 + (1 << 22) / (rule.actions + 16);

  int64_t done = 0;
  try {
    while (done < batch.count) {
      if (done) check_interrupt();
      const int64_t end = std::min(batch.count, done + between_checks);
      done = update_range(rule, batch, done, end, overwritten.data(),
                          errors ? staged.data() : nullptr);
      if (done < end) explain_failure(rule, batch, done);
    }
  } catch (const std::exception&) {
    while (done--) {
      // Checked again, as another thread may have changed the batch since.
      const fastrl_transition step = transition(batch, done);
      if (rule.contains(step.state, step.action))
        rule.row(step.state)[step.action] = overwritten[done];
    }
    throw;
  }
  std::copy(staged.begin(), staged.end(), errors);
}

}  // namespace

double q_update(const fastrl_table& q, const fastrl_transition& step, double learning_rate,
                double discount) {
  const fastrl_transitions batch{
      1, &step.state, &step.action, &step.reward, &step.next_state, &step.terminated};
  double error;
  rule_update(q, {}, batch, learning_rate, discount, &error);
  return error;
}

void rule_update(const fastrl_table& q, const fastrl_target& target,
                 const fastrl_transitions& batch, double learning_rate, double discount,
                 double* errors) {
  check_fraction("learning_rate", learning_rate);
  check_fraction("discount", discount);
  if (target.rule == FASTRL_EXPECTED_SARSA) check_fraction("epsilon", target.epsilon);
  if (q.item_bytes == sizeof(float)) {
    return update_all(Rule<float>{q, target, learning_rate, discount}, batch, errors);
  }
  if (q.item_bytes != sizeof(double)) fail<ValueError>("q: item_bytes must be 4 or 8");
  update_all(Rule<double>{q, target, learning_rate, discount}, batch, errors);
}

}  // namespace fastrl
