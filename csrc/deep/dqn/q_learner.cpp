#include "deep/dqn/q_learner.h"

#include <optional>

#include "deep/diverged.h"
#include "deep/dqn/td_loss.h"

namespace fastrl::deep::dqn {
namespace {

using Pass = QNetwork::Pass;

constexpr int64_t kNoAction = -1;

// Ties go to the first. A NaN wins, so that it reaches the loss.
int64_t best_allowed(const float* values, const uint8_t* mask, int64_t actions) {
  int64_t best = kNoAction;
  float most = 0;
  for (int64_t action = 0; action < actions; ++action) {
    const float value = values[action];
    const bool better =
        (mask[action] != 0) & ((best == kNoAction) | (value > most) | std::isnan(value));
    best = better ? action : best;
    most = better ? value : most;
  }
  return best;
}

}  // namespace

void QLearner::act(const void* entries, Copies& copies) {
  const UninterruptedScope whole;
  const double epsilon = options_.epsilon.now(episodes_);
  const float* values = nullptr;  // One pass serves all the copies, unless they all explore.
  Random draws = random;          // If the network fails, nothing has been drawn.
  for (int64_t copy = 0, step = episodes_.steps; copy < copies.count; ++copy) {
    if (copies.ended(copy)) continue;
    const uint8_t* mask = &copies.mask[copy * actions_];
    if (step++ < options_.random_steps || draws.uniform() < epsilon) {
      copies.discrete_action[copy] = random_action(mask, draws);
    } else {
      if (!values) values = network_.values(Pass::kActing, entries, copies.count);
      copies.discrete_action[copy] = greedy_action(values + copy * actions_, mask);
    }
  }
  random = draws;
}

int64_t QLearner::choose(const float* values, const uint8_t* mask, bool greedy) {
  if (std::count(mask, mask + actions_, 0) == actions_) fail<ValueError>("mask: allows no action");
  const bool explore = !greedy && random.uniform() < options_.epsilon.now(episodes_);
  return explore ? random_action(mask, random) : greedy_action(values, mask);
}

int64_t QLearner::greedy_action(const float* values, const uint8_t* mask) const {
  for (int64_t action = 0; action < actions_; ++action) {
    if (mask[action] && !std::isfinite(values[action])) {
      fail<Diverged>("an action's value is ", values[action]);
    }
  }
  const int64_t best = best_allowed(values, mask, actions_);
  if (best == kNoAction) fail<BadOutput>("the mask allows no action");
  return best;
}

int64_t QLearner::random_action(const uint8_t* mask, Random& draws) const {
  const int64_t allowed = actions_ - std::count(mask, mask + actions_, 0);
  if (!allowed) fail<BadOutput>("the mask allows no action");
  for (int64_t action = 0, skipped = draws.below(allowed);; ++action) {
    if (mask[action] && skipped-- == 0) return action;
  }
}

void QLearner::note_step(int64_t step) {
  if (step % options_.target_every == 0) copy_to_target();
}

void QLearner::note_idle_update() {
  if (++target_age >= options_.target_every) copy_to_target();
}

void QLearner::copy_to_target() {
  if (target_is_behind) network_.copy_to_target();
  target_is_behind = false;
  target_age = 0;
}

void QLearner::update(fastrl_replay& buffer, int64_t step) {
  if (target_age >= options_.target_every) copy_to_target();  // The last try must have failed.
  std::optional<UninterruptedScope> whole;
  if (!network_.is_slow(rows_)) whole.emplace();

  draw_batch(buffer, step);
  find_targets();
  const auto td_loss = [&](const float* values, float* slopes) {
    const double result = find_errors(values, slopes);
    require_finite("the loss", float(result));
    set_priorities(buffer);  // If the step then fails, its next try sets the same again.
    return result;
  };
  try {
    loss = network_.step(batch.obs.data(), rows_, td_loss, learning_rate(step), updates + 1);
  } catch (const Diverged&) {
    batch.require_finite(units_.format);
    throw;
  }
  target_is_behind = true;
  count_update();
}

void QLearner::find_targets() {
  const void* next_obs = batch.next_obs.data();
  const float* values =
      network_.values(options_.double_q ? Pass::kRanking : Pass::kTarget, next_obs, rows_);
  for (int64_t r = 0; r < rows_; ++r) {
    next_actions_[r] =
        best_allowed(values + r * actions_, &batch.next_mask[r * actions_], actions_);
  }
  if (options_.double_q) values = network_.values(Pass::kTarget, next_obs, rows_);

  const double per_unit = 1 / units_.value();
  for (int64_t r = 0; r < rows_; ++r) {
    targets_[r] = rewards_[r] = batch.reward[r] * per_unit;
    if (batch.discount[r] == 0 || next_actions_[r] == kNoAction) continue;
    targets_[r] += batch.discount[r] * values[r * actions_ + next_actions_[r]];
  }
}

// Also writes the loss's gradient with respect to the values, and returns the loss.
double QLearner::find_errors(const float* values, float* slopes) {
  std::fill_n(slopes, rows_ * actions_, 0.0f);
  double total = 0;
  for (int64_t r = 0; r < rows_; ++r) {
    const int64_t action = batch.action[r];
    if (action < 0 || action >= actions_) {
      fail<IndexError>("buffer: holds the action ", action, ", out of range for ", actions_);
    }
    taken_values_[r] = values[r * actions_ + action];
    const double error = errors_[r] = taken_values_[r] - targets_[r];
    const TdLoss td(error, options_.huber);
    const double weight = double(batch.weights[r]) / rows_;
    total += weight * td.value;
    slopes[r * actions_ + action] = weight * td.slope;
  }
  return total;
}

}  // namespace fastrl::deep::dqn
