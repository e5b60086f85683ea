#include "replay/frames.h"

#include "base/errors.h"
#include "replay/rows.h"

namespace fastrl {
namespace {

using Number = FrameStore::Number;

// Large enough for huge pages, and small beside the buffer, which has two chunks partly unused.
constexpr double kMaxChunkBytes = 8 << 20;
constexpr int kMinChunks = 16;

Number number_at(const uint8_t* numbers, int64_t k) {
  return read_unaligned<Number>(numbers + k * sizeof(Number));
}

void set_number(uint8_t* numbers, int64_t k, Number frame) {
  std::memcpy(numbers + k * sizeof(Number), &frame, sizeof frame);
}

void copy_runs(int64_t runs, int64_t run_bytes, const uint8_t* from, int64_t from_stride,
               uint8_t* to, int64_t to_stride) {
  const auto copy = [=](int64_t bytes) {
    for (int64_t i = 0; i < runs; ++i)
      std::memcpy(to + i * to_stride, from + i * from_stride, bytes);
  };
  // A pixel is too short for a call of memcpy, which a constant size turns into a move.
  if (run_bytes == 1) return copy(1);
  if (run_bytes == 3) return copy(3);
  if (run_bytes == 4) return copy(4);
  copy(run_bytes);
}

// Four gray frames on the last axis, in loops that compile to vector shuffles.
void split_gray(int64_t pixels, const uint8_t* __restrict stack, uint8_t* __restrict a,
                uint8_t* __restrict b, uint8_t* __restrict c, uint8_t* __restrict d) {
  for (int64_t i = 0; i < pixels; ++i, stack += 4) {
    a[i] = stack[0], b[i] = stack[1], c[i] = stack[2], d[i] = stack[3];
  }
}

void join_gray(int64_t pixels, uint8_t* __restrict stack, const uint8_t* a, const uint8_t* b,
               const uint8_t* c, const uint8_t* d) {
  for (int64_t i = 0; i < pixels; ++i, stack += 4) {
    stack[0] = a[i], stack[1] = b[i], stack[2] = c[i], stack[3] = d[i];
  }
}

}  // namespace

FrameStore::FrameStore(int64_t stack_bytes, int64_t depth, int64_t runs, int64_t capacity)
    : depth_(depth),
      runs_(runs),
      frame_bytes_(stack_bytes / depth),
      zeros_(frame_bytes_),
      scratch_(runs > 1 ? 2 * stack_bytes : 0) {
  const double frames = std::min<double>(capacity / kMinChunks, kMaxChunkBytes / frame_bytes_);
  while (int64_t{2} << chunk_shift_ <= frames) ++chunk_shift_;
}

const uint8_t* FrameStore::operator[](Number frame) const {
  if (frame == 0) return zeros_.data();
  return chunks_[chunk_of(frame)].frames.data() + (frame & chunk_mask()) * frame_bytes_;
}

// The stack with its frames one after another, in one of two scratch areas if it must be copied.
const uint8_t* FrameStore::separate_frames(const uint8_t* stack, int scratch) {
  if (runs_ == 1) return stack;
  uint8_t* frames = scratch_.data() + scratch * depth_ * frame_bytes_;
  const int64_t run = frame_bytes_ / runs_;
  if (run == 1 && depth_ == 4) {
    split_gray(runs_, stack, frames, frames + runs_, frames + 2 * runs_, frames + 3 * runs_);
    return frames;
  }
  for (int64_t k = 0; k < depth_; ++k) {
    copy_runs(runs_, run, stack + k * run, depth_ * run, frames + k * frame_bytes_, run);
  }
  return frames;
}

void FrameStore::copy_out(const uint8_t* numbers, uint8_t* stack) const {
  const auto frame = [&](int64_t k) { return (*this)[number_at(numbers, k)]; };
  const int64_t run = frame_bytes_ / runs_;
  if (run == 1 && depth_ == 4)
    return join_gray(runs_, stack, frame(0), frame(1), frame(2), frame(3));
  for (int64_t k = 0; k < depth_; ++k) {
    copy_runs(runs_, run, frame(k), run, stack + k * run, depth_ * run);
  }
}

void FrameStore::prefetch(const uint8_t* numbers) const {
  for (int64_t k = 0; k < depth_; ++k) prefetch_start((*this)[number_at(numbers, k)], frame_bytes_);
}

bool FrameStore::equals(const uint8_t* numbers, const uint8_t* stack) {
  const uint8_t* frames = separate_frames(stack, 0);
  for (int64_t k = 0; k < depth_; ++k) {
    if (!same((*this)[number_at(numbers, k)], frames + k * frame_bytes_)) return false;
  }
  return true;
}

void FrameStore::allocate_up_to(Number end) {
  while (int64_t(chunks_.size()) <= chunk_of(end - 1)) {
    chunks_.push_back({Array<uint8_t>(frame_bytes_ << chunk_shift_)});
  }
}

void FrameStore::reserve(int64_t rows) { allocate_up_to(end_ + 2 * depth_ * rows); }

// Padding is shared within its row only, so that no frame is used for more than `depth` steps and
// the oldest chunk is always the first to fall free.
Number FrameStore::append(const uint8_t* frame, Number first_of_row) {
  if (same(frame, zeros_.data())) return 0;
  if (end_ > first_of_row && same(frame, (*this)[end_ - 1])) return end_ - 1;
  std::memcpy(const_cast<uint8_t*>((*this)[end_]), frame, frame_bytes_);
  return end_++;
}

void FrameStore::store(int64_t id, const uint8_t* obs, const uint8_t* next_obs,
                       const uint8_t* known, uint8_t* obs_numbers, uint8_t* next_numbers) {
  const Number first = end_;
  if (!known) obs = separate_frames(obs, 0);
  for (int64_t k = 0; k < depth_; ++k) {
    set_number(obs_numbers, k, known ? number_at(known, k) : append(obs + k * frame_bytes_, first));
  }

  next_obs = separate_frames(next_obs, 1);
  for (int64_t k = 0; k < depth_; ++k) {
    const uint8_t* frame = next_obs + k * frame_bytes_;
    const bool shifted = k + 1 < depth_ && same(frame, (*this)[number_at(obs_numbers, k + 1)]);
    set_number(next_numbers, k, shifted ? number_at(obs_numbers, k + 1) : append(frame, first));
  }
  mark_used(id, obs_numbers);
  mark_used(id, next_numbers);
}

void FrameStore::mark_used(int64_t id, const uint8_t* numbers) {
  for (int64_t k = 0; k < depth_; ++k) {
    const Number frame = number_at(numbers, k);
    if (frame == 0) continue;
    if (frame < begin_ || frame >= end_) fail<ValueError>("row ", id, " lacks frame ", frame);
    chunks_[chunk_of(frame)].last_user = id;
  }
}

void FrameStore::release_before(int64_t oldest_id) {
  while (chunk_of(end_) > 0 && chunks_.front().last_user < oldest_id) {
    chunks_.pop_front();
    begin_ = (begin_ | chunk_mask()) + 1;
  }
}

void FrameStore::reopen(Number begin, Number end) {
  if (begin < 1 || end < begin || end > kMaxId) {
    fail<ValueError>("frames cannot run from ", begin, " to ", end);
  }
  require_memory(double(end - begin) * frame_bytes_, "this buffer");
  chunks_.clear();
  begin_ = begin;
  end_ = end;
  allocate_up_to(end);
}

}  // namespace fastrl
