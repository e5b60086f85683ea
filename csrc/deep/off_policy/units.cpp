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
      if (reward != 0) sizes_.push_back(std::abs(reward));
      horizons += 1 - discount * discount;
    }
    if (!measures_observations) continue;
    gather(obs, rows[slot]);
    if (!rows.has(slot, kTerminated)) gather(next_obs, rows[slot]);
    const int64_t enough = std::min(kMostGathered * format.count(), kMostEntries);
    if (int64_t(gathered_.size()) >= enough) observe_gathered();
  }
  first_unmeasured = rows.next_id();
  observe_gathered();
  measure_rewards();
}

// One vast reward would shrink all the others for good, so it counts only up to a multiple of their
// root mean square. If its like recurs, that counts in full.
void Units::measure_rewards() {
  const auto median = [](std::vector<double> sizes) {
    std::nth_element(sizes.begin(), sizes.begin() + sizes.size() / 2, sizes.end());
    return sizes[sizes.size() / 2];
  };
  for (const double size : sizes_) {
    const double typical = rewarded ? std::sqrt(squares / rewarded) : median(sizes_);
    const double counted = std::min(size, std::max(kMostRewards * typical, kLikeness * largest));
    squares += counted * counted, ++rewarded;
    second_largest = std::max(second_largest, std::min(size, largest));
    largest = std::max(largest, size);
  }
  sizes_.clear();
}

void Units::observe_gathered() {
  if (gathered_.empty()) return;
  std::vector<const double*> rows;
  for (size_t i = 0; i < gathered_.size(); i += format.count()) rows.push_back(&gathered_[i]);
  inputs.observe(rows);
  gathered_.clear();

  // Rounded as a PyTorch module holds them, they give the same inputs there.
  if (format.entry_bytes < 8) {
    for (double& centre : inputs.centre) centre = float(centre);
  }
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

  // A user's row may not be finite, and must not spoil the moments for good.
  if (!format.is_finite(entries_.data())) return;
  format.typed(entries_.data(), [&](auto* entries) {
    gathered_.insert(gathered_.end(), entries, entries + format.count());
  });
}

}  // namespace fastrl::deep::off_policy
