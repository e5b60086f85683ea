// The transitions of one update, as the buffer gives them.
#pragma once

#include "base/interrupt.h"
#include "deep/off_policy/units.h"
#include "envs/environment.h"
#include "replay/shared.h"

namespace fastrl::deep::off_policy {

// A discrete `action` comes with a mask for each observation. Any other is a row of `amounts`.
struct Minibatch {
  Minibatch(int64_t rows, const EntryFormat& format, const Layout& layout, bool prioritized)
      : rows(rows),
        prioritized(prioritized),
        amounts_each_(layout.actions ? 0 : layout.action_size) {
    require_memory((2.0 * (format.bytes() + layout.actions) + 8 * amounts_each_ + 32) * rows,
                   "batch_size: a batch of this size");
    for (auto* array : {&mask, &next_mask}) array->resize(rows * layout.actions);
    for (auto* array : {&terminated, &truncated}) array->resize(rows);
    for (auto* array : {&action, &ids}) array->resize(rows);
    for (auto* array : {&reward, &discount, &weights}) array->resize(rows, 1);
    amounts.resize(rows * amounts_each_);
  }

  // Brings `units` up to date, and draws. A batch that has not been used, as its update failed, is
  // kept instead, unless the buffer has grown.
  void draw(fastrl_replay& buffer, double beta, Units& units) {
    const UninterruptedScope whole;  // No signal handler may run while the mutex is held.
    for (auto* array : {&obs, &next_obs}) array->resize(rows * units.format.bytes());
    void* const with_masks[] = {obs.data(), mask.data(), next_obs.data(), next_mask.data(),
                                action.data()};
    void* const without[] = {obs.data(), next_obs.data(), amounts.data()};
    fastrl_batch request{};
    request.size = rows;
    request.columns = amounts_each_ ? without : with_masks;
    request.reward = reward.data();
    request.discount = discount.data();
    request.terminated = terminated.data();
    request.truncated = truncated.data();
    request.ids = ids.data();
    request.weights = prioritized ? weights.data() : nullptr;
    request.beta = beta;
    const double bytes = buffer.unlocked().batch_bytes(request);
    buffer.locked(fastrl_replay::Access::kRead, bytes, [&](ReplayBuffer& stored) {
      if (stored.next_id() == unused_at_) return;
      units.measure(stored);
      stored.sample(request);
      unused_at_ = stored.next_id();
    });
  }

  void mark_used() { unused_at_ = -1; }

  // Throws if a user has added a transition that no network can learn from. The next try then
  // draws another batch.
  void require_finite(const EntryFormat& format) {
    for (int64_t r = 0, at = 0; r < rows; ++r, at += format.bytes()) {
      const bool observed =
          format.is_finite(&obs[at]) && (discount[r] == 0 || format.is_finite(&next_obs[at]));
      if (observed && fits_float32(amounts.data() + r * amounts_each_, amounts_each_)) continue;
      mark_used();
      fail<ValueError>("buffer: the transition with the id ", ids[r], " has an ",
                       observed ? "action" : "observation", " that is not finite in float32");
    }
  }

  const int64_t rows;
  const bool prioritized;  // Otherwise every weight is 1.
  std::vector<uint8_t> obs, next_obs, mask, next_mask, terminated, truncated;
  std::vector<int64_t> action, ids;
  std::vector<double> amounts;
  std::vector<float> reward, discount, weights;

 private:
  const int64_t amounts_each_;
  int64_t unused_at_ = -1;  // The buffer's next id when the batch was drawn, until it is used.
};

}  // namespace fastrl::deep::off_policy
