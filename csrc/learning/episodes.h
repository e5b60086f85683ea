// The history of episodes that every learner keeps, and its loop towards a goal.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>

#include "base/interrupt.h"

namespace fastrl {

// Totals to reach. Learning stops at whichever comes first.
struct Goal {
  int64_t steps;
  int64_t episodes;
};

// One thread records, and any other may read the finished episodes meanwhile: they lie in blocks of
// doubling size that never move, and each is counted only once it is written.
class Episodes {
 public:
  struct Finished {
    double total_reward;  // Undiscounted.
    int64_t length;
  };

  int64_t steps = 0;
  double running_return = 0;
  int64_t running_length = 0;

  int64_t count() const { return count_.load(std::memory_order_acquire); }
  const Finished& operator[](int64_t i) const { return slot(i); }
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
    make_room(1);
    slot(count()) = {total_reward, length};
    count_.store(count() + 1, std::memory_order_release);
  }

  // Takes the memory for `more` episodes now, so that recording them cannot fail.
  void make_room(int64_t more) {
    for (; room_ < count() + more; room_ = 2 * room_ + 1) {
      blocks_[block_of(room_)].reset(new Finished[room_ + 1]);
    }
  }

  // Forgets the running episode. Its steps still count.
  void abandon() { running_return = running_length = 0; }

 private:
  // Block b holds the 2^b episodes from 2^b - 1 on.
  static int block_of(int64_t i) { return 63 - __builtin_clzll(i + 1); }
  Finished& slot(int64_t i) const {
    return blocks_[block_of(i)][i + 1 - (int64_t{1} << block_of(i))];
  }

  std::unique_ptr<Finished[]> blocks_[64];
  int64_t room_ = 0;
  std::atomic<int64_t> count_{0};
};

// Calls `advance(nearer_goal)` until the goal is reached, and checks for Ctrl-C in between, where a
// learner's state is whole. A step may take nanoseconds or seconds, so bursts are sized by the
// clock; results must not depend on where they end.
//
// InterruptDelay holds off the checks that compiled code makes within a burst. It cannot hold off
// Python code, which raises KeyboardInterrupt by itself: fastrl's `ctrl_c_held` does that.
template <class Advance>
void advance_in_bursts(const Episodes& episodes, Goal goal, Advance advance) {
  using Clock = std::chrono::steady_clock;
  constexpr int64_t kLongestBurst = 4096;
  constexpr std::chrono::milliseconds kSlowBurst{2};

  auto began = Clock::now();
  for (int64_t burst = 1; !episodes.reached(goal);) {
    check_interrupt();
    const InterruptDelay until_the_burst_ends;
    advance(Goal{episodes.steps + std::min(burst, goal.steps - episodes.steps), goal.episodes});
    const auto now = Clock::now();
    burst = now - began < kSlowBurst ? std::min(2 * burst, kLongestBurst) : (burst + 3) / 4;
    began = now;
  }
}

}  // namespace fastrl
