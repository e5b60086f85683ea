// Trust region policy optimisation (Schulman and others, 2015).
#pragma once

#include "deep/on_policy/actor_critic.h"

namespace fastrl::deep {

struct TRPOOptions {
  Schedule kl;
  int64_t conjugate_steps;
  double damping;
  bool line_search;
};

class TRPO final : public ActorCritic {
 public:
  TRPO(TRPOOptions own, Collector& collector, ActorCriticOptions options)
      : ActorCritic(collector, std::move(options)), own_(std::move(own)) {}

 private:
  void improve() override;
  void improve_actor();
  void improve_critic();
  double surrogate(const nn::Perceptron& start, bool at_start);
  nn::Perceptron natural_direction(nn::Perceptron gradient);
  nn::Perceptron& times_fisher(const nn::Perceptron& direction);

  const TRPOOptions own_;
  Shards actor_shards_{options.actor, capacity_, learned.inputs.sparse()};
  Array<float> start_outputs_{capacity_ * options.actions.outputs()};  // A row for each slot.
};

}  // namespace fastrl::deep
