// An environment that draws its steps from an MDP. A copy's state is its observation.
#pragma once

#include <algorithm>
#include <memory>

#include "base/errors.h"
#include "envs/environment.h"
#include "planning/sampler.h"

namespace fastrl {

// A loop whose step costs less than a call can test for this type, and use `sampler` directly.
struct SampledEnvironment : Environment {
  explicit SampledEnvironment(std::shared_ptr<const Sampler> model) : sampler(std::move(model)) {
    layout = {1, 1, {sampler->states()}, 1, sampler->actions(), !sampler->all_allowed()};
    reset = method_callback<&SampledEnvironment::reset_copies>(this);
    step = method_callback<&SampledEnvironment::step_copies>(this);
  }

  // The sampler's number for a state and an action that are in range. Throws if it is forbidden.
  static int64_t allowed_pair(const Sampler& sampler, int64_t state, int64_t action) {
    const int64_t pair = sampler.pair(state, action);
    if (pair < 0) fail<BadOutput>("state ", state, " forbids action ", action);
    return pair;
  }

  // Writes a flag for each action of `state`.
  [[gnu::noinline]] void write_mask(int64_t state, uint8_t* mask) const {
    std::fill_n(mask, layout.actions, false);
    for (int64_t i = 0; i < sampler->allowed_count(state); ++i) {
      mask[sampler->allowed_action(state, i)] = true;
    }
  }

  const std::shared_ptr<const Sampler> sampler;

 private:
  void move_to(CopyArrays& copies, int64_t copy, int64_t state) const {
    copies.state[copy] = static_cast<int64_t*>(copies.observation)[copy] = state;
    if (copies.masked) write_mask(state, copies.mask + copy * layout.actions);
  }

  void reset_copies(CopyArrays& copies, int64_t begin, int64_t end) const {
    for (int64_t copy = begin; copy < end; ++copy) {
      move_to(copies, copy, sampler->draw_start(copies.random[copy]));
    }
  }

  [[gnu::flatten]] void step_copies(CopyArrays& copies, int64_t begin, int64_t end) const {
    const Sampler& model = *sampler;
    for (int64_t copy = begin; copy < end; ++copy) {
      const int64_t state = copies.state[copy], action = static_cast<int64_t*>(copies.action)[copy];
      if (uint64_t(state) >= uint64_t(model.states()) ||
          uint64_t(action) >= uint64_t(model.actions())) {
        fail<BadOutput>("state ", state, ", action ", action, " is out of range");
      }
      const auto drawn = model.step(allowed_pair(model, state, action), copies.random[copy]);
      copies.reward[copy] = drawn.reward;
      copies.terminated[copy] = drawn.terminated;
      move_to(copies, copy, drawn.next_state);
    }
  }
};

}  // namespace fastrl
