// An environment that draws its steps from an MDP. A copy's state is its observation.
#pragma once

#include <memory>

#include "base/errors.h"
#include "envs/environment.h"
#include "planning/sampler.h"

namespace fastrl {

// A loop whose step costs less than a call can test for this type, and use `sampler` directly.
struct SampledEnvironment : Environment {
  explicit SampledEnvironment(std::shared_ptr<const Sampler> model);

  // The sampler's number for a state and an action that are in range. Throws if it is forbidden.
  static int64_t allowed_pair(const Sampler& sampler, int64_t state, int64_t action) {
    const int64_t pair = sampler.pair(state, action);
    if (pair < 0) fail<BadOutput>("state ", state, " forbids action ", action);
    return pair;
  }

  // Writes a flag for each action of `state`.
  void write_mask(int64_t state, uint8_t* mask) const;

  const std::shared_ptr<const Sampler> sampler;
};

}  // namespace fastrl
