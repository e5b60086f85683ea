#include "envs/sampled.h"

#include <algorithm>

namespace fastrl {
namespace {

const SampledEnvironment& of(const CopyArrays& copies) {
  return *static_cast<const SampledEnvironment*>(copies.context);
}

void move_to(CopyArrays& copies, int64_t copy, int64_t state) {
  copies.state[copy] = static_cast<int64_t*>(copies.observation)[copy] = state;
  if (copies.masked) of(copies).write_mask(state, copies.mask + copy * of(copies).layout.actions);
}

int32_t reset_copies(CopyArrays* copies, int64_t begin, int64_t end) {
  for (int64_t copy = begin; copy < end; ++copy) {
    move_to(*copies, copy, of(*copies).sampler->draw_start(copies->random[copy]));
  }
  return 1;
}

int32_t step_copies(CopyArrays* copies, int64_t begin, int64_t end) {
  const Sampler& sampler = *of(*copies).sampler;
  for (int64_t copy = begin; copy < end; ++copy) {
    const int64_t state = copies->state[copy], action = static_cast<int64_t*>(copies->action)[copy];
    if (uint64_t(state) >= uint64_t(sampler.states()) ||
        uint64_t(action) >= uint64_t(sampler.actions())) {
      fail<BadOutput>("state ", state, ", action ", action, " is out of range");
    }
    const Sampler::Step step = sampler.step(
        SampledEnvironment::allowed_pair(sampler, state, action), copies->random[copy]);
    copies->reward[copy] = step.reward;
    copies->terminated[copy] = step.terminated;
    move_to(*copies, copy, step.next_state);
  }
  return 1;
}

}  // namespace

SampledEnvironment::SampledEnvironment(std::shared_ptr<const Sampler> model)
    : sampler(std::move(model)) {
  layout = {1, 1, {sampler->states()}, 1, sampler->actions(), !sampler->all_allowed()};
  reset = {reset_copies, this};
  step = {step_copies, this};
}

void SampledEnvironment::write_mask(int64_t state, uint8_t* mask) const {
  std::fill_n(mask, layout.actions, false);
  for (int64_t i = 0; i < sampler->allowed_count(state); ++i) {
    mask[sampler->allowed_action(state, i)] = true;
  }
}

}  // namespace fastrl
