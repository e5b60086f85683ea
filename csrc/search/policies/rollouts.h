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
  int64_t count;           // The episodes in all.
  int64_t repeats;         // The episodes of each policy.
  const double* policies;  // (count / repeats, size)
  const uint64_t* seeds;   // (count,)
  Whitening whitening;
};

// Where the results go.
struct Outcomes {
  double* returns;   // (count,), undiscounted.
  int64_t* lengths;  // (count,), in steps.
  // The observations' moments as in Pack::moments, each (count, real_inputs). Null `means` skips
  // both.
  double* means;
  double* spreads;
};

// The environment and the network must outlive it. `time_limit` is in steps.
class Rollouts {
 public:
  Rollouts(const Environment& environment, const Network& network, int64_t time_limit);
  ~Rollouts();

  void run(const Jobs& jobs, const Outcomes& outcomes);

 private:
  using Clock = std::chrono::steady_clock;
  class Worker;

  const Environment& environment_;
  const Network& network_;
  const int64_t time_limit_;
  std::vector<std::unique_ptr<Worker>> workers_;
  Clock::duration last_work_ = Clock::duration::max();  // Summed over the threads.
};

}  // namespace fastrl::search
