// Soft actor-critic (Haarnoja and others, 2018).
#pragma once

#include "deep/twin_critics/squashed_gaussian.h"
#include "deep/twin_critics/twin_critics.h"

namespace fastrl::deep {

struct SACOptions {
  std::optional<double> temperature;  // In the units of the rewards. Without one, it is learned.
  double target_entropy;
};

class SAC final : public TwinCritics {
 public:
  // In the network's units, where a steady reward at a discount of 0.99 is 0.14.
  static constexpr double kFirstTemperature = 0.1;

  SAC(off_policy::Units& units, const Collector& collector, off_policy::LearnerOptions shared,
      TwinOptions twin, SACOptions own);

  // In the network's units.
  double temperature() const {
    return own_.temperature ? *own_.temperature / units_.value() : std::exp(learned_temperature[0]);
  }

  // Its logarithm, and Adam's two moments for that.
  std::vector<double> learned_temperature{std::log(kFirstTemperature), 0, 0};

 private:
  void explore(const float* outputs, Random& draws, float* action) const override;
  void find_next_values(Rows rows) override;
  void improve_actor(const nn::AdamStep& step) override;
  double loss_weight() const override { return 0.5; }
  double most_bonus() const override;

  void sample(bool at_next_obs, Rows rows);
  void find_actor_slopes(Rows rows);

  const SACOptions own_;
  const SquashedGaussian policy_{size_};
  Array<float> offsets_{rows_ * size_};  // Of each draw from its mean.
  Array<float> log_probabilities_{rows_};
};

}  // namespace fastrl::deep
