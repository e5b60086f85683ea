#include "tabular/counted_problem.h"

#include <numeric>

#include "planning/build.h"
#include "planning/discounted/iteration.h"

namespace fastrl::tabular {

CountedProblem::CountedProblem(const Counts& counts) : counts_(counts), number_(counts.states()) {
  for (int64_t i = 0; i < counts.size(); ++i) {
    if (counts[i].terminated() || counts[i].same_destination != Counts::kNone) continue;
    number_[counts[i].destination] = states_.size();
    states_.push_back(counts[i].destination);
  }
}

void CountedProblem::add_action(int64_t pair, double constant, double weight) {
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
void CountedProblem::end_state() {
  if (best_constant_ > kForbidden) {
    add_outcome(kTerminates, 1);
    end_row(best_constant_);
  }
  best_constant_ = kForbidden;
  first_pair_.push_back(rewards_.size());
}

void CountedProblem::add_outcome(int32_t next, double probability) {
  next_.push_back(next);
  probability_.push_back(probability);
}

void CountedProblem::end_row(double reward) {
  first_entry_.push_back(next_.size());
  rewards_.push_back(reward);
}

void CountedProblem::solve(double discount, std::vector<double>& values) const {
  const int64_t states = states_.size(), rows = rewards_.size(), entries = next_.size();
  Pairs pairs{states, 1, Array<int64_t>(states + 1), Array<int32_t>(rows), {}};
  std::copy(first_pair_.begin(), first_pair_.end(), pairs.first.begin());
  for (int64_t state = 0; state < states; ++state) {
    std::iota(pairs.action.begin() + pairs.begin(state), pairs.action.begin() + pairs.end(state),
              0);
    pairs.actions = std::max(pairs.actions, pairs.end(state) - pairs.begin(state));
  }

  Array<int32_t> next(entries);
  Array<bool> terminated(entries);
  for (int64_t k = 0; k < entries; ++k) {
    terminated[k] = next_[k] == kTerminates;
    next[k] = std::max(next_[k], 0);
  }
  Source source;
  source.rows = rows;
  source.columns = states;
  source.entries = entries;
  source.first = first_entry_.data();
  source.next = next.data();
  source.probability = probability_.data();
  source.terminated = terminated.data();

  Criterion criterion;
  criterion.discount = discount;
  const Model model = build_model(std::move(pairs), source).with_rewards(rewards_.data(), {});
  Iteration iteration(model, criterion, values.data());
  iteration.automatic();
  iteration.result(values.data());
}

}  // namespace fastrl::tabular
