// A buffer's layout, priorities and checkpoints. Rows go in by add.cpp, and out by sample.cpp.

#include "replay/buffer.h"

#include <cmath>
#include <limits>

#include "base/errors.h"

namespace fastrl {
namespace {

// The bytes that a row uses, once the options are known to be sound and to fit in memory.
int64_t checked_row_bytes(const ReplayOptions& options) {
  if (options.num_envs < 1) fail<ValueError>("num_envs: must be at least 1");
  if (options.capacity < options.num_envs) fail<ValueError>("capacity: must be at least num_envs");
  if (options.n_step < 1) fail<ValueError>("n_step: must be at least 1");
  if (const auto discount = options.discount; discount && !(*discount >= 0 && *discount <= 1)) {
    fail<ValueError>("discount: must be from 0 to 1");
  }
  if (const auto rule = options.priority; rule && !(rule->alpha >= 0 && rule->epsilon >= 0)) {
    fail<ValueError>("alpha and epsilon: must be at least 0");
  }

  // The sums are doubles and the sizes unsigned, so a huge or negative size cannot wrap and pass.
  double row = kColumnsOffset, outside = options.priority ? sizeof(double) : 0, stacks = 0;
  for (const auto [bytes, frames, runs] : options.observation) {
    row += frames ? 2.0 * frames * sizeof(FrameStore::Number) : 2.0 * uint64_t(bytes);
    if (!frames) continue;
    if (frames < 0 || runs < 1 || bytes < 1 || bytes % frames || bytes / frames % runs) {
      fail<ValueError>("frame_stack: ", bytes, " bytes do not split into ", frames, " frames");
    }
    outside += bytes / frames, stacks += bytes;
  }
  for (const int64_t bytes : options.other_bytes) row += uint64_t(bytes);
  require_memory(options.capacity * (row + outside) + stacks, "capacity: a buffer of this size");
  return row;
}

}  // namespace

ReplayBuffer::ReplayBuffer(const ReplayOptions& options, Random random)
    : options_(options),
      rows_(options.capacity, checked_row_bytes(options)),
      blank_row_(rows_.stride()),
      random_(random),
      excess_gaps_(options.num_envs),
      steps_that_fit_(std::min<int64_t>(options.capacity / options.num_envs, INT32_MAX)) {
  if (options.priority) priorities_.emplace(options.capacity);

  int64_t offset = kColumnsOffset;
  const auto append = [&](int64_t bytes, int64_t in_row, FrameStore* frames, bool from_last_row) {
    columns_.push_back({bytes, {offset, in_row}, frames, from_last_row});
    offset += in_row;
    transition_bytes_ += bytes;
  };
  for (const auto [bytes, frames, runs] : options.observation) {
    if (frames) {
      frames_.push_back(std::make_unique<FrameStore>(bytes, frames, runs, options.capacity));
      append(bytes, frames * sizeof(FrameStore::Number), frames_.back().get(), false);
    } else {
      append(bytes, bytes, nullptr, false);
    }
  }
  for (const ReplayColumn& obs : std::vector(columns_)) {
    append(obs.bytes, obs.span.bytes, obs.frames, true);
  }
  for (const int64_t bytes : options.other_bytes) append(bytes, bytes, nullptr, false);
}

int64_t ReplayBuffer::nbytes() const {
  int64_t bytes = rows_.filled() * rows_.stride() + (priorities_ ? priorities_->nbytes() : 0);
  for (const auto& frames : frames_) bytes += frames->nbytes();
  return bytes;
}

void ReplayBuffer::add(const fastrl_steps& steps) {
  check(steps);
  add_checked(steps, 0, steps.count);
}

void ReplayBuffer::check(const fastrl_steps& steps) const {
  if (steps.count < 0) fail<ValueError>("count: must be at least 0, not ", steps.count);
  for (int64_t i = 0; i < steps.count * options_.num_envs; ++i) {
    if (std::abs(steps.reward[i]) <= std::numeric_limits<float>::max()) continue;
    fail<ValueError>("reward: must be finite in float32, not ", steps.reward[i],
                     place_of(steps, i));
  }
}

// For a message: which step and environment the row at `index` is.
std::string ReplayBuffer::place_of(const fastrl_steps& steps, int64_t index) const {
  const int64_t envs = options_.num_envs;
  return concat(steps.count > 1 ? concat(" at index ", index / envs) : "",
                envs > 1 ? concat(" in environment ", index % envs) : "");
}

void ReplayBuffer::update_sums() {
  if (priorities_) priorities_->update_sums();
}

void ReplayBuffer::update_priorities(int64_t count, const int64_t* ids, const double* errors) {
  if (!priorities_) fail<ValueError>("this buffer has no priorities");
  if (count < 0) fail<ValueError>("count: must be at least 0, not ", count);

  Array<double> values(count);
  for (int64_t i = 0; i < count; ++i) {
    const double error = errors[i];
    if (!std::isfinite(error))
      fail<ValueError>("errors: must be finite, not ", error, " at index ", i);
    values[i] = std::abs(error) + options_.priority->epsilon;
  }
  raise_to(values.data(), count, options_.priority->alpha);

  Array<int64_t> slots(count);
  int64_t kept = 0;
  double largest = max_priority_;
  const int64_t oldest = rows_.oldest_id();
  for (int64_t i = 0; i < count; ++i) {
    const int64_t id = ids[i];
    if (id < 0 || id >= rows_.next_id()) {
      fail<IndexError>("ids: ", id, " at index ", i, " was never added");
    }
    if (!(values[i] <= PriorityTree::kMaxPriority)) {
      fail<ValueError>("errors: ", errors[i], " at index ", i, " gives a priority above ",
                       PriorityTree::kMaxPriority);
    }
    if (id < oldest || priorities_->vacant(slots[kept] = rows_.slot_of(id))) continue;
    largest = std::max(largest, values[i]);
    values[kept++] = values[i];
  }
  priorities_->update_sums();
  priorities_->assign(slots.data(), values.data(), kept);
  max_priority_ = largest;
}

ReplayCursor ReplayBuffer::cursor() const {
  std::vector<std::array<int64_t, 2>> ranges;
  for (const auto& frames : frames_) ranges.push_back({frames->begin(), frames->end()});
  const auto& [a, b, c, d] = random_.state;
  return {{a, b, c, d}, next_id(), max_priority_, ranges, excess_gaps_, uint8_t(rewarded_resets_)};
}

void ReplayBuffer::reopen(const ReplayCursor& cursor) {
  const auto& [random, next_id, max_priority, ranges, excess_gaps, rewarded_resets] = cursor;
  const auto& [a, b, c, d] = random;
  if (!(a | b | c | d) || next_id < 0 || next_id > kMaxId || next_id % options_.num_envs ||
      ranges.size() != frames_.size() || excess_gaps.size() != excess_gaps_.size() ||
      RewardedResets{rewarded_resets} > RewardedResets::kYes ||
      !(max_priority >= 1 && max_priority <= PriorityTree::kMaxPriority)) {
    fail<ValueError>("no buffer can be in this state");
  }
  random_ = {{a, b, c, d}};
  rows_.seek(next_id);
  max_priority_ = max_priority;
  excess_gaps_ = excess_gaps;
  rewarded_resets_ = RewardedResets{rewarded_resets};
  for (size_t i = 0; i < frames_.size(); ++i) frames_[i]->reopen(ranges[i][0], ranges[i][1]);
  for (int64_t slot = 0; priorities_ && slot < rows_.filled(); ++slot) priorities_->append(slot, 0);
}

// Checks all that sampling relies on to stay in bounds and to end, and recounts the size and the
// frames in use.
void ReplayBuffer::verify() {
  const int64_t envs = options_.num_envs;
  for (int64_t id = rows_.oldest_id(); id < rows_.next_id(); ++id) {
    const int64_t slot = rows_.slot_of(id);
    const bool real = rows_.has(slot, kReal);
    size_ += real;
    if (rows_.has(slot, kLinked) &&
        (id + envs >= rows_.next_id() || !rows_.has(rows_.slot_after(slot, envs), kReal))) {
      fail<ValueError>("row ", id, " is linked to no transition");
    }
    for (const ReplayColumn& column : columns_) {
      if (column.frames) column.frames->mark_used(id, rows_[slot] + column.span.offset);
    }
    if (!priorities_) continue;
    double& priority = priorities_->leaves()[slot];
    if (!(priority >= 0 && priority <= max_priority_)) {
      fail<ValueError>("row ", id, " has the priority ", priority);
    }
    priority = real ? std::abs(priority) : PriorityTree::kVacant;
  }
}

}  // namespace fastrl
