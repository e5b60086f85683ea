// What the active learners share: a table of action values, masks, and exploration.
#pragma once

#include <vector>

#include "tabular/learner.h"
#include "tabular/rows.h"

namespace fastrl::tabular {

// The exploration function, if there is one, turns values into scores. With probability `epsilon`
// any allowed action is taken. Otherwise one is drawn from a softmax of the scores, which at
// temperature 0 is one of the best.
struct Exploration {
  Schedule epsilon;
  Schedule temperature;
  double optimistic_value = 0;  // The score of an action with fewer than `optimistic_visits`.
  int64_t optimistic_visits = 0;
};

class ActionValues : public Learner {
 public:
  // The table stacks `layers` arrays of shape (states, actions).
  ActionValues(Setup setup, Exploration exploration, int layers = 1)
      : Learner(std::move(setup)), exploration_(std::move(exploration)), layers_(layers) {}

  void apply_mask(int64_t state, const uint8_t* mask) final;
  bool forbids(int64_t state, int64_t action) const final {
    return row(state).values[action] == kForbidden;
  }
  int64_t choose_greedily(int64_t state, const uint8_t* mask) const final;
  int64_t choose(int64_t state) override { return choose_from(row(state)); }

 protected:
  struct Row {
    const double* values;
    const int64_t* visits;
  };

  // Whether actions are epsilon-greedy on the values themselves.
  bool epsilon_greedy() const {
    return !softmax_ && !exploration_.optimistic_visits && !formulas_.exploration;
  }

  // A `kWidth` other than 0 promises that many actions and `epsilon_greedy()`, which halves the
  // instructions in a step.
  template <int kWidth>
  int64_t width() const {
    return kWidth ? kWidth : actions;
  }

  template <int kWidth = 0>
  Row row(int64_t state) const {
    return {table + state * width<kWidth>(), visits + state * width<kWidth>()};
  }

  // A score for each action, valid until the next call.
  template <int kWidth = 0>
  const double* scores(Row row) {
    const bool changed = !kWidth && (exploration_.optimistic_visits || formulas_.exploration);
    return changed ? exploration_scores(row) : row.values;
  }

  template <int kWidth = 0>
  double best_score(int64_t state) {
    return best_value(scores<kWidth>(row<kWidth>(state)), width<kWidth>());
  }

  double expected_score(Row row);

  template <int kWidth = 0>
  int64_t choose_from(Row row) {
    const double epsilon = __builtin_expect(constant_epsilon_ >= 0, 1)
                               ? constant_epsilon_
                               : now(exploration_.epsilon, row);
    if (__builtin_expect(random.uniform() < epsilon, 0)) {
      const int64_t action = random.below(width<kWidth>());
      return row.values[action] > kForbidden ? action : any_at_least(row.values, kLowest);
    }
    if (!kWidth && softmax_) return draw_from_softmax(row);
    return any_best(scores<kWidth>(row), width<kWidth>());
  }

 private:
  static constexpr double kLowest = std::numeric_limits<double>::lowest();  // Of allowed actions.

  int64_t any_best(const double* scores, int64_t size) {
    const Two best = best_twice(scores, size);
    if (size >= 2 && size <= kMostBits) {
      const uint64_t bits = bits_of_best(scores, size, best);
      if (__builtin_expect(bits && !(bits & (bits - 1)), 1)) return unsigned(__builtin_ctzll(bits));
    }
    return any_at_least(scores, best[0]);
  }

  int64_t any_at_least(const double* scores, double least);
  int64_t draw_from_softmax(Row row);
  double weigh(const double* scores, double temperature);
  const double* exploration_scores(Row row);
  double now(const Schedule& schedule, Row row) const;

  const Exploration exploration_;
  const int layers_;
  // Negative if it changes.
  const double constant_epsilon_ =
      exploration_.epsilon.constant() ? exploration_.epsilon.at(0) : -1;
  const bool softmax_ = !exploration_.temperature.constant() || exploration_.temperature.at(0) > 0;
  std::vector<double> scores_ = std::vector<double>(actions), weights_ = scores_;
};

}  // namespace fastrl::tabular
