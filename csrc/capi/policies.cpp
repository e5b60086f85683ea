// Policies: their files, their actions and their scores.

#include "base/files.h"
#include "capi/guard.h"
#include "envs/copies.h"
#include "envs/from_c.h"
#include "learning/policy_file.h"

namespace fastrl::capi {
namespace {

// A greedy policy easily walks in circles, so without a time limit this one is an error.
constexpr int64_t kLongestEpisode = 1'000'000;

fastrl_policy* open_policy(std::string_view bytes, const char* source) {
  PolicyParts parts = read_policy(bytes, source);
  try {
    return new fastrl_policy(std::move(parts));
  } catch (const ValueError& error) {
    fail<FileError>(source, ": is damaged, or cannot be loaded here (", error.what(), ")");
  }
}

void require_fit(const Policy& policy, const CEnvironment& env) {
  const Layout& layout = env.layout;
  bool fits = policy.observation_size() == layout.observation_size &&
              policy.action_size() == layout.action_size && policy.mask_size() == layout.actions;
  if (fits && layout.actions) fits = policy.parts.action[0].centre == 0;
  if (!fits) fail<ValueError>("env: its spaces are not those of the policy");
}

// Plays an episode in the only copy, and returns its total reward.
double play(const Policy& policy, Policy::Workspace& workspace, const CEnvironment& env,
            Copies& copy) {
  std::vector<double> categories;
  double total = 0, choice = 0;
  for (copy.reset(0, 1); !copy.ended(0); total += copy.reward[0]) {
    categories.assign(copy.discrete_observation.begin(), copy.discrete_observation.end());
    const double* observation = (categories.empty() ? copy.vector_observation : categories).data();
    if (copy.layout.actions) {
      policy.act(observation, copy.mask.data(), 1, &choice, workspace);
      copy.discrete_action[0] = choice;
    } else {
      policy.act(observation, nullptr, 1, copy.vector_action.data(), workspace);
      for (size_t i = 0; i < env.actions.low.size(); ++i) {  // The policy's bounds may be wider.
        copy.vector_action[i] =
            std::clamp(copy.vector_action[i], env.actions.low[i], env.actions.high[i]);
      }
    }
    copy.step(0, 1);
  }
  return total;
}

}  // namespace
}  // namespace fastrl::capi

using namespace fastrl;
using namespace fastrl::capi;

fastrl_status fastrl_policy_load(const char* path, fastrl_policy** policy) {
  return hand_over("policy", policy,
                   [&] { return open_policy(read_file(not_null("path", path)), path); });
}

fastrl_status fastrl_policy_load_bytes(const void* bytes, int64_t size, fastrl_policy** policy) {
  return hand_over("policy", policy, [&] {
    require_array("bytes", bytes, size);
    return open_policy({static_cast<const char*>(bytes), size_t(size)}, "bytes");
  });
}

void fastrl_policy_destroy(fastrl_policy* policy) { delete policy; }

fastrl_status fastrl_policy_save(const fastrl_policy* policy, const char* path) {
  return guarded([&] {
    write_file(not_null("path", path), write_policy(not_null("policy", policy)->policy.parts));
  });
}

fastrl_status fastrl_policy_sizes(const fastrl_policy* handle, int64_t* observation_size,
                                  int64_t* mask_size, int64_t* action_size) {
  return guarded([&] {
    const Policy& policy = not_null("policy", handle)->policy;
    if (observation_size) *observation_size = policy.observation_size();
    if (mask_size) *mask_size = policy.mask_size();
    if (action_size) *action_size = policy.action_size();
  });
}

fastrl_status fastrl_policy_act(fastrl_policy* handle, const double* observation,
                                int64_t observation_size, const uint8_t* mask, int64_t mask_size,
                                double* action, int64_t action_size) {
  return guarded([&] {
    const Policy& policy = not_null("policy", handle)->policy;
    require_array("observation", observation, observation_size, policy.observation_size());
    if (mask || mask_size) require_array("mask", mask, mask_size, policy.mask_size());
    require_array("action", action, action_size, policy.action_size());
    const std::lock_guard lock(handle->mutex);
    policy.act(observation, mask, 1, action, handle->workspace);
  });
}

fastrl_status fastrl_policy_evaluate(const fastrl_policy* handle, const fastrl_env* env,
                                     uint64_t seed, double* returns, int64_t episodes) {
  return guarded([&] {
    const Policy& policy = not_null("policy", handle)->policy;
    const auto environment = std::make_shared<CEnvironment>(*not_null("env", env));
    require_fit(policy, *environment);
    require_array("returns", returns, episodes);

    Copies copy(environment, 1, env->time_limit ? env->time_limit : kLongestEpisode);
    Policy::Workspace workspace(policy, 1);
    Random seeds = Random::from_seed(seed);
    for (int64_t episode = 0; episode < episodes; ++episode) {
      copy.seed(0, seeds.next());
      returns[episode] = play(policy, workspace, *environment, copy);
      if (env->time_limit || copy.age[0] < kLongestEpisode) continue;
      fail<ValueError>("env: needs a time_limit, as an episode has lasted ", copy.age[0], " steps");
    }
  });
}
