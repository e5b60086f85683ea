// A model learned by counting. It takes 8 bytes for each pair, and more for each outcome seen.
#pragma once

#include <utility>
#include <vector>

#include "tabular/learner.h"

namespace fastrl::tabular {

class Counts {
 public:
  static constexpr int64_t kNone = -1;

  struct Outcome {
    int64_t pair;         // state * actions + action
    int64_t destination;  // The next state, or its complement if the step terminated.
    int64_t count;
    double reward;             // The mean.
    int64_t same_pair;         // The next outcome of this pair, in the order first seen.
    int64_t same_destination;  // Another outcome that goes on to this state.

    bool terminated() const { return destination < 0; }
  };

  Counts(int64_t states, int64_t pairs) : of_pair_(pairs, kNone), into_state_(states, kNone) {}

  void make_room(int64_t steps) {
    reserve_more(outcomes_, steps);
    reserve_more(tried_, steps);
  }

  // Returns whether the outcome is new. Call `make_room` first: a failure to allocate here would
  // leave a dangling link.
  bool add(int64_t pair, const Step& step) {
    Outcome& outcome = find(pair, step.terminated ? ~step.next_state : step.next_state);
    const double count = ++outcome.count;
    outcome.reward += step.reward / count - outcome.reward / count;  // In this order, no overflow.
    return count == 1;
  }

  const Outcome& operator[](int64_t i) const { return outcomes_[i]; }
  int64_t size() const { return outcomes_.size(); }
  int64_t states() const { return into_state_.size(); }
  int64_t first_of(int64_t pair) const { return of_pair_[pair]; }
  int64_t first_into(int64_t state) const { return into_state_[state]; }
  const std::vector<int64_t>& tried() const { return tried_; }

  template <class Visit>
  void for_each_outcome(int64_t pair, const Visit& visit) const {
    for (int64_t i = of_pair_[pair]; i != kNone; i = outcomes_[i].same_pair) visit(outcomes_[i]);
  }

  void save(Fields& fields) const {
    auto &pairs = fields.integers["outcome_pairs"], &next = fields.integers["outcome_next_states"];
    auto &ends = fields.integers["outcome_terminated"], &counts = fields.integers["outcome_counts"];
    auto& rewards = fields.floats["outcome_rewards"];
    for (const Outcome& outcome : outcomes_) {
      pairs.push_back(outcome.pair);
      next.push_back(outcome.terminated() ? ~outcome.destination : outcome.destination);
      ends.push_back(outcome.terminated());
      counts.push_back(outcome.count);
      rewards.push_back(outcome.reward);
    }
  }

  void load(const Fields& fields) {
    const auto& pairs = fields.within("outcome_pairs", 0, of_pair_.size());
    const int64_t size = pairs.size();
    const auto& next = fields.within("outcome_next_states", 0, into_state_.size(), size);
    const auto& ends = fields.within("outcome_terminated", 0, 2, size);
    const auto& counts = fields.within("outcome_counts", 1, int64_t{1} << 53, size);
    const auto& rewards = fields.finite("outcome_rewards", size);
    for (int64_t i = 0; i < size; ++i) {
      Outcome& outcome = find(pairs[i], ends[i] ? ~next[i] : next[i]);
      outcome.count = counts[i];
      outcome.reward = rewards[i];
    }
  }

 private:
  Outcome& find(int64_t pair, int64_t destination) {
    int64_t* link = &of_pair_[pair];
    if (*link == kNone) tried_.push_back(pair);
    for (; *link != kNone; link = &outcomes_[*link].same_pair) {
      if (outcomes_[*link].destination == destination) return outcomes_[*link];
    }
    const int64_t added = *link = outcomes_.size();
    const int64_t same_destination =
        destination < 0 ? kNone : std::exchange(into_state_[destination], added);
    return outcomes_.emplace_back(Outcome{pair, destination, 0, 0, kNone, same_destination});
  }

  std::vector<Outcome> outcomes_;
  std::vector<int64_t> of_pair_, into_state_, tried_;
};

}  // namespace fastrl::tabular
