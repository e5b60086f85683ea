// What the active learners share: a table of action values, masks, and exploration.
#pragma once

#include <vector>

#include "tabular/learner.h"
#include "tabular/rows.h"

namespace fastrl::tabular {

// Values become scores by the exploration function, if there is one. With chance `epsilon` any
// allowed action is taken, and otherwise a softmax of the scores, which at temperature 0 is one of
// the best.
struct Exploration {
  Schedule epsilon;
  Schedule temperature;
  double hope = 0;  // The score of an action that has had fewer than `hopeful_visits`.
  int64_t hopeful_visits = 0;
};

class ActionValues : public Learner {
 public:
  // The table stacks `layers` arrays of shape (states, actions).
  ActionValues(Setup setup, Exploration exploration, int layers = 1);

  void restrict(int64_t state, const uint8_t* mask) final;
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
  bool plain() const { return !softmax_ && !exploration_.hopeful_visits && !formulas_.exploration; }

  // A `kWidth` other than 0 promises so many actions and a plain learner, which halves the
  // instructions in a step.
  template <int kWidth>
  int64_t width() const {
    return kWidth ? kWidth : actions;
  }

  template <int kWidth = 0>
  Row row(int64_t state) const {
    return {table + state * width<kWidth>(), visits + state * width<kWidth>()};
  }

  // Valid until the next call.
  template <int kWidth = 0>
  const double* scores(Row row) {
    const bool changed = !kWidth && (exploration_.hopeful_visits || formulas_.exploration);
    return changed ? hopeful(row) : row.values;
  }

  template <int kWidth = 0>
  double best_score(int64_t state) {
    return best_value(scores<kWidth>(row<kWidth>(state)), width<kWidth>());
  }

  double expected_score(Row row);

  template <int kWidth = 0>
  int64_t choose_from(Row row) {
    const double chance = __builtin_expect(steady_epsilon_ >= 0, 1)
                              ? steady_epsilon_
                              : now(exploration_.epsilon, row);
    if (__builtin_expect(random.uniform() < chance, 0)) {
      const int64_t action = random.below(width<kWidth>());
      return row.values[action] > kForbidden ? action : any_allowed(row.values);
    }
    if (!kWidth && softmax_) return draw_softly(row);
    return any_best(scores<kWidth>(row), width<kWidth>());
  }

 private:
  int64_t any_best(const double* scores, int64_t size) {
    const Two best = best_twice(scores, size);
    if (size >= 2 && size <= kMostBits) {
      const uint64_t bits = bits_of_best(scores, size, best);
      if (__builtin_expect(bits && !(bits & (bits - 1)), 1)) return unsigned(__builtin_ctzll(bits));
    }
    return any_from(scores, best[0]);
  }

  int64_t any_allowed(const double* values);
  int64_t any_from(const double* scores, double least);
  int64_t draw_softly(Row row);
  double weigh(const double* scores, double temperature);
  const double* hopeful(Row row);
  double now(const Schedule& schedule, Row row) const;

  const Exploration exploration_;
  const int layers_;
  const double steady_epsilon_;  // Negative if it changes.
  const bool softmax_;
  std::vector<double> scores_, weights_;
};

}  // namespace fastrl::tabular
