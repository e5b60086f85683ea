// The chain of a policy that changes from one iteration to the next.
#pragma once

#include <vector>

#include "base/threads.h"
#include "planning/model.h"

namespace fastrl {

// Gathering every state's row from a large model costs as much as a backup, so where it can this
// rewrites only the rows that have switched. No one may keep a copy of the chain across a switch.
class FollowedPolicy {
 public:
  explicit FollowedPolicy(const Model& model) : model_(model) {}

  // Takes up a choice for each state, and returns how many have changed.
  int64_t follow(const int32_t* choices) {
    if (choices_.empty()) {
      choices_.assign(choices, choices + model_.states());
      chain_ = model_.pairs->count() == model_.states() ? model_ : model_.follow(choices);
      return model_.states();
    }
    std::vector<int32_t> switched;
    for (int32_t state = 0; state < model_.states(); ++state) {
      if (choices_[state] != choices[state])
        switched.push_back(state), choices_[state] = choices[state];
    }
    if (!switched.empty() && !rewrite(switched)) chain_ = model_.follow(choices);
    return switched.size();
  }

  const Model& chain() const { return chain_; }
  const std::vector<int32_t>& choices() const { return choices_; }  // Empty at first.

 private:
  // Returns false, with nothing changed, unless each new row fits in the place of the old.
  bool rewrite(const std::vector<int32_t>& states) {
    const auto* source = dynamic_cast<const SparseRows*>(model_.rows.get());
    if (!source || chain_.rows == model_.rows) return false;
    // Model::follow made these for this object alone.
    auto& rows = const_cast<SparseRows&>(static_cast<const SparseRows&>(*chain_.rows));
    auto& rewards = const_cast<Array<double>&>(*chain_.rewards);
    std::vector<int64_t> wanted;
    for (const int32_t state : states) {
      wanted.push_back(model_.pairs->row(pair_of(state)));
      if (source->length(wanted.back()) > rows.length(state)) return false;
    }
    parallel_for(states.size(), grain_for(4 * rows.mean_length()), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        source->prefetch(wanted[std::min(i + kRowsAhead, end - 1)]);
        rows.copy_row(states[i], *source, wanted[i]);
        rewards[states[i]] = (*model_.rewards)[pair_of(states[i])];
      }
    });
    return true;
  }

  int64_t pair_of(int32_t state) const { return model_.pairs->begin(state) + choices_[state]; }

  const Model& model_;
  std::vector<int32_t> choices_;
  Model chain_;
};

}  // namespace fastrl
