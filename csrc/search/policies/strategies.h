// Policy search by mirrored Gaussian perturbations: ARS and evolution strategies.
#pragma once

#include <vector>

#include "base/random.h"
#include "learning/schedule.h"
#include "search/policies/rollouts.h"

namespace fastrl::search {

struct Settings {
  int64_t directions;
  int64_t top;  // The directions that ARS keeps. 0 stands for ranks and Adam.
  Schedule step_size, noise;
  double weight_decay;
  bool whiten;
  bool paired;  // Both signs of a direction meet the same random numbers.
};

// An iteration is `propose`, then anybody's filling of the outcomes, then `update`. Only the last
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

  // All that is learned. The moments are of every observation so far, if whitening.
  Episodes episodes;
  Random random{};
  std::vector<double> parameters, mean, spread, scale, momentum, power;

  // The iteration in progress.
  std::vector<double> directions, population, returns, means, spreads;
  std::vector<uint64_t> seeds;
  std::vector<int64_t> lengths;

 private:
  void weigh_top_directions();
  void weigh_by_rank();
  void adam_step(double rate);
  void merge_moments();

  Random next_random_{};
  std::vector<int64_t> order_;
  std::vector<uint64_t> direction_seeds_;
  std::vector<double> weights_, gradient_;
};

}  // namespace fastrl::search
