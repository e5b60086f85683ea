// The one loop of every tabular learner. It is compiled for each, so that its methods inline.
#pragma once

#include "envs/sampled.h"
#include "tabular/learner.h"

namespace fastrl::tabular {

// The first copy of a batch, stepped through the contract.
class CalledWorld {
 public:
  explicit CalledWorld(Copies& batch) : batch_(batch) {}

  bool ended() const { return batch_.ended(0); }
  int64_t state() const { return batch_.index[0]; }
  const uint8_t* mask() const { return batch_.masked() ? batch_.mask.data() : nullptr; }

  int64_t reset() {
    batch_.reset(0, 1);
    return state();
  }

  Step step(int64_t from, int64_t action) {
    batch_.discrete_action[0] = action;
    batch_.step(0, 1);
    return {from,
            action,
            batch_.reward[0],
            state(),
            batch_.terminated[0] != 0,
            batch_.truncated[0] != 0};
  }

 private:
  Copies& batch_;
};

// The same copy and the same draws for an MDP, with no call and nothing to check. Its masks are
// in the table from the start.
class SampledWorld {
 public:
  SampledWorld(Copies& batch, const SampledEnvironment& environment)
      : batch_(batch),
        environment_(environment),
        sampler_(*environment.sampler),
        random_(batch.random[0]),
        state_(batch.index[0]),
        steps_left_(batch.time_limit - batch.age[0]),
        terminated_(batch.terminated[0]),
        truncated_(batch.truncated[0]) {}

  [[gnu::always_inline]] ~SampledWorld() {
    batch_.state[0] = batch_.discrete_observation[0] = batch_.index[0] = state_;
    batch_.age[0] = batch_.time_limit - steps_left_;
    batch_.terminated[0] = terminated_;
    batch_.truncated[0] = truncated_;
    if (batch_.masked()) environment_.write_mask(state_, batch_.mask.data());
  }

  bool ended() const { return terminated_ | truncated_; }
  int64_t state() const { return state_; }
  const uint8_t* mask() const { return nullptr; }

  int64_t reset() {
    steps_left_ = batch_.time_limit;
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
  Copies& batch_;
  const SampledEnvironment& environment_;
  const Sampler& sampler_;
  Random& random_;
  int64_t state_, steps_left_;
  bool terminated_, truncated_;
};

// `Method` is a reference to a final Learner, or a light view of one.
template <class World, class Method, class... Parts>
[[gnu::flatten, gnu::noinline]] void interact(Method method, Goal goal, Parts&... parts) {
  World world(parts...);
  Episodes& episodes = method.record();
  int64_t state = world.state();
  while (!episodes.reached(goal)) {
    if (world.ended()) {
      method.forget_episode();
      episodes.abandon();
      state = world.reset();
      if (world.mask()) method.restrict(state, world.mask());
    }
    Step step;
    do {
      step = world.step(state, method.choose(state));
      state = step.next_state;
      if (world.mask() && !step.terminated) method.restrict(state, world.mask());
      method.update(step);
      episodes.add(step.reward, step.ended());
    } while (!step.ended() && episodes.steps < goal.steps);
  }
}

template <class Method>
void run_loop(Method&& method, Copies& batch, Goal goal) {
  if (auto* sampled = dynamic_cast<const SampledEnvironment*>(&batch.environment())) {
    interact<SampledWorld, Method>(method, goal, batch, *sampled);
  } else {
    interact<CalledWorld, Method>(method, goal, batch);
  }
}

}  // namespace fastrl::tabular
