#include "deep/twin_critics/td3.h"

namespace fastrl::deep {
namespace {

constexpr double kCloningWeight = 1 / 2.5;  // One over Fujimoto and Gu's alpha.
constexpr double kUniformVariance = 1.0 / 3, kLeastVariance = 1e-6;

float perturbed(float output, float noise) {
  return std::clamp(std::tanh(output) + noise, -1.f, 1.f);
}

}  // namespace

void TD3::explore(const float* outputs, Random& draws, float* action) const {
  const float deviation = own_.exploration_noise.now(episodes_);
  draws.fill_normal(action, size_);
  for (int64_t j = 0; j < size_; ++j) action[j] = perturbed(outputs[j], deviation * action[j]);
}

void TD3::find_next_values(Rows rows) {
  const float deviation = own_.target_noise, clip = own_.target_noise_clip;
  run_actor(Which::kTarget, batch.next_obs, rows);
  for (int64_t r = rows.begin; r < rows.end; ++r) {
    float* action = &actions_[r * size_];
    draw_noise(r, /*at_next_obs=*/true, action);
    for (int64_t j = 0; j < size_; ++j) {
      const float noise = std::clamp(deviation * action[j], -clip, clip);
      action[j] = perturbed(actor.values.output(r)[j], noise);
    }
  }
  for (int i = 0; i < 2; ++i) run_critic(i, Which::kTarget, batch.next_obs, rows);
  for (int64_t r = rows.begin; r < rows.end; ++r) next_values_[r] = lower_value(r);
}

// The loss is the mean of -Q, by the first critic. With cloning, it is the mean of
// -Q / mean |Q| + cloning_weight * (action - taken action)^2.
void TD3::improve_actor(const nn::AdamStep& step) {
  if (!moves_targets(step.count)) return;
  each_block([&](Rows rows) {
    run_actor(Which::kOnline, batch.obs, rows);
    const float* outputs = actor.values.output(0);
    for (int64_t at = rows.begin * size_; at < rows.end * size_; ++at) {
      actions_[at] = std::tanh(outputs[at]);
    }
    run_critic(0, Which::kOnline, batch.obs, rows);
    for (int64_t r = rows.begin; r < rows.end; ++r) *critics[0].slopes.output(r) = -1.f / rows_;
    backward_to_action(0, rows);
  });

  double mean_size = 0;
  for (int64_t r = 0; r < rows_; ++r) mean_size += std::abs(value(0, r)) / double(rows_);
  const double cloning = cloning_weight();
  const float value_weight = cloning && mean_size ? 1 / mean_size : 1;
  const float pull = 2 * cloning / (rows_ * size_);

  each_block([&](Rows rows) {
    for (int64_t r = rows.begin; r < rows.end; ++r) {
      for (int64_t j = 0, at = r * size_; j < size_; ++j, ++at) {
        const float action = actions_[at], gap = action - taken_action(r, j);
        const float slope = value_weight * action_slopes_[0][at] + pull * gap;
        actor.slopes.output(r)[j] = slope * (1 - action * action);
      }
    }
    actor.network.backward(actor.values, actor.slopes, rows.begin, rows.end);
  });
  step_actor({step.learning_rate, step.epsilon, step.count / own_.policy_delay});
}

// Only its own steps correct a critic away from the log's actions, so the pull fades with the log's
// share of the buffer. The published weight suits actions that fill their bounds, and narrower ones
// need a firmer pull.
double TD3::cloning_weight() const {
  if (own_.cloning_weight || episodes_.steps >= stored_) return own_.cloning_weight.value_or(0);
  const double logged_share = 1 - double(episodes_.steps) / stored_;
  nn::Moments taken(size_);
  for (int64_t r = 0; r < rows_; ++r) taken.add(&batch.amounts[r * size_]);
  double variance = 0;
  for (int64_t j = 0; j < size_; ++j) {
    if (const double unit = twin.amounts[j][1]) variance += std::pow(taken.deviation(j) / unit, 2);
  }
  return logged_share * kCloningWeight * kUniformVariance /
         std::max(variance / size_, kLeastVariance);
}

}  // namespace fastrl::deep
