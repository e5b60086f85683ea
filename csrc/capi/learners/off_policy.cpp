// DQN and SAC, as fastrl/deep/_off_policy.py and its subclasses build them.

#include "capi/learners/learner.h"
#include "deep/dqn/q_learner.h"
#include "deep/dqn/q_perceptron.h"
#include "deep/off_policy/loop.h"
#include "deep/twin_critics/sac.h"

namespace fastrl::capi {
namespace {

using namespace deep::off_policy;

constexpr auto kRelu = nn::Activation::kRelu;

// As in PyTorch, a layer with n inputs starts uniform within 1 / sqrt(n).
void draw_weights(nn::Perceptron& network, Random& random) {
  const auto& sizes = network.architecture.sizes;
  std::vector<float> parameters;
  for (size_t l = 1; l < sizes.size(); ++l) {
    const double bound = 1 / std::sqrt(sizes[l - 1]);
    std::generate_n(std::back_inserter(parameters), (sizes[l - 1] + 1) * sizes[l],
                    [&] { return (2 * random.uniform() - 1) * bound; });
  }
  network.set_parameters(parameters.data());
}

// The defaults in which the algorithms differ.
struct Defaults {
  double learning_rate;
  int64_t capacity, learning_starts, train_every;
};

// All but the networks and their update.
class OffPolicy : public fastrl_learner {
 protected:
  OffPolicy(const fastrl_env& given, double discount, Options& options, Defaults usual)
      : fastrl_learner(given, options, options.count("num_envs", 1, 1), /*ticks=*/1),
        units_(make_units(options)),
        shared_{options.count("batch_size", 256, 1), options.flag("prioritized", false),
                options.rate("learning_rate", usual.learning_rate, FLT_MAX),
                options.rate("beta", 0.4, 1)},
        pace_{options.limit("reward_clip", INFINITY),
              options.count("learning_starts", usual.learning_starts, 0),
              options.count("train_every", usual.train_every, 1),
              options.count("gradient_steps", 1, 0)},
        adam_epsilon_(options.number("adam_epsilon", 1e-8, 1e-12, FLT_MAX)),
        buffer_(buffer_options(discount, options, usual), Random::from_seed(random.next())) {}

  void run(Learner& kernel, Goal goal) {
    loop_.learn(kernel, buffer_, goal, [] {});
  }

  Units units_;
  const LearnerOptions shared_;
  const LoopOptions pace_;
  const double adam_epsilon_;

 private:
  // Quantities stay in float64 until they are centred, as float32 might round them.
  Units make_units(Options& options) const {
    const bool centres =
        options.flag("scale_observations", true) && env->observations.counts.empty();
    const std::vector<double> offsets(copies.layout.observation_size);
    Units units({offsets, centres ? 8 : 4}, nn::Inputs(categories()));
    units.measures_observations = centres;
    units.measures_rewards = options.flag("scale_rewards", true);
    return units;
  }

  // The columns are those that Loop stores.
  ReplayOptions buffer_options(double discount, Options& options, Defaults usual) const {
    const Layout& layout = copies.layout;
    ReplayOptions buffer;
    buffer.capacity = options.count("capacity", usual.capacity, 1);
    buffer.observation = {{units_.format.bytes()}};
    if (layout.actions) buffer.observation.push_back({layout.actions});  // The mask.
    buffer.other_bytes = {8 * layout.action_size};
    buffer.num_envs = copies.count;
    buffer.n_step = options.count("n_step", 1, 1);
    buffer.discount = discount;
    buffer.resets = Resets::kInferred;
    const double alpha = options.number("alpha", 0.6, 0);
    if (shared_.prioritized) buffer.priority = {alpha, 1e-6};
    return buffer;
  }

