#include "learning/collector.h"

#include <chrono>

#include "base/memory.h"
#include "base/threads.h"

namespace fastrl {
namespace {

// Neighbouring copies share cache lines, so a thread gains only if its part of a tick takes longer.
constexpr double kLeastSharedSeconds = 3e-6;

}  // namespace

Collector::Collector(Copies& copies, int64_t ticks) : copies(copies), ticks(ticks) {
  const bool in_bytes = copies.layout.observes_bytes;
  require_memory(((in_bytes ? 2.0 : 16.0) * entries + 2.0 * flags + 12) * ticks * copies.count,
                 "rollout_steps: a rollout of this size");
  const int64_t size = ticks * copies.count;
  for (auto* rows : {&observation, &next_observation}) {
    in_bytes ? rows->bytes.resize(size * entries) : rows->numbers.resize(size * entries);
  }
  for (auto* array : {&mask, &next_mask}) array->resize(size * flags);
  for (auto* array : {&filled, &terminated, &truncated, &first}) array->resize(size);
  reward.resize(size);
  running_return.resize(copies.count);
  running_length.resize(copies.count);
}

void Collector::check_running() {
  for (int64_t copy = 0; copy < copies.count; ++copy) {
    if (copies.ended(copy)) continue;
    copies.ending_on_failure(copy, copy + 1, [&] { copies.check_observation(copy); });
  }
}

void Collector::collect(int64_t more, const Policy& act, bool threads, const Keeper& keep) {
  using Clock = std::chrono::steady_clock;
  const int64_t count = copies.count;
  episodes.make_room(more * count);  // Memory comes first, because a step cannot be undone.
  std::fill_n(&filled[slots()], more * count, false);

  // Each copy has its own random streams, so blocks may depend on the threads and on the clock.
  const bool shared = threads && count > 1 && copies.environment().allows_threads();
  int64_t block = count;
  if (shared && step_seconds_ > 0) {
    const double least = std::min<double>(kLeastSharedSeconds / step_seconds_, count);
    block = count_blocks(count, std::min<int64_t>(num_threads(), count / std::max(least, 1.0)));
  }

  try {
    parallel_for(count, block, [&](int64_t begin, int64_t end) {
      const bool timed = shared && begin == 0;
      const auto began = timed ? Clock::now() : Clock::time_point{};
      for (int64_t t = tick; t < tick + more; ++t) {
        take_tick(begin, end, t * count + begin, act, keep);
      }
      if (!timed) return;
      const double each = std::chrono::duration<double>(Clock::now() - began).count() / more / end;
      if (step_seconds_ == 0 || each < step_seconds_) step_seconds_ = each;
    });
  } catch (...) {
    int64_t used = (tick + more) * count;
    while (used > slots() && !filled[used - 1]) --used;
    record(count_blocks(used, count));
    throw;
  }
  record(tick + more);
}

void Collector::take_tick(int64_t begin, int64_t end, int64_t slot, const Policy& act,
                          const Keeper& keep) {
  copies.ending_on_failure(begin, end, [&] { copies.restart(begin, end); });
  read(begin, end, slot, observation, mask);
  act(begin, end, slot);

  const int64_t offset = slot - begin;
  for (int64_t copy = begin; copy < end; ++copy) {
    filled[offset + copy] = !copies.ended(copy);
    first[offset + copy] = copies.age[copy] == 0;
  }
  try {
    copies.ending_on_failure(begin, end, [&] {
      copies.step(begin, end);
      read(begin, end, slot, next_observation, next_mask);
      for (int64_t copy = begin; copy < end; ++copy) {
        reward[offset + copy] = copies.reward[copy];
        terminated[offset + copy] = copies.terminated[copy];
        truncated[offset + copy] = copies.truncated[copy];
      }
      if (keep) keep(begin, end, slot);
    });
  } catch (...) {
    std::fill_n(&filled[slot], end - begin, false);
    throw;
  }
}

void Collector::read(int64_t begin, int64_t end, int64_t slot, Observations& observations,
                     std::vector<uint8_t>& masks) const {
  const auto copy_rows = [&](const auto& from, auto& to, int64_t width) {
    std::copy_n(from.data() + begin * width, (end - begin) * width, to.data() + slot * width);
  };
  if (copies.layout.observes_bytes) {
    copy_rows(copies.byte_observation, observations.bytes, entries);
  } else if (copies.discrete_observation.empty()) {
    copy_rows(copies.vector_observation, observations.numbers, entries);
  } else {
    copy_rows(copies.discrete_observation, observations.numbers, entries);
  }
  copy_rows(copies.mask, masks, flags);
}

// Episodes are recorded in the order of the slots, whichever thread finished them first.
void Collector::record(int64_t end_tick) {
  for (; tick < end_tick; ++tick) {
    for (int64_t copy = 0, slot = slots(); copy < copies.count; ++copy, ++slot) {
      if (!filled[slot]) continue;
      if (first[slot]) running_return[copy] = running_length[copy] = 0;
      running_return[copy] += reward[slot];
      ++running_length[copy];
      ++episodes.steps;
      if (terminated[slot] | truncated[slot]) {
        episodes.record(running_return[copy], running_length[copy]);
      }
    }
  }
}

}  // namespace fastrl
