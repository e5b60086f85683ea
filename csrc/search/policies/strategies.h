// Policy search by mirrored Gaussian perturbations: ARS and evolution strategies.
#pragma once

#include <vector>

#include "base/random.h"
#include "learning/schedule.h"
#include "nn/moments.h"
#include "search/policies/rollouts.h"

namespace fastrl::search {

struct Settings {
  int64_t directions;
  int64_t top;                // The directions that ARS keeps. 0 stands for ranks and Adam.
  Schedule step_size, noise;  // In the parameters' units.
  double weight_decay;        // With Adam, the share of a parameter that a step of 1 removes.
  bool whiten;
  bool paired;  // Both signs of a direction meet the same random numbers.
};

// An iteration calls `propose`, runs the episodes here or elsewhere, and calls `update`. Only that
// changes what has been learned, so an iteration that fails or is interrupted leaves no trace.
class Strategy {
 public:
  Strategy(Network network, Settings settings);

  // Episode 2k adds direction k to the parameters, and episode 2k + 1 subtracts it.
  void propose();
  void update();

  // Whole iterations, until the goal is reached.
  void learn(const Environment& environment, int64_t time_limit, Goal goal);

  const Network network;
  const Settings settings;

  // All that is learned.
  Episodes episodes;
  Random random{};
  std::vector<double> parameters;       // (size,)
  std::vector<double> momentum, power;  // Adam's means of the gradient and of its square, (size,).
  nn::Moments moments;                  // Of all observations so far, if whitening.
  std::vector<double> scale;            // One over their standard deviations, (real_inputs,).

  // The iteration in progress, of n = 2 * settings.directions episodes. `propose` writes these.
  std::vector<double> directions;  // (n / 2, size)
  std::vector<double> population;  // (n, size)
  std::vector<uint64_t> seeds;     // (n,)
  // Whoever runs the episodes writes these, in the shapes of Outcomes.
  std::vector<double> returns, means, spreads;
  std::vector<int64_t> lengths;

 private:
  void merge_moments();

  Random next_random_{};
  std::vector<Random> direction_random_;  // (n / 2,)
};

}  // namespace fastrl::search
