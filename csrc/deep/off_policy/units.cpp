#include "deep/off_policy/units.h"

namespace fastrl::deep::off_policy {

void Units::measure(const ReplayBuffer& buffer) {
  const RowRing& rows = buffer.rows();
  if (first_unmeasured == rows.next_id()) return;
  const ReplayColumn& obs = buffer.columns()[0];
  const ReplayColumn& next_obs = buffer.columns()[buffer.options().observation.size()];
  for (int64_t id = std::max(first_unmeasured, rows.oldest_id()); id < rows.next_id(); ++id) {
    const int64_t slot = rows.slot_of(id);
    if (!rows.has(slot, kReal)) continue;
    if (measures_rewards) {
      const double reward = read_unaligned<float>(rows[slot] + kRewardOffset);
      const double discount = rows.has(slot, kEnded) ? 0 : *buffer.options().discount;
      squares += reward * reward, rewarded += reward != 0, horizons += 1 - discount * discount;
    }
    if (!measures_observations) continue;
    gather(obs, rows[slot]);
    if (!rows.has(slot, kTerminated)) gather(next_obs, rows[slot]);
    if (int64_t(gathered_.size()) >= kMostGathered * format.count()) observe_gathered();
  }
  first_unmeasured = rows.next_id();
  observe_gathered();
}

void Units::observe_gathered() {
  if (gathered_.empty()) return;
  std::vector<const float*> rows;
  for (size_t i = 0; i < gathered_.size(); i += format.count()) rows.push_back(&gathered_[i]);
  inputs.observe(rows);
  gathered_.clear();

  // Rounded to float32, they give the same inputs in a PyTorch module.
  for (double& centre : inputs.centre) centre = float(centre);
  for (double& scale : inputs.scale) {
    scale = float(std::min<double>(scale, std::numeric_limits<float>::max()));
  }
}

void Units::gather(const ReplayColumn& column, const uint8_t* row) {
  if (column.frames) {
    column.frames->copy_out(row + column.span.offset, entries_.data());
  } else {
    std::memcpy(entries_.data(), row + column.span.offset, column.bytes);
  }
  if (format.in_bytes) {
    gathered_.insert(gathered_.end(), entries_.begin(), entries_.end());
    return;
  }

  // A user's row may not be finite, and must not spoil the moments for good.
  const float* entries = reinterpret_cast<const float*>(entries_.data());
  if (std::all_of(entries, entries + format.count(), [](float x) { return std::isfinite(x); })) {
    gathered_.insert(gathered_.end(), entries, entries + format.count());
  }
}

}  // namespace fastrl::deep::off_policy
