#include "tabular/counts.h"

#include <utility>

namespace fastrl::tabular {

bool Counts::add(int64_t pair, const Step& step) {
  Outcome& outcome = find(pair, step.terminated ? ~step.next_state : step.next_state);
  const double count = ++outcome.count;
  outcome.reward += step.reward / count - outcome.reward / count;  // In this order, no overflow.
  return count == 1;
}

Counts::Outcome& Counts::find(int64_t pair, int64_t destination) {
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

void Counts::save(Fields& fields) const {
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

void Counts::load(const Fields& fields) {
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

}  // namespace fastrl::tabular
