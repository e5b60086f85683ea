#include "planning/sampler.h"

#include <cmath>

#include "base/errors.h"
#include "base/interrupt.h"

namespace fastrl {

Sampler::Sampler(const Model& model, const OutcomeTable& outcomes, const double* start)
    : pairs_(model.pairs), actions_(pairs_->actions), all_allowed_(!pairs_->first.size()) {
  std::fill(cells_.begin(), cells_.end(), Cell{0, 0, kUnset});
  add_listed(model, outcomes);
  add_rows(model);

  std::vector<Outcome> starts;
  for (int32_t state = 0; state < states(); ++state) {
    if (start[state] > 0) starts.push_back({start[state], 0, state});
  }
  start_ = add(starts, false);

  if (all_allowed_ || states() * actions_ > 16 * pairs_->count() + (1 << 20)) return;
  pair_of_ = Array<int32_t>(states() * actions_);
  std::fill(pair_of_.begin(), pair_of_.end(), -1);
  for (int64_t state = 0; state < states(); ++state) {
    for (int64_t pair = pairs_->begin(state); pair < pairs_->end(state); ++pair) {
      pair_of_[state * actions_ + pairs_->action[pair]] = pair;
    }
  }
}

void Sampler::add_listed(const Model& model, const OutcomeTable& table) {
  std::vector<Outcome> outcomes;
  for (int64_t i = 0; i < table.count; ++i) {
    const int64_t pair = table.pairs[i], begin = table.first[i], end = table.first[i + 1];
    outcomes.clear();
    for (int64_t k = begin; k < end; ++k) {
      const int32_t next = table.next[k];
      const bool ends = table.terminated && table.terminated[k];
      if (next < 0 || (next >= states() && (ends || next != kRestart))) {
        fail<IndexError>("outcomes: no state ", next);
      }
      if (!(table.probability[k] > 0)) continue;
      outcomes.push_back({table.probability[k],
                          table.reward ? table.reward[k] : (*model.rewards)[pair],
                          ends ? ~next : next});
    }
    cells_[pair] = add(outcomes, table.reward);
  }
}

void Sampler::add_rows(const Model& model) {
  const std::shared_ptr<const SparseRows> rows = model.rows->sparse();
  std::vector<Cell> shared(pairs_->share_rows() ? rows->count : 0, Cell{0, 0, kUnset});
  std::vector<Outcome> outcomes;
  for (int64_t pair = 0; pair < cells_.size(); ++pair) {
    if (cells_[pair].slots != kUnset) continue;
    const int64_t row = pairs_->row(pair);
    Cell& cell = shared.empty() ? cells_[pair] : shared[row];
    if (cell.slots == kUnset) {
      outcomes.clear();
      rows->for_each_entry(row, [&](int32_t next, double p) { outcomes.push_back({p, 0, next}); });
      cell = add(outcomes, false);
    }
    cells_[pair] = {(*model.rewards)[pair], cell.place, cell.slots};
    if (pair % 1024 == 0) check_interrupt();
  }
}

// Each slot takes one outcome that is lighter than the mean, and fills up from a heavier one.
Sampler::Cell Sampler::add(std::vector<Outcome>& outcomes, bool own_rewards) {
  if (outcomes.empty()) fail<ValueError>("there is no outcome to draw");
  const Outcome front = outcomes.front();
  const auto same = [&](const Outcome& other) {
    return other.landing == front.landing && other.reward == front.reward;
  };
  if (front.landing != kRestart && std::all_of(outcomes.begin(), outcomes.end(), same)) {
    return {front.reward, front.landing, 0};
  }
  if (slots_.size() + outcomes.size() > INT32_MAX) {
    fail<ValueError>("a model with 2**31 outcomes or more cannot be sampled");
  }

  double total = 0;
  for (const Outcome& outcome : outcomes) total += outcome.weight;
  for (Outcome& outcome : outcomes) outcome.weight *= outcomes.size() / total;
  auto heavy = std::partition(outcomes.begin(), outcomes.end(),
                              [](const Outcome& outcome) { return outcome.weight < 1; });
  const Cell cell{front.reward, int32_t(slots_.size()), int32_t(outcomes.size())};
  for (auto light = outcomes.begin(); light != outcomes.end(); ++light) {
    // A heavy outcome that has given enough away joins the light ones, which it follows.
    const bool fills = light < heavy && heavy != outcomes.end();
    const Outcome& alias = fills ? *heavy : *light;
    const uint64_t threshold = fills ? std::ldexp(std::max(light->weight, 0.0), 64) : 0;
    slots_.push_back({threshold, {light->landing, alias.landing}});
    if (own_rewards) slot_rewards_.insert(slot_rewards_.end(), {light->reward, alias.reward});
    if (fills && (heavy->weight -= 1 - light->weight) < 1) ++heavy;
  }
  return cell;
}

int64_t Sampler::search(int64_t state, int64_t action) const {
  const int32_t* actions = pairs_->action.data();
  const int32_t* end = actions + pairs_->end(state);
  const int32_t* found = std::lower_bound(actions + pairs_->begin(state), end, action);
  return found != end && *found == action ? found - actions : -1;
}

void simulate(const Sampler& sampler, const double* weights, int64_t steps, int64_t start,
              int64_t time_limit, Random random, const Trajectory& out) {
  const Pairs& pairs = sampler.pairs();

  // Each state's possible pairs, with the running sum of their weights.
  std::vector<int64_t> first{0}, possible;
  std::vector<double> running;
  for (int64_t state = 0; state < pairs.states; ++state) {
    double sum = 0;
    for (int64_t pair = pairs.begin(state); pair < pairs.end(state); ++pair) {
      if (!(weights[pair] > 0)) continue;
      possible.push_back(pair);
      running.push_back(sum += weights[pair]);
    }
    if (sum == 0) fail<ValueError>("policy: state ", state, " has no action");
    first.push_back(possible.size());
  }

  int64_t state = 0, age = 0;
  for (int64_t t = 0; t < steps; ++t) {
    if (t % 16384 == 0) check_interrupt();
    if (age == 0) state = start < 0 ? sampler.draw_start(random) : start;
    const double *chosen = &running[first[state]], *last = &running[first[state + 1] - 1];
    if (chosen != last) chosen = std::upper_bound(chosen, last, random.uniform() * *last);
    const int64_t pair = possible[chosen - running.data()];
    const Sampler::Step step = sampler.step(pair, random);
    const bool truncated = ++age == time_limit;
    out.state[t] = state;
    out.action[t] = pairs.action_of(state, pair - pairs.begin(state));
    out.reward[t] = step.reward;
    out.next_state[t] = state = step.next_state;
    out.terminated[t] = step.terminated;
    out.truncated[t] = truncated;
    if (step.terminated || truncated) age = 0;
  }
}

}  // namespace fastrl
