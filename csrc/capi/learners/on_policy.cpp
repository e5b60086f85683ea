// PPO, as fastrl/deep/_actor_critic.py and _ppo.py build it.

#include "capi/learners/learner.h"
#include "deep/on_policy/ppo.h"

namespace fastrl::capi {
namespace {

constexpr int64_t kRollout = 2048, kLeastTicks = 32;  // The default's steps in all, and for a copy.

// Gaussians with the variance of an orthogonal matrix's entries, and biases of zero.
void draw_weights(nn::Perceptron& network, double last_gain, Random& random) {
  const auto& sizes = network.architecture.sizes;
  std::vector<float> parameters(network.count_parameters());
  float* weights = parameters.data();
  for (size_t l = 1; l < sizes.size(); ++l) {
    const int64_t count = sizes[l - 1] * sizes[l];
    const double gain = l + 1 < sizes.size() ? std::sqrt(2) : last_gain;
    const float deviation = gain / std::sqrt(std::max(sizes[l - 1], sizes[l]));
    random.fill_normal(weights, count);
    std::for_each_n(weights, count, [=](float& weight) { weight *= deviation; });
    weights += count + sizes[l];
  }
  network.set_parameters(parameters.data());
}

class PPO final : public fastrl_learner {
 public:
  PPO(const fastrl_env& given, double discount, Options& options, int64_t count, int64_t ticks)
      : fastrl_learner(given, options, count, ticks),
        kernel_(own_options(options), collector, shared_options(discount, options)) {
    deep::Learned& learned = kernel_.learned;
    // A small last layer starts the policy near uniform, whatever it observes.
    draw_weights(learned.actor, /*last_gain=*/0.01, random);
    draw_weights(learned.critic, /*last_gain=*/1, random);
    std::transform(deviations_.begin(), deviations_.end(), learned.actor.free_parameters(),
                   [](double deviation) { return std::log(deviation); });
    learned.random = Random::from_seed(random.next());
    for (Random& stream : kernel_.randoms) stream = Random::from_seed(random.next());
  }

  void learn(Goal goal) override {
    kernel_.learn(goal, [] {});
  }
  int64_t updates() const override { return kernel_.learned.updates; }
  PolicyParts greedy_policy() const override {
    return policy_of(kernel_.learned.inputs, kernel_.learned.actor,
                     kernel_.options.actions.amounts);
  }

 private:
  static deep::PPOOptions own_options(Options& options) {
    return {options.rate("clip", 0.2, FLT_MAX), options.number("value_weight", 0.5, 0, FLT_MAX),
            options.limit("max_gradient_norm", 0.5), options.limit("target_kl", INFINITY)};
  }

  // Also sets `deviations_`, in the units of the result.
  Amounts amounts_of(Options& options) {
    const bool scaled = options.flag("scale_actions", true);
    Amounts amounts = output_map(scaled);
    deviations_ = options.list("initial_deviation");
    for (const double deviation : deviations_)
      in_range("initial_deviation", deviation, 1e-15, 1e15);
    if (deviations_.size() > 1 && deviations_.size() != amounts.size()) {
      fail<ValueError>("initial_deviation: must be given once, or for each real action");
    }
    deviations_.resize(amounts.size(), deviations_.empty() ? 1 : deviations_[0]);
    for (size_t i = 0; i < amounts.size(); ++i) {
      // An action that lacks a bound has no other unit, so it is measured in its deviation.
      auto& [centre, unit, low, high] = amounts[i];
      if (scaled && !has_bounds(low, high)) unit = std::exchange(deviations_[i], 1);
    }
    return amounts;
  }

  deep::ActorCriticOptions shared_options(double discount, Options& options) {
    const deep::ActionSpace actions{env->actions.counts, amounts_of(options)};
    const auto kind = options.flag("relu", false) ? nn::Activation::kRelu : nn::Activation::kTanh;
    const auto hidden = options.widths("hidden", {64, 64});
    nn::Architecture actor = architecture(input_width(), hidden, actions.outputs(), kind);
    actor.free = actions.amounts.size();
    return {actions,
            categories(),
            actor,
            architecture(input_width(), options.widths("critic_hidden", hidden), 1, kind),
            discount,
            options.number("trace_decay", 0.95, 0, 1),
            options.count("epochs", 10, 1),
            options.count("batch_size", 256, 1),
            options.rate("learning_rate", 3e-4, FLT_MAX),
            options.rate("entropy_bonus", 0, FLT_MAX),
            options.number("adam_epsilon", 1e-5, 1e-12, FLT_MAX),
            options.flag("scale_observations", true),
            options.flag("scale_rewards", true)};
  }

  std::vector<double> deviations_;  // Of the real actions, at first.
  deep::PPO kernel_;
};

}  // namespace

std::unique_ptr<fastrl_learner> make_ppo(const fastrl_env& env, double discount, Options& options) {
  const int64_t copies = options.count("num_envs", 8, 1);
  const int64_t usual_ticks = std::max((kRollout + copies - 1) / copies, kLeastTicks);
  const int64_t ticks = options.count("rollout_steps", usual_ticks, 1);
  return std::make_unique<PPO>(env, discount, options, copies, ticks);
}

}  // namespace fastrl::capi
