// The one loop of every tabular learner. It is compiled for each, so that its methods inline.
#pragma once

#include "envs/sampled.h"
#include "tabular/learner.h"

namespace fastrl::tabular {

// Steps the first copy of any environment, through its `reset` and `step` functions.
class GeneralStepper {
 public:
  explicit GeneralStepper(Copies& copies) : copies_(copies) {}

  bool ended() const { return copies_.ended(0); }
  int64_t state() const { return copies_.index[0]; }
  const uint8_t* mask() const { return copies_.masked() ? copies_.mask.data() : nullptr; }

  int64_t reset() {
    copies_.reset(0, 1);
    return state();
  }

  Step step(int64_t from, int64_t action) {
    copies_.discrete_action[0] = action;
    copies_.step(0, 1);
    const bool terminated = copies_.terminated[0], truncated = copies_.truncated[0];
    return {from, action, copies_.reward[0], state(), terminated, truncated};
  }

 private:
  Copies& copies_;
};

// Steps an MDP with the same random numbers, but with no call and nothing to check. The episode is
// kept in registers, and written back at the end. The masks are in the table from the start.
class MdpStepper {
 public:
  MdpStepper(Copies& copies, const SampledEnvironment& environment)
      : copies_(copies), environment_(environment) {}

  [[gnu::always_inline]] ~MdpStepper() {
    copies_.state[0] = copies_.discrete_observation[0] = copies_.index[0] = state_;
    copies_.age[0] = copies_.time_limit - steps_left_;
    copies_.terminated[0] = terminated_;
    copies_.truncated[0] = truncated_;
    if (copies_.masked()) environment_.write_mask(state_, copies_.mask.data());
  }

  bool ended() const { return terminated_ | truncated_; }
  int64_t state() const { return state_; }
  const uint8_t* mask() const { return nullptr; }

  int64_t reset() {
    steps_left_ = copies_.time_limit;
    terminated_ = truncated_ = false;
    return state_ = sampler_.draw_start(random_);
  }

  Step step(int64_t from, int64_t action) {
    const Sampler::Step drawn =
        sampler_.step(SampledEnvironment::allowed_pair(sampler_, from, action), random_);
    state_ = drawn.next_state;
    terminated_ = drawn.terminated;
    truncated_ = --steps_left_ <= 0;
    return {from, action, drawn.reward, state_, terminated_, truncated_};
  }

 private:
  Copies& copies_;
  const SampledEnvironment& environment_;
  const Sampler& sampler_ = *environment_.sampler;
  Random& random_ = copies_.random[0];
  int64_t state_ = copies_.index[0], steps_left_ = copies_.time_limit - copies_.age[0];
  bool terminated_ = copies_.terminated[0], truncated_ = copies_.truncated[0];
};

// `Method` is a reference to a final Learner, or a small view of one.
template <class Stepper, class Method, class... Parts>
[[gnu::flatten, gnu::noinline]] void interact(Method method, Goal goal, Parts&... parts) {
  Stepper stepper(parts...);
  Episodes& episodes = method.record();
  int64_t state = stepper.state();
  while (!episodes.reached(goal)) {
    if (stepper.ended()) {
      method.forget_episode();
      episodes.abandon();
      state = stepper.reset();
      if (stepper.mask()) method.apply_mask(state, stepper.mask());
    }
    Step step;
    do {
      step = stepper.step(state, method.choose(state));
      state = step.next_state;
      if (stepper.mask() && !step.terminated) method.apply_mask(state, stepper.mask());
      method.update(step);
      episodes.add(step.reward, step.ended());
    } while (!step.ended() && episodes.steps < goal.steps);
  }
}

template <class Method>
void run_loop(Method&& method, Copies& copies, Goal goal) {
  if (auto* sampled = dynamic_cast<const SampledEnvironment*>(&copies.environment())) {
    interact<MdpStepper, Method>(method, goal, copies, *sampled);
  } else {
    interact<GeneralStepper, Method>(method, goal, copies);
  }
}

}  // namespace fastrl::tabular
