#include "replay/buffer.h"

#include <cmath>
#include <limits>

#include "base/errors.h"
#include "base/threads.h"

#define FASTRL_KERNELS "replay/gather_simd.h"
#include "base/each_level.h"

namespace fastrl {
namespace {

// Copying this much takes long enough to be worth another thread.
constexpr int64_t kBlockBytes = 128 << 10;

int64_t row_bytes(const ReplayOptions& options) {
  if (options.capacity < 1) fail<ValueError>("capacity: must be at least 1");
  double bytes = kColumnsOffset;
  for (const int64_t column : options.column_bytes) bytes += uint64_t(column);
  require_memory(bytes, "one transition");
  return bytes;
}

void check_rewards(const fastrl_steps& steps) {
  for (int64_t i = 0; i < steps.count; ++i) {
    if (std::abs(steps.reward[i]) <= std::numeric_limits<float>::max()) continue;
    fail<ValueError>("reward: must be finite in float32, not ", steps.reward[i],
                     steps.count > 1 ? concat(" at index ", i) : "");
  }
}

}  // namespace

ReplayBuffer::ReplayBuffer(const ReplayOptions& options, Random random)
    : options_(options), rows_(options.capacity, row_bytes(options)), random_(random) {
  int64_t offset = kColumnsOffset;
  for (const int64_t bytes : options.column_bytes) {
    columns_.push_back({offset, bytes});
    offset += bytes;
  }
}

void ReplayBuffer::add(const fastrl_steps& steps) {
  check_rewards(steps);
  for (int64_t i = 0; i < steps.count; ++i) {
    uint8_t* row = rows_[rows_.next_slot()];
    const float reward = steps.reward[i];
    std::memcpy(row + kRewardOffset, &reward, sizeof reward);
    row[kFlagsOffset] =
        (steps.terminated[i] ? kTerminated : 0) | (steps.truncated[i] ? kTruncated : 0);
    for (size_t c = 0; c < columns_.size(); ++c) {
      const auto [offset, bytes] = columns_[c];
      std::memcpy(row + offset, static_cast<const uint8_t*>(steps.columns[c]) + i * bytes, bytes);
    }
    rows_.advance();
  }
}

void ReplayBuffer::sample(const fastrl_batch& batch) {
  if (batch.size < 0) fail<ValueError>("batch_size: must be at least 0, not ", batch.size);
  if (size() == 0) fail<ValueError>("the buffer is empty: add a transition first");
  if (batch.discount && !options_.discount) {
    fail<ValueError>("discount: the buffer was made without one");
  }

  // With every slot drawn first, many rows can be on their way from memory at once.
  Array<int64_t> slots(batch.size);
  Random random = random_;
  for (int64_t& slot : slots) slot = random.below(rows_.filled());
  random_ = random;

  const auto gather = FASTRL_DISPATCH(gather_rows);
  parallel_for(batch.size, 1 + kBlockBytes / rows_.stride(), [&](int64_t begin, int64_t end) {
    gather(rows_, columns_, options_.discount.value_or(0), slots.data(), begin, end, batch);
  });
}

}  // namespace fastrl
