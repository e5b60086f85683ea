#include "planning/model.h"

#include <cmath>
#include <limits>
#include <vector>

#include "base/errors.h"
#include "base/interrupt.h"
#include "base/threads.h"
#include "planning/choices.h"

namespace fastrl {

std::string Pairs::name(int64_t pair) const {
  int64_t state = 0;
  while (end(state) <= pair) ++state;
  return concat("state ", state, ", action ", action_of(state, pair - begin(state)));
}

int64_t Pairs::most_per_state() const {
  int64_t most = first.size() ? 0 : actions;
  for (int64_t i = 1; i < first.size(); ++i) most = std::max(most, first[i] - first[i - 1]);
  return most;
}

void Pairs::check() const {
  constexpr int64_t kMost = std::numeric_limits<int32_t>::max();
  if (states < 1 || actions < 1 || states > kMost || actions > kMost) {
    fail<ValueError>("an MDP has from 1 to ", kMost, " states and actions, not ", states, " and ",
                     actions);
  }
  if (!first.size() && !action.size()) return;
  if (first.size() != states + 1 || first[0] != 0 || first[states] != action.size()) {
    fail<ValueError>("the state-action pairs do not match the states");
  }
  for (int64_t state = 0; state < states; ++state) {
    if (end(state) > begin(state)) continue;
    fail<ValueError>("state ", state,
                     " has no allowed action; give it one, or list it in terminal=");
  }
  for (const int32_t one : action) {
    if (one < 0 || one >= actions) fail<IndexError>("there is no action ", one);
  }
}

double Model::rounding(double input, double output) const {
  // The best action's reward is at most input + output. Any other's errs in proportion to how far
  // it falls behind, so a huge penalty does not loosen the bound.
  const Traits traits = rows->traits();
  const RewardError error = stored() ? reward_error : traits.reward_error;
  const double underflow = input + output > 0 ? std::numeric_limits<double>::min() : 0;
  const double arithmetic = kRoundoff * ((traits.roundings + 1) * (input + underflow) + output);
  return 1.01 * (arithmetic + error.relative * (input + output) + error.absolute);
}

Model Model::with_rewards(const double* pair_rewards, RewardError error) const {
  Array<double> copy(pairs->count());
  parallel_for(copy.size(), 1 << 15, [&](int64_t begin, int64_t end) {
    for (int64_t pair = begin; pair < end; ++pair) {
      if (std::isfinite(copy[pair] = pair_rewards[pair])) continue;
      fail<ValueError>("rewards: ", pairs->name(pair), " is ", copy[pair],
                       "; a reward is finite, or -inf for a forbidden action");
    }
  });
  return {pairs, rows, std::make_shared<Array<double>>(std::move(copy)), error};
}

Model Model::follow(const int32_t* choices) const {
  if (const ChoiceRows* of_choices = choice_rows(*this)) return of_choices->follow(choices);
  auto chain = std::make_shared<Pairs>(Pairs{states(), 1, {}, {}, {}});
  Array<int64_t> chosen_rows(states());
  auto chosen_rewards = stored() ? std::make_shared<Array<double>>(states()) : nullptr;
  parallel_for(states(), 1 << 13, [&](int64_t begin, int64_t end) {
    for (int64_t state = begin; state < end; ++state) {
      const int64_t pair = pairs->begin(state) + choices[state];
      chosen_rows[state] = pairs->row(pair);
      if (chosen_rewards) (*chosen_rewards)[state] = (*rewards)[pair];
    }
  });
  if (rows->count >= states()) {
    return {chain, rows->select({0, states(), chosen_rows.data()}), chosen_rewards, reward_error};
  }
  chain->row_of = Array<int32_t>(states());
  std::copy(chosen_rows.begin(), chosen_rows.end(), chain->row_of.begin());
  return {chain, rows, chosen_rewards, reward_error};
}

Model Model::mix(const double* probabilities) const {
  const std::shared_ptr<const SparseRows> source = rows->sparse();

  // Calls take(state, its successors, a dense row) for each state. Each block has a dense row to
  // itself, so there are few blocks.
  const auto for_each_mixed_row = [&](const auto& take) {
    parallel_for(states(), grain_for(work() / states()) + states() / 32,
                 [&](int64_t from, int64_t to) {
                   std::vector<double> dense(states());
                   std::vector<int32_t> successors;
                   for (int64_t state = from; state < to; ++state, successors.clear()) {
                     if (state % 256 == 0) check_interrupt();
                     for (int64_t pair = pairs->begin(state); pair < pairs->end(state); ++pair) {
                       if (probabilities[pair] == 0) continue;
                       source->for_each_entry(pairs->row(pair), [&](int32_t next, double p) {
                         const double term = probabilities[pair] * p;
                         if (dense[next] == 0 && term > 0) successors.push_back(next);
                         dense[next] += term;
                       });
                     }
                     take(state, successors, dense);
                     for (const int32_t next : successors) dense[next] = 0;
                   }
                 });
  };

  Array<int64_t> lengths(states() + 1);
  for_each_mixed_row(
      [&](int64_t state, auto& successors, auto&) { lengths[state] = successors.size(); });
  const int64_t longest = *std::max_element(lengths.begin(), lengths.end() - 1);
  const auto mixed = std::make_shared<SparseRows>(std::move(lengths), states());
  for_each_mixed_row([&](int64_t state, auto& successors, auto& dense) {
    std::sort(successors.begin(), successors.end());
    int64_t k = mixed->begin(state);
    for (const int32_t next : successors)
      mixed->next[k] = next, mixed->probability[k++] = dense[next];
    mixed->pad(state, k);
  });

  if (source->exit.size()) mixed->exit = Array<double>(states());
  for (int64_t state = 0; state < mixed->exit.size(); ++state) {
    mixed->exit[state] = 0;
    for (int64_t pair = pairs->begin(state); pair < pairs->end(state); ++pair) {
      mixed->exit[state] += probabilities[pair] * source->exit[pairs->row(pair)];
    }
  }
  // Dividing the probabilities by their sum and adding up the rows each round once per action.
  mixed->roundings = source->roundings + 2 * pairs->most_per_state() + 2 + summation_depth(longest);
  return {std::make_shared<Pairs>(Pairs{states(), 1, {}, {}, {}}), mixed, nullptr, {}};
}

int64_t Model::bytes() const {
  return rows->bytes() + 8 * (pairs->first.size() + (stored() ? rewards->size() : 0)) +
         4 * (pairs->action.size() + pairs->row_of.size());
}

}  // namespace fastrl