  fastrl_replay buffer_;
  Loop loop_{collector, units_.format, pace_};
};

class DQN final : public OffPolicy {
 public:
  DQN(const fastrl_env& given, double discount, Options& options)
      : OffPolicy(given, discount, options, {5e-4, 100'000, 1000, 4}),
        network_(architecture(input_width(), options.widths("hidden", {64, 64}), actions(), kRelu)),
        q_(network_, target_, units_, std::max(shared_.batch_size, copies.count),
           options.limit("max_gradient_norm", 10), adam_epsilon_),
        kernel_(q_, units_, collector, shared_, own_options(options)) {
    draw_weights(network_, random);
    target_ = network_;
    kernel_.random = Random::from_seed(random.next());
  }

  void learn(Goal goal) override { run(kernel_, goal); }
  int64_t updates() const override { return kernel_.updates; }
  PolicyParts greedy_policy() const override { return policy_of(units_.inputs, network_, {}); }

 private:
  int64_t actions() const {
    if (!copies.layout.actions) fail<ValueError>("env: DQN needs discrete actions; use PPO or SAC");
    return copies.layout.actions;
  }

  deep::dqn::QOptions own_options(Options& options) const {
    const Schedule falling{Schedule::Shape::kLinear, Schedule::Clock::kSteps, 5000, {1, 0.1}};
    return {pace_.learning_starts, options.count("target_every", 200, 1),
            options.flag("huber", false), options.flag("double", false),
            options.rate("epsilon", falling, 1)};
  }

  nn::Perceptron network_, target_{network_.architecture};
  deep::dqn::QPerceptron q_;
  deep::dqn::QLearner kernel_;
};

class SAC final : public OffPolicy {
 public:
  SAC(const fastrl_env& given, double discount, Options& options)
      : OffPolicy(given, discount, options, {3e-4, 1'000'000, 5000, 1}),
        amounts_(bounded_amounts()),
        kernel_(units_, collector, shared_, twin_options(options), own_options(options)) {
    draw_weights(kernel_.actor.network, random);
    for (nn::Trainee& critic : kernel_.critics) {
      draw_weights(critic.network, random);
      // Were a critic to respond to an amount that its bounds fix, the actor would chase that.
      for (size_t i = 0; i < amounts_.size(); ++i) {
        if (amounts_[i][1] == 0) critic.network.mute_input(units_.inputs.width() + i);
      }
      *critic.target = critic.network;
    }
    kernel_.random = Random::from_seed(random.next());
  }

  void learn(Goal goal) override { run(kernel_, goal); }
  int64_t updates() const override { return kernel_.updates; }
  PolicyParts greedy_policy() const override {
    PolicyParts parts = policy_of(units_.inputs, kernel_.actor.network, amounts_);
    parts.squashed = true;
    return parts;
  }

 private:
  Amounts bounded_amounts() const {
    if (copies.layout.actions) fail<ValueError>("env: SAC needs real actions; use PPO or DQN");
    const Amounts amounts = output_map(/*scaled=*/true);
    for (const auto& [centre, unit, low, high] : amounts) {
      if (!has_bounds(low, high)) fail<ValueError>("env: SAC needs both bounds of each action");
    }
    return amounts;
  }

  deep::TwinOptions twin_options(Options& options) const {
    const int64_t inputs = input_width(), size = amounts_.size();
    const auto hidden = options.widths("hidden", {256, 256});
    auto critic = architecture(inputs + size, options.widths("critic_hidden", hidden), 1, kRelu);
    critic.layer_norm = options.flag("layer_norm", false);
    return {amounts_, architecture(inputs, hidden, 2 * size, kRelu), critic,
            options.number("target_rate", 0.005, 0, 1), adam_epsilon_};
  }

  deep::SACOptions own_options(Options& options) const {
    const double size = amounts_.size(), uniform = size * std::log(2);
    const double entropy = options.number("target_entropy", -size, -FLT_MAX);
    if (entropy >= uniform) {
      fail<ValueError>("target_entropy: must be below ", uniform, ", that of uniform actions");
    }
    return {options.optional("temperature", 0, FLT_MAX), entropy};
  }

  const Amounts amounts_;
  deep::SAC kernel_;
};

}  // namespace

std::unique_ptr<fastrl_learner> make_dqn(const fastrl_env& env, double discount, Options& options) {
  return std::make_unique<DQN>(env, discount, options);
}

std::unique_ptr<fastrl_learner> make_sac(const fastrl_env& env, double discount, Options& options) {
  return std::make_unique<SAC>(env, discount, options);
}

}  // namespace fastrl::capi
