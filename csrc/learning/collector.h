// Steps the copies of an environment under a policy, and hands on their true transitions.
#pragma once

#include <functional>
#include <vector>

#include "envs/copies.h"
#include "learning/episodes.h"

namespace fastrl {

// Rows of entries, which are bytes if the environment's are, and else doubles.
struct Observations {
  // Calls `visit` with a pointer to the first.
  template <class Visit>
  void typed(Visit visit) const {
    bytes.empty() ? visit(numbers.data()) : visit(bytes.data());
  }

  std::vector<double> numbers;
  std::vector<uint8_t> bytes;
};

// In each tick every copy takes one step, and fills the slot tick * copies + copy. The exception is
// a copy that a vector environment is resetting, or that has failed: its slot is not `filled`.
class Collector {
 public:
  // act(begin, end, slot) writes the actions of the copies from `begin` up to `end` to `copies`.
  // Their observations and masks are in the slots from `slot` on. It must pass over those that have
  // `ended`. Calls for different copies may run at once, and must not affect each other.
  using Policy = std::function<void(int64_t begin, int64_t end, int64_t slot)>;

  // keep(begin, end, slot) is shown those copies' transitions before they count. If it throws, they
  // are dropped, as when the environment fails.
  using Keeper = Policy;

  // It has room for `ticks`. The copies must outlive it.
  Collector(Copies& copies, int64_t ticks);

  // Takes `more` ticks, and records their steps in `episodes`. With `threads`, a compiled
  // environment's copies may be shared out among them. If anything throws, the transitions made so
  // far are kept, and an environment that failed starts new episodes next time.
  void collect(int64_t more, const Policy& act, bool threads, const Keeper& keep = {});

  // Checks the episodes under way, which may have come from a damaged file.
  void check_running();

  int64_t slots() const { return tick * copies.count; }  // Those in use.

  // Whether the next slot of the same copy holds the next step of the same episode.
  bool continues(int64_t slot) const {
    const int64_t next = slot + copies.count;
    return next < slots() && filled[next] && !first[next];
  }

  Copies& copies;
  const int64_t ticks;
  const int64_t entries = copies.layout.observation_size;
  const int64_t flags = copies.layout.mask_size;

  Episodes episodes;
  int64_t tick = 0;  // The ticks collected. The learner sets it to 0 once it has used them.

  // A row for each slot. Discrete entries count from 0.
  Observations observation, next_observation;  // (slots, entries)
  std::vector<uint8_t> mask, next_mask;        // (slots, flags)
  std::vector<double> reward;
  std::vector<uint8_t> filled, terminated, truncated;
  std::vector<uint8_t> first;  // Whether the step began an episode.

  // Of each copy's episode so far.
  std::vector<double> running_return;
  std::vector<int64_t> running_length;

 private:
  void take_tick(int64_t begin, int64_t end, int64_t slot, const Policy& act, const Keeper& keep);
  void read(int64_t begin, int64_t end, int64_t slot, Observations& observations,
            std::vector<uint8_t>& masks) const;
  void record(int64_t end_tick);

  double step_seconds_ = 0;  // The least that one copy's step has taken, or 0 before the first.
};

}  // namespace fastrl
