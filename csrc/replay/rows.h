// A ring of packed rows, one to a transition, so that a random one costs few cache misses.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "base/memory.h"

namespace fastrl {

// A row is a float reward, a byte of these flags, and then the columns, unaligned.
enum RowFlag : uint8_t {
  kTerminated = 1,
  kTruncated = 2,
  kEnded = kTerminated | kTruncated,
  kReal = 4,          // Not the row in which a vector environment only reset itself.
  kLinked = 8,        // The environment's next row is stored, and carries on this episode.
  kNoGap = 16,        // Within an episode, the environment's latest obs was the next_obs before it.
  kResetByHand = 32,  // The caller has said that it reset the environment after this row.
};
inline constexpr int64_t kRewardOffset = 0, kFlagsOffset = 4, kColumnsOffset = 5;

template <class T>
T read_unaligned(const uint8_t* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

// The processor's own prefetcher takes over on anything long.
[[gnu::always_inline]] inline void prefetch_start(const uint8_t* from, int64_t bytes) {
  const int64_t last = std::min<int64_t>(bytes, 8 * kCacheLine) - 1;
  for (int64_t offset = 0; offset < last; offset += kCacheLine) __builtin_prefetch(from + offset);
  __builtin_prefetch(from + last);
}

// The largest id that a checkpoint may claim: far beyond any run, and far from overflowing.
inline constexpr int64_t kMaxId = int64_t{1} << 62;

// A part of every row.
struct RowSpan {
  int64_t offset;
  int64_t bytes;
};

// The transition with a given id lives in slot id % capacity until it is overwritten.
class RowRing {
 public:
  RowRing(int64_t capacity, int64_t used_bytes)
      : capacity_(capacity), stride_(padded(used_bytes)), bytes_(capacity * stride_) {}

  int64_t capacity() const { return capacity_; }
  int64_t stride() const { return stride_; }
  int64_t next_id() const { return next_id_; }
  int64_t next_slot() const { return next_slot_; }
  int64_t filled() const { return std::min(next_id_, capacity_); }
  int64_t oldest_id() const { return next_id_ - filled(); }

  uint8_t* operator[](int64_t slot) { return bytes_.data() + slot * stride_; }
  const uint8_t* operator[](int64_t slot) const { return bytes_.data() + slot * stride_; }

  int64_t id_in(int64_t slot) const {
    return next_id_ - next_slot_ + slot - (slot < next_slot_ ? 0 : capacity_);
  }

  // For an id that is stored.
  int64_t slot_of(int64_t id) const {
    const int64_t slot = next_slot_ - (next_id_ - id);
    return slot < 0 ? slot + capacity_ : slot;
  }

  // For 0 <= distance <= capacity.
  int64_t slot_after(int64_t slot, int64_t distance) const {
    return slot + distance - (slot + distance < capacity_ ? 0 : capacity_);
  }

  bool has(int64_t slot, RowFlag flag) const { return (*this)[slot][kFlagsOffset] & flag; }

  void advance() {
    ++next_id_;
    if (++next_slot_ == capacity_) next_slot_ = 0;
  }

  void seek(int64_t next_id) {
    next_id_ = next_id;
    next_slot_ = next_id % capacity_;
  }

 private:
  // Whole cache lines save a miss on most rows, which is worth up to a sixth more memory.
  static int64_t padded(int64_t bytes) {
    for (int64_t unit = kCacheLine;; unit /= 2) {
      const int64_t rounded = (bytes + unit - 1) / unit * unit;
      if (rounded - bytes <= bytes / 6) return rounded;
    }
  }

  int64_t capacity_;
  int64_t stride_;
  int64_t next_id_ = 0;
  int64_t next_slot_ = 0;
  Array<uint8_t> bytes_;  // (capacity, stride)
};

}  // namespace fastrl
