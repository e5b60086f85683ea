// Everything that writes to a buffer. Reading is in sample.cpp.

#include "replay/buffer.h"

#include <cmath>
#include <limits>

#include "base/errors.h"

namespace fastrl {
namespace {

int64_t bytes_in_row(const ObservationPart& part) {
  return part.frames ? part.frames * int64_t{sizeof(FrameStore::Number)} : part.bytes;
}

void check_options(const ReplayOptions& options) {
  if (options.num_envs < 1) fail<ValueError>("num_envs: must be at least 1");
  if (options.capacity < options.num_envs) fail<ValueError>("capacity: must be at least num_envs");
  if (options.n_step < 1) fail<ValueError>("n_step: must be at least 1");
  if (const auto discount = options.discount; discount && !(*discount >= 0 && *discount <= 1)) {
    fail<ValueError>("discount: must be from 0 to 1");
  }
  if (const auto rule = options.priority; rule && !(rule->alpha >= 0 && rule->epsilon >= 0)) {
    fail<ValueError>("alpha and epsilon: must be at least 0");
  }
  for (const auto [bytes, frames, runs] : options.observation) {
    if (frames &&
        (frames < 0 || runs < 1 || bytes < 1 || bytes % frames || bytes / frames % runs)) {
      fail<ValueError>("frame_stack: ", bytes, " bytes do not split into ", frames, " frames");
    }
  }
}

// The bytes that a row uses, once the options are known to be sound and to fit in memory.
int64_t checked_row_bytes(const ReplayOptions& options) {
  check_options(options);
  double row = kColumnsOffset, outside = options.priority ? sizeof(double) : 0;
  for (const ObservationPart& part : options.observation) {
    require_memory(uint64_t(part.bytes), "one observation");
    row += 2.0 * bytes_in_row(part);
    if (part.frames) outside += part.bytes / part.frames;
  }
  for (const int64_t bytes : options.other_bytes) row += uint64_t(bytes);
  require_memory(options.capacity * (row + outside), "capacity: a buffer of this size");
  return row;
}

const uint8_t* value_at(const fastrl_steps& steps, size_t column, int64_t index, int64_t bytes) {
  return static_cast<const uint8_t*>(steps.columns[column]) + index * bytes;
}

}  // namespace

ReplayBuffer::ReplayBuffer(const ReplayOptions& options, Random random)
    : options_(options),
      rows_(options.capacity, checked_row_bytes(options)),
      blank_row_(rows_.stride()),
      random_(random) {
  lay_out_columns();
  if (options.priority) priorities_.emplace(options.capacity);
}

void ReplayBuffer::lay_out_columns() {
  int64_t offset = kColumnsOffset;
  const auto append = [&](int64_t bytes, int64_t in_row, FrameStore* frames, bool from_last_row) {
    columns_.push_back({bytes, {offset, in_row}, frames, from_last_row});
    offset += in_row;
    transition_bytes_ += bytes;
  };
  for (const ObservationPart& part : options_.observation) {
    if (part.frames) {
      frames_.push_back(
          std::make_unique<FrameStore>(part.bytes, part.frames, part.runs, options_.capacity));
    }
    append(part.bytes, bytes_in_row(part), part.frames ? frames_.back().get() : nullptr, false);
  }
  for (const ReplayColumn& obs : std::vector(columns_)) {
    append(obs.bytes, obs.span.bytes, obs.frames, true);
  }
  for (const int64_t bytes : options_.other_bytes) append(bytes, bytes, nullptr, false);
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
  const int64_t envs = options_.num_envs;
  for (int64_t i = 0; i < steps.count * envs; ++i) {
    if (std::abs(steps.reward[i]) <= std::numeric_limits<float>::max()) continue;
    fail<ValueError>("reward: must be finite in float32, not ", steps.reward[i],
                     steps.count > 1 ? concat(" at index ", i / envs) : "",
                     envs > 1 ? concat(" in environment ", i % envs) : "");
  }
}

void ReplayBuffer::add_checked(const fastrl_steps& steps, int64_t begin, int64_t end) {
  const int64_t envs = options_.num_envs;
  for (int64_t step = begin; step < end; ++step) {
    for (const auto& frames : frames_) frames->reserve(envs);
    for (int64_t env = 0; env < envs; ++env) add_row(steps, step * envs + env);
    for (const auto& frames : frames_) frames->release_before(rows_.oldest_id());
  }
}

void ReplayBuffer::add_row(const fastrl_steps& steps, int64_t index) {
  const int64_t id = rows_.next_id(), slot = rows_.next_slot(), envs = options_.num_envs;
  const float reward = steps.reward[index];
  const uint8_t flags = kReal | (steps.terminated[index] ? kTerminated : 0) |
                        (steps.truncated[index] ? kTruncated : 0);

  // The environment's previous row may be in the very slot that this one takes.
  uint8_t* previous = id < envs ? blank_row_.data() : rows_[rows_.slot_of(id - envs)];
  const uint8_t before = previous[kFlagsOffset];
  const bool continued = before & kReal && continues(previous, steps, index);
  const bool within_episode = before & kReal && !(before & kEnded);
  if (continued && within_episode) previous[kFlagsOffset] |= kLinked;
  const bool steady = continued || (before & kSteady && !within_episode);

  // A reset by hand cancels the one that is due, and the row is then real. An environment's own
  // reset has no flag, no reward, and the final observation as its obs. But a wrapper may shape the
  // reward, and a new obs is no sign in a stream that is normalised anew or has noise added.
  const bool reset_due = options_.resets_take_a_step && before & kEnded;
  const bool real = !reset_due || flags & kEnded || (!continued && (steady || reward != 0));

  uint8_t* row = rows_[slot];
  size_ += real - (id >= rows_.capacity() && rows_.has(slot, kReal));
  if (real) {
    std::memcpy(row + kRewardOffset, &reward, sizeof reward);
    store_columns(row, continued ? previous : nullptr, steps, index);
  } else {
    std::memset(row, 0, rows_.stride());
  }
  row[kFlagsOffset] = (real ? flags : 0) | (steady ? kSteady : 0);
  if (priorities_) priorities_->append(slot, real ? max_priority_ : PriorityTree::kVacant);
  rows_.advance();
}

// Whether the step's obs is the previous row's next_obs, bit for bit.
bool ReplayBuffer::continues(const uint8_t* previous, const fastrl_steps& steps, int64_t index) {
  const size_t parts = options_.observation.size();
  for (size_t c = 0; c < parts; ++c) {
    const ReplayColumn& next = columns_[parts + c];
    const uint8_t* stored = previous + next.span.offset;
    const uint8_t* obs = value_at(steps, c, index, next.bytes);
    if (next.frames ? !next.frames->equals(stored, obs) : std::memcmp(stored, obs, next.bytes)) {
      return false;
    }
  }
  return true;
}

void ReplayBuffer::store_columns(uint8_t* row, const uint8_t* continued, const fastrl_steps& steps,
                                 int64_t index) {
  const size_t parts = options_.observation.size();
  for (size_t c = 0; c < columns_.size(); ++c) {
    const auto& [bytes, span, frames, is_next] = columns_[c];
    const uint8_t* value = value_at(steps, c, index, bytes);
    if (!frames) {
      std::memcpy(row + span.offset, value, bytes);
    } else if (!is_next) {
      const int64_t next = columns_[parts + c].span.offset;
      frames->store(rows_.next_id(), value, value_at(steps, parts + c, index, bytes),
                    continued ? continued + next : nullptr, row + span.offset, row + next);
    }
  }
}

void ReplayBuffer::settle() {
  if (priorities_) priorities_->settle();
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
  priorities_->settle();
  priorities_->assign(slots.data(), values.data(), kept);
  max_priority_ = largest;
}

ReplayCursor ReplayBuffer::cursor() const {
  ReplayCursor cursor{random_, rows_.next_id(), max_priority_, {}};
  for (const auto& frames : frames_)
    cursor.frame_ranges.emplace_back(frames->begin(), frames->end());
  return cursor;
}

void ReplayBuffer::reopen(const ReplayCursor& cursor) {
  const auto& [a, b, c, d] = cursor.random.state;
  if (!(a | b | c | d) || cursor.next_id < 0 || cursor.next_id > kMaxId ||
      cursor.next_id % options_.num_envs || cursor.frame_ranges.size() != frames_.size() ||
      !(cursor.max_priority >= 1 && cursor.max_priority <= PriorityTree::kMaxPriority)) {
    fail<ValueError>("no buffer can be in this state");
  }
  random_ = cursor.random;
  rows_.seek(cursor.next_id);
  max_priority_ = cursor.max_priority;
  for (size_t i = 0; i < frames_.size(); ++i) {
    frames_[i]->reopen(cursor.frame_ranges[i].first, cursor.frame_ranges[i].second);
  }
  for (int64_t slot = 0; priorities_ && slot < rows_.filled(); ++slot) priorities_->append(slot, 0);
}

// Checks all that sampling relies on to stay in bounds and to end, and recounts what follows.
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
      if (column.frames) column.frames->claim(id, rows_[slot] + column.span.offset);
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
