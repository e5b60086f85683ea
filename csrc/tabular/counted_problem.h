// The optimal values of a counted model, from the planner.
#pragma once

#include <numeric>
#include <vector>

#include "planning/build.h"
#include "planning/discounted/iteration.h"
#include "tabular/counts.h"

namespace fastrl::tabular {

// Collects states and their actions, and solves them at a cost that ignores every other state.
class CountedProblem {
 public:
  explicit CountedProblem(const Counts& counts) : counts_(counts), number_(counts.states()) {
    for (int64_t i = 0; i < counts.size(); ++i) {
      if (counts[i].terminated() || counts[i].same_destination != Counts::kNone) continue;
      number_[counts[i].destination] = states_.size();
      states_.push_back(counts[i].destination);
    }
  }

  // The states that an outcome goes on to. Give each one's actions in turn, then call `end_state`.
  const std::vector<int64_t>& states() const { return states_; }

  // An action that is worth `constant`, plus `weight` (from 0 to 1) times the backup of `pair`.
  void add_action(int64_t pair, double constant, double weight) {
    if (weight == 0) {
      best_constant_ = std::max(best_constant_, constant);
      return;
    }
    double steps = 0, reward = 0;
    counts_.for_each_outcome(pair, [&](const Counts::Outcome& outcome) { steps += outcome.count; });
    counts_.for_each_outcome(pair, [&](const Counts::Outcome& outcome) {
      const double probability = weight * (outcome.count / steps);
      add_outcome(outcome.terminated() ? kTerminates : number_[outcome.destination], probability);
      reward += probability * outcome.reward;
    });
    if (weight < 1) add_outcome(kTerminates, 1 - weight);
    end_row(constant + reward);
  }

  // Of the actions that are worth a constant, only the best needs a row.
  void end_state() {
    if (best_constant_ > kForbidden) {
      add_outcome(kTerminates, 1);
      end_row(best_constant_);
    }
    best_constant_ = kForbidden;
    first_pair_.push_back(rewards_.size());
  }

  // Replaces a guess at the value of each of `states()` by the solution. The discount is below 1.
  void solve(double discount, std::vector<double>& values) const {
    const int64_t states = states_.size(), rows = rewards_.size();
    Pairs pairs{states, 1, Array<int64_t>(states + 1), Array<int32_t>(rows), {}};
    std::copy(first_pair_.begin(), first_pair_.end(), pairs.first.begin());
    for (int64_t state = 0; state < states; ++state) {
      std::iota(pairs.action.begin() + pairs.begin(state), pairs.action.begin() + pairs.end(state),
                0);
      pairs.actions = std::max(pairs.actions, pairs.end(state) - pairs.begin(state));
    }

    Source source;
    source.rows = rows;
    source.columns = states;
    source.entries = next_.size();
    source.first = first_entry_.data();
    source.next = next_.data();
    source.probability = probability_.data();
    source.terminated = reinterpret_cast<const bool*>(terminated_.data());

    Criterion criterion;
    criterion.discount = discount;
    const Model model = build_model(std::move(pairs), source).with_rewards(rewards_.data(), {});
    Iteration iteration(model, criterion, values.data());
    iteration.automatic();
    iteration.result(values.data());
  }

 private:
  void add_outcome(int32_t next, double probability) {
    next_.push_back(std::max(next, 0));
    terminated_.push_back(next == kTerminates);
    probability_.push_back(probability);
  }

  void end_row(double reward) {
    first_entry_.push_back(next_.size());
    rewards_.push_back(reward);
  }

  static constexpr int32_t kTerminates = -1;

  const Counts& counts_;
  std::vector<int64_t> states_;
  Array<int32_t> number_;  // Each state's place in `states_`, and unwritten if it has none.
  double best_constant_ = kForbidden;

  std::vector<int64_t> first_pair_{0}, first_entry_{0};
  std::vector<int32_t> next_;
  std::vector<uint8_t> terminated_;
  std::vector<double> probability_, rewards_;
};

}  // namespace fastrl::tabular
