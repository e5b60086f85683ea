// The frames of one observation column, each stored once. A row holds its frames' numbers.
//
// A frame is shared only with one that it equals byte for byte, so any stack comes back as it was
// added: one that shares nothing just takes more room. Frames are appended to a queue of chunks,
// and a chunk is freed once the last row that uses it is overwritten.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <deque>
#include <vector>

#include "base/memory.h"

namespace fastrl {

class FrameStore {
 public:
  // Frame 0 is all zeros, and takes no room.
  using Number = int64_t;

  // A stack of `depth` frames is laid out as (runs, depth, the rest): `runs` is 1 on axis 0.
  FrameStore(int64_t stack_bytes, int64_t depth, int64_t runs, int64_t capacity);

  int64_t frame_bytes() const { return frame_bytes_; }
  int64_t nbytes() const { return (end_ - begin_) * frame_bytes_; }

  // Here and below, `numbers` points at a stack's frame numbers, unaligned in a row.
  bool equals(const uint8_t* numbers, const uint8_t* stack);
  void prefetch(const uint8_t* numbers) const;
  void copy_out(const uint8_t* numbers, uint8_t* stack) const;

  // Allocates what `rows` calls of `store` can need, so that they do not throw.
  void reserve(int64_t rows);

  // Stores the stacks of row `id`. `known` has the numbers of a stack equal to `obs`, or is null.
  void store(int64_t id, const uint8_t* obs, const uint8_t* next_obs, const uint8_t* known,
             uint8_t* obs_numbers, uint8_t* next_numbers);

  void release_before(int64_t oldest_id);

  // For checkpoints: the stored frames are those from begin() to end(), in contiguous chunks.
  Number begin() const { return begin_; }
  Number end() const { return end_; }
  Number chunk_end(Number frame) const { return std::min(end_, (frame | chunk_mask()) + 1); }
  const uint8_t* operator[](Number frame) const;
  void reopen(Number begin, Number end);

  // Records that row `id`, the newest so far, uses these frames. Throws if one is not stored.
  void mark_used(int64_t id, const uint8_t* numbers);

 private:
  struct Chunk {
    Array<uint8_t> frames;
    int64_t last_user = -1;
  };

  int64_t chunk_mask() const { return (int64_t{1} << chunk_shift_) - 1; }
  int64_t chunk_of(Number frame) const {
    return (frame >> chunk_shift_) - (begin_ >> chunk_shift_);
  }
  void allocate_up_to(Number end);
  bool same(const uint8_t* a, const uint8_t* b) const { return !std::memcmp(a, b, frame_bytes_); }
  const uint8_t* separate_frames(const uint8_t* stack, int scratch);
  Number append(const uint8_t* frame, Number first_of_row);

  int64_t depth_;
  int64_t runs_;
  int64_t frame_bytes_;
  int chunk_shift_ = 0;
  Number begin_ = 1;
  Number end_ = 1;
  std::deque<Chunk> chunks_;
  std::vector<uint8_t> zeros_;
  Array<uint8_t> scratch_;
};

}  // namespace fastrl
