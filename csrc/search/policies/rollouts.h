// Runs many episodes, each under its own policy, on vectors and threads.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <vector>

#include "envs/copies.h"
#include "search/policies/policies.h"

namespace fastrl::search {

// Episode e runs policy e / repeats. Its outcome depends on that policy and on its seed alone, so
// it may run in any lane, thread or process.
struct Jobs {
  int64_t count;
  int64_t repeats;
  const double* policies;
  const uint64_t* seeds;
  Whitening whitening;
};

// A row per episode. The moments are as in Pack::moments, and null if they are not wanted.
struct Outcomes {
  double* returns;
  int64_t* lengths;
  double* means;
  double* spreads;
};

// The environment and the network must outlive it.
class Rollouts {
 public:
  Rollouts(const Environment& environment, const Network& network, int64_t time_limit);
  ~Rollouts();

  void run(const Jobs& jobs, const Outcomes& outcomes);

 private:
  using Clock = std::chrono::steady_clock;
  class Crew;

  const Environment& environment_;
  const Network& network_;
  const int64_t time_limit_;
  std::vector<std::unique_ptr<Crew>> crews_;
  Clock::duration last_work_ = Clock::duration::max();
};

}  // namespace fastrl::search
