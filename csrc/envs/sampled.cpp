#include "envs/sampled.h"

#include <algorithm>

namespace fastrl {
namespace {

const SampledEnvironment& of(const Lanes& lanes) {
  return *static_cast<const SampledEnvironment*>(lanes.context);
}

void arrive(Lanes& lanes, int64_t lane, int64_t state) {
  lanes.state[lane] = static_cast<int64_t*>(lanes.observation)[lane] = state;
  if (lanes.masked) of(lanes).write_mask(state, lanes.mask + lane * of(lanes).layout.actions);
}

int32_t reset_lanes(Lanes* lanes, int64_t begin, int64_t end) {
  for (int64_t lane = begin; lane < end; ++lane) {
    arrive(*lanes, lane, of(*lanes).sampler->draw_start(lanes->random[lane]));
  }
  return 1;
}

int32_t step_lanes(Lanes* lanes, int64_t begin, int64_t end) {
  const Sampler& sampler = *of(*lanes).sampler;
  for (int64_t lane = begin; lane < end; ++lane) {
    const int64_t state = lanes->state[lane], action = static_cast<int64_t*>(lanes->action)[lane];
    if (uint64_t(state) >= uint64_t(sampler.states()) ||
        uint64_t(action) >= uint64_t(sampler.actions())) {
      fail<BadOutput>("state ", state, ", action ", action, " is out of range");
    }
    const Sampler::Step step =
        sampler.step(SampledEnvironment::allowed_pair(sampler, state, action), lanes->random[lane]);
    lanes->reward[lane] = step.reward;
    lanes->terminated[lane] = step.terminated;
    arrive(*lanes, lane, step.next_state);
  }
  return 1;
}

}  // namespace

SampledEnvironment::SampledEnvironment(std::shared_ptr<const Sampler> model)
    : sampler(std::move(model)) {
  layout = {1, 1, {sampler->states()}, 1, sampler->actions(), !sampler->all_allowed()};
  reset = reset_lanes;
  step = step_lanes;
  context = this;
}

void SampledEnvironment::write_mask(int64_t state, uint8_t* mask) const {
  std::fill_n(mask, layout.actions, false);
  for (int64_t i = 0; i < sampler->allowed_count(state); ++i) {
    mask[sampler->allowed_action(state, i)] = true;
  }
}

}  // namespace fastrl
