// What every learner records, and how it works towards a goal.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <vector>

#include "base/interrupt.h"

namespace fastrl {

// Totals to reach. Learning stops at whichever comes first.
struct Goal {
  int64_t steps;
  int64_t episodes;
};

struct Episodes {
  int64_t steps = 0;
  std::vector<double> returns;  // Undiscounted, of each finished episode.
  std::vector<int64_t> lengths;
  double running_return = 0;
  int64_t running_length = 0;

  int64_t count() const { return returns.size(); }
  bool reached(Goal goal) const { return steps >= goal.steps || count() >= goal.episodes; }

  // One step of the running episode.
  void add(double reward, bool ended) {
    ++steps;
    ++running_length;
    running_return += reward;
    if (!ended) return;
    record(running_return, running_length);
    abandon();
  }

  // For a learner that runs several episodes at once, and so counts `steps` itself.
  [[gnu::noinline]] void record(double total_reward, int64_t length) {
    returns.push_back(total_reward);
    lengths.push_back(length);
  }

  // Forgets the running episode. Its steps still count.
  void abandon() { running_return = running_length = 0; }
};

// Calls `advance(nearer_goal)` until the goal is reached, and checks for Ctrl-C in between, where a
// learner's state is whole. A step may take nanoseconds or seconds, so bursts are sized by the
// clock; results must not depend on where they end.
template <class Advance>
void advance_in_bursts(const Episodes& episodes, Goal goal, Advance advance) {
  using Clock = std::chrono::steady_clock;
  constexpr int64_t kLongestBurst = 4096;
  constexpr std::chrono::milliseconds kSlowBurst{2};

  auto began = Clock::now();
  for (int64_t burst = 1; !episodes.reached(goal);) {
    check_interrupt();
    advance(Goal{episodes.steps + std::min(burst, goal.steps - episodes.steps), goal.episodes});
    const auto now = Clock::now();
    burst = now - began < kSlowBurst ? std::min(2 * burst, kLongestBurst) : (burst + 3) / 4;
    began = now;
  }
}

}  // namespace fastrl
