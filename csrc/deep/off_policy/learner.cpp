#include "deep/off_policy/learner.h"

#include <numeric>

namespace fastrl::deep::off_policy {

void Learner::draw_batch(fastrl_replay& buffer, int64_t step) {
  limit.enforce(units_.value());
  batch.draw(buffer, rate(options_.beta, step), units_);
  if (!has_muted_ && units_.knows_constants()) mute_constants(), has_muted_ = true;
}

void Learner::set_priorities(fastrl_replay& buffer) {
  const UninterruptedScope whole;
  if (batch.prioritized) buffer.update_priorities(rows_, batch.ids.data(), errors_.data());
}

void Learner::count_update() {
  ++updates;
  batch.mark_used();
  limit.note(taken_values_.data(), rewards_.data(), batch.discount.data(), rows_, largest_input(),
             updates);
  const double value = std::accumulate(taken_values_.begin(), taken_values_.end(), 0.0) / rows_;
  totals[0] += 1, totals[1] += loss, totals[2] += value * units_.value();
}

// About the largest magnitude that reached the network in this batch.
double Learner::largest_input() const {
  if (units_.measures_observations || units_.inputs.sparse()) return 1;
  if (units_.format.entry_bytes == 1) return UINT8_MAX * units_.inputs.scale[0];
  const int64_t count = rows_ * units_.format.count();
  return units_.inputs.scale[0] * units_.format.typed(batch.obs.data(), [&](auto* entries) {
    return largest_magnitude(entries, count);
  });
}

}  // namespace fastrl::deep::off_policy
