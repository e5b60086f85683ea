#include "capi/learners/learner.h"

#include "capi/guard.h"
#include "deep/diverged.h"
#include "deep/off_policy/value_limit.h"

using namespace fastrl;
using namespace fastrl::capi;

namespace {

constexpr double kNetworkCopies = 10;

int64_t time_limit_of(const CEnvironment& env, Options& options) {
  return options.count("time_limit", env.time_limit ? env.time_limit : Copies::kNoLimit, 1);
}

// Runs `call` on a learner that nothing else is using: neither a thread nor its own environment.
template <class Call>
auto exclusively(fastrl_learner* learner, Call call) {
  if (not_null("learner", learner)->busy.exchange(true)) {
    fail<ValueError>("learner: is in the middle of another call");
  }
  const auto release = [](fastrl_learner* held) { held->busy = false; };
  const std::unique_ptr<fastrl_learner, decltype(release)> held(learner, release);
  return call();
}

void learn(fastrl_learner& learner, int64_t steps) {
  const int64_t& taken = learner.collector.episodes.steps;
  const auto diverged = [&](const std::exception& cause) {
    fail<ConvergenceError>("learning has diverged: ", cause.what(), " after ", taken, " steps and ",
                           learner.updates(), " updates. Start again with a lower learning_rate");
  };
  try {
    learner.learn({taken + std::min(steps, INT64_MAX - taken), INT64_MAX});
  } catch (const deep::Diverged& error) {
    diverged(error);
  } catch (const deep::off_policy::Runaway& error) {
    diverged(error);
  } catch (const BadOutput& error) {
    fail<BadOutput>("env: at step ", taken + 1, ", ", error.what());
  }
}

}  // namespace

nn::Architecture capi::architecture(int64_t inputs, const std::vector<int64_t>& hidden,
                                    int64_t outputs, nn::Activation activation) {
  std::vector<int64_t> sizes{inputs};
  sizes.insert(sizes.end(), hidden.begin(), hidden.end());
  sizes.push_back(outputs);
  double parameters = 0;
  for (size_t l = 1; l < sizes.size(); ++l) parameters += (sizes[l - 1] + 1.0) * sizes[l];
  require_memory(sizeof(float) * kNetworkCopies * parameters, "hidden: a network of this size");
  return {sizes, activation};
}

fastrl_learner::fastrl_learner(const fastrl_env& given, Options& options, int64_t count,
                               int64_t ticks)
    : env(std::make_shared<CEnvironment>(given)),
      random(options.seeded()),
      copies(env, count, time_limit_of(*env, options)),
      collector(copies, ticks) {
  for (int64_t copy = 0; copy < count; ++copy) copies.seed(copy, random.next());
}

std::vector<int64_t> fastrl_learner::categories() const {
  std::vector<int64_t> counts = env->observations.counts;
  counts.resize(copies.layout.observation_size);
  return counts;
}

fastrl_learner::Amounts fastrl_learner::output_map(bool scaled) const {
  Amounts amounts;
  for (size_t i = 0; i < env->actions.low.size(); ++i) {
    const double low = env->actions.low[i], high = env->actions.high[i];
    if (scaled && has_bounds(low, high)) {
      amounts.push_back({(high + low) / 2, (high - low) / 2, low, high});
    } else {
      amounts.push_back({scaled ? std::clamp(0.0, low, high) : 0, 1, low, high});
    }
  }
  return amounts;
}

PolicyParts fastrl_learner::policy_of(const nn::Inputs& inputs, const nn::Perceptron& network,
                                      const Amounts& amounts) const {
  PolicyParts parts;
  for (int64_t i = 0; i < inputs.entries(); ++i) {
    parts.observation.push_back({0, inputs.counts[i]});
    parts.entries.push_back({inputs.counts[i], inputs.centre[i], inputs.scale[i]});
  }
  parts.limit = inputs.limit;

  const int64_t choices = copies.layout.actions;
  if (choices) parts.action.push_back({choices, 0, 1, 0, choices - 1.0, PolicyParts::kExact});
  for (const auto& [centre, unit, low, high] : amounts) {
    parts.action.push_back({0, centre, unit, low, high, PolicyParts::kExact});
  }

  auto& sizes = parts.architecture.sizes = network.architecture.sizes;
  parts.architecture.activation = network.architecture.activation;
  const int64_t kept = choices + amounts.size(), extra = std::exchange(sizes.back(), kept) - kept;
  auto& parameters = parts.parameters = std::vector<float>(network.count_parameters());
  network.get_parameters(parameters.data());
  parameters.resize(parameters.size() - network.architecture.free - extra);
  const auto biases = parameters.end() - kept;
  parameters.erase(biases - extra * sizes[sizes.size() - 2], biases);
  return parts;
}

fastrl_status fastrl_learner_create(const char* algorithm, const fastrl_env* env, double discount,
                                    const fastrl_option* options, int64_t num_options,
                                    fastrl_learner** learner) {
  return hand_over("learner", learner, [&] {
    const std::string name = not_null("algorithm", algorithm);
    const auto make = name == "PPO"   ? make_ppo
                      : name == "SAC" ? make_sac
                      : name == "DQN" ? make_dqn
                                      : nullptr;
    if (!make) fail<ValueError>("algorithm: must be PPO, SAC or DQN, not '", name, "'");
    Options given(options, num_options);
    auto made = make(*not_null("env", env), in_range("discount", discount, 0, 1), given);
    given.require_all_read(algorithm);
    return made.release();
  });
}

void fastrl_learner_destroy(fastrl_learner* learner) { delete learner; }

fastrl_status fastrl_learner_learn(fastrl_learner* learner, int64_t steps) {
  return guarded([&] {
    in_range("steps", steps, 0);
    exclusively(learner, [&] { learn(*learner, steps); });
  });
}

fastrl_status fastrl_learner_totals(fastrl_learner* learner, int64_t* steps, int64_t* episodes,
                                    int64_t* updates) {
  return guarded([&] {
    exclusively(learner, [&] {
      if (steps) *steps = learner->collector.episodes.steps;
      if (episodes) *episodes = learner->collector.episodes.count();
      if (updates) *updates = learner->updates();
    });
  });
}

fastrl_status fastrl_learner_returns(fastrl_learner* learner, double* returns, int64_t episodes) {
  return guarded([&] {
    // Finished episodes may be read during another call.
    const Episodes& finished = not_null("learner", learner)->collector.episodes;
    const int64_t count = finished.count();
    require_array("returns", returns, episodes);
    if (episodes > count)
      fail<ValueError>("episodes: is ", episodes, ", but ", count, " have ended");
    for (int64_t i = 0; i < episodes; ++i) returns[i] = finished[count - episodes + i].total_reward;
  });
}

fastrl_status fastrl_learner_export(fastrl_learner* learner, fastrl_policy** policy) {
  return hand_over("policy", policy, [&] {
    return exclusively(learner, [&] { return new fastrl_policy(learner->greedy_policy()); });
  });
}
