#include "deep/twin_critics/sac.h"

#include <numeric>

namespace fastrl::deep {

SAC::SAC(off_policy::Units& units, const Collector& collector, off_policy::LearnerOptions shared,
         TwinOptions twin, SACOptions own)
    : TwinCritics(units, collector, std::move(shared), std::move(twin), /*has_target_actor=*/false),
      own_(own) {
  totals.push_back(0);  // The sum of the batches' mean entropies.
}

void SAC::explore(const float* outputs, Random& draws, float* action) const {
  draws.fill_normal(action, size_);
  for (int64_t j = 0; j < size_; ++j) {
    action[j] = std::tanh(outputs[j] + std::exp(policy_.clamped(outputs[size_ + j])) * action[j]);
  }
}

// Draws `actions_` from the policy, with their `offsets_` and `log_probabilities_`.
void SAC::sample(bool at_next_obs, Rows rows) {
  run_actor(Which::kOnline, at_next_obs ? batch.next_obs : batch.obs, rows);
  for (int64_t r = rows.begin; r < rows.end; ++r) {
    float* offsets = &offsets_[r * size_];
    draw_noise(r, at_next_obs, offsets);
    log_probabilities_[r] = policy_.sample(actor.values.output(r), offsets, &actions_[r * size_]);
  }
}

void SAC::find_next_values(Rows rows) {
  const float alpha = temperature();
  sample(/*at_next_obs=*/true, rows);
  for (int i = 0; i < 2; ++i) run_critic(i, Which::kTarget, batch.next_obs, rows);
  for (int64_t r = rows.begin; r < rows.end; ++r) {
    next_values_[r] = lower_value(r) - alpha * log_probabilities_[r];
  }
}

void SAC::improve_actor(const nn::AdamStep& step) {
  each_block([&](Rows rows) { find_actor_slopes(rows); });
  step_actor(step);

  const double entropy =
      -std::accumulate(log_probabilities_.begin(), log_probabilities_.end(), 0.0) / rows_;
  totals.back() += entropy;
  if (own_.temperature) return;
  const double slope = entropy - own_.target_entropy;
  double* state = learned_temperature.data();
  nn::adam_step(step, &slope, 1, state, state + 1, state + 2);
}

// The loss is the mean of temperature * log probability - the lower value, at a fresh action.
void SAC::find_actor_slopes(Rows rows) {
  const float share = 1.f / rows_, alpha = temperature() * share;
  sample(/*at_next_obs=*/false, rows);
  for (int i = 0; i < 2; ++i) run_critic(i, Which::kOnline, batch.obs, rows);
  for (int64_t r = rows.begin; r < rows.end; ++r) {
    const int lower = value(1, r) < value(0, r);
    *critics[lower].slopes.output(r) = -share, *critics[!lower].slopes.output(r) = 0;
  }
  for (int i = 0; i < 2; ++i) backward_to_action(i, rows);

  for (int64_t r = rows.begin; r < rows.end; ++r) {
    const int64_t at = r * size_;
    for (int64_t j = at; j < at + size_; ++j) action_slopes_[0][j] += action_slopes_[1][j];
    policy_.gradient(actor.values.output(r), &offsets_[at], &actions_[at], &action_slopes_[0][at],
                     alpha, actor.slopes.output(r));
  }
  actor.network.backward(actor.values, actor.slopes, rows.begin, rows.end);
}

// A learned temperature would grow with values that run away, so only its start counts.
double SAC::most_bonus() const {
  const double most_entropy = std::max<double>(size_, -own_.target_entropy);
  return most_entropy * (own_.temperature ? temperature() : kFirstTemperature);
}

}  // namespace fastrl::deep
