// Adding to a buffer: decide which rows are transitions and where episodes break, and store them.
//
// The flags and mark_reset announce a break for certain. A reset that neither announces leaves a
// gap: an obs that is not the previous next_obs. But so does noise. Unless the options say which it
// is, a gap counts as a reset in a stream that is otherwise exact, and what has two readings is
// refused.

#include <algorithm>

#include "base/errors.h"
#include "replay/buffer.h"

namespace fastrl {
namespace {

// An environment's excess of gaps rises by one with each gap, and falls with each exact step. From
// kNoisy up a gap proves no reset, and from kMostlyGaps up resets cannot explain them. It stops
// rising at the steps that fit, so that gaps which have been overwritten are forgotten.
constexpr int32_t kNoisy = 2, kMostlyGaps = 8;

constexpr const char* kHowToChoose =
    " Make the buffer with resets='announced' to go only by the flags and mark_reset(), or with "
    "resets='inferred' to take each such step for the first of an episode";

// Most columns are too short to repay a call of memcpy. Moves of a constant size may overlap.
void copy_column(uint8_t* to, const uint8_t* from, int64_t bytes) {
  if (bytes < 8 || bytes > 128) {
    std::memcpy(to, from, bytes);
  } else if (bytes < 16) {
    std::memcpy(to, from, 8);
    std::memcpy(to + bytes - 8, from + bytes - 8, 8);
  } else {
    for (int64_t i = 0; i < bytes - 16; i += 16) std::memcpy(to + i, from + i, 16);
    std::memcpy(to + bytes - 16, from + bytes - 16, 16);
  }
}

}  // namespace

// The stored rows, followed by those of `steps` from `first_index` on. Row `i` counts from the
// first new one, so a stored row's is negative.
struct ReplayBuffer::Timeline {
  const ReplayBuffer& buffer;
  const fastrl_steps& steps;
  int64_t first_index;
  const RowPlan* plans;

  // `plans` must hold those of the new rows before this one.
  RowPlan plan(int64_t i, int64_t env) const {
    const ReplayOptions& options = buffer.options_;
    if (envs() < 1) __builtin_unreachable();  // So that row 0 is known to follow a stored one.
    const int64_t previous = i - envs(), index = first_index + i;
    const uint8_t before = flags(previous);
    const bool within_episode = (before & (kReal | kEnded | kResetByHand)) == kReal;

    RowPlan row;
    row.flags = kReal | (steps.terminated[index] ? kTerminated : 0) |
                (steps.truncated[index] ? kTruncated : 0);
    row.continues = before & kReal && starts_from(i, previous, /*next_obs=*/true);
    row.linked = within_episode && (row.continues || options.resets == Resets::kAnnounced);
    row.excess_gaps = previous < 0 ? buffer.excess_gaps_[env] : plans[previous].excess_gaps;
    row.rewarded_resets = i == 0 ? buffer.rewarded_resets_ : plans[i - 1].rewarded_resets;

    if (before & kEnded && !(before & kResetByHand) && options.resets_take_a_step) {
      const bool rewarded = steps.reward[index] != 0;
      const bool autoreset = !(row.flags & kEnded) && is_autoreset(i, row, rewarded);
      if (autoreset) row.flags = 0;
      row.rewarded_resets = std::max(
          row.rewarded_resets, rewarded && autoreset ? RewardedResets::kYes : RewardedResets::kNo);
    }
    if (row.continues) {
      row.flags |= kNoGap;
      row.excess_gaps -= row.excess_gaps > 0;
    } else if (within_episode) {
      row.excess_gaps += row.excess_gaps < std::max(buffer.steps_that_fit_, kMostlyGaps);
    } else {
      row.flags |= before & kNoGap;
    }
    return row;
  }

  // Whether any of the first `rows` new rows follows an episode's end.
  bool follows_an_end(int64_t rows) const {
    uint8_t ended = 0;
    for (int64_t i = -envs(); i < 0; ++i) ended |= flags(i) & kEnded;
    const int64_t end = first_index + rows - envs();
    for (int64_t i = first_index; i < end; ++i) ended |= steps.terminated[i] | steps.truncated[i];
    return ended;
  }

  uint8_t flags(int64_t i) const { return i < 0 ? stored(i)[kFlagsOffset] : plans[i].flags; }

  // Whether row `i`, which follows an episode's end, is the environment's own reset.
  // A reset by hand cancels the one that is due, and the row is then a transition. An environment's
  // own reset starts from the final observation and has no reward, unless it is noisy or shaped.
  bool is_autoreset(int64_t i, const RowPlan& row, bool rewarded) const {
    const Resets resets = buffer.options_.resets;
    if (resets == Resets::kAnnounced || (row.continues && !rewarded)) return true;
    if (resets == Resets::kInferred) return false;

    if (!row.continues && row.excess_gaps < kNoisy) {
      if (rewarded || (flags(i - envs()) & kNoGap && !next_obs_is_zeroed(i - envs()))) return false;
    } else if (!rewarded || row.rewarded_resets == RewardedResets::kYes) {
      return true;
    } else {
      // Only the reward speaks for a reset by hand, and that needs an obs at which episodes start.
      if (row.continues && !is_known_start(i)) return true;
      if (row.rewarded_resets == RewardedResets::kNo) return false;
    }
    fail<ValueError>(row.continues ? "reward: is not 0" : "obs: is not the final observation",
                     buffer.place_of(steps, first_index + i),
                     ", in the step after an episode's end. It may follow a reset by hand, or be "
                     "the environment's own reset with noise or a shaped reward.",
                     kHowToChoose);
  }

  int64_t envs() const { return buffer.options_.num_envs; }
  size_t parts() const { return buffer.options_.observation.size(); }

  const uint8_t* stored(int64_t i) const {
    const RowRing& rows = buffer.rows_;
    return i < -rows.filled() ? buffer.blank_row_.data() : rows[rows.slot_of(rows.next_id() + i)];
  }

  const uint8_t* incoming(int64_t i, size_t column) const {
    return buffer.value_at(steps, column, first_index + i);
  }

  // Whether a stored episode starts from the obs of row `i`. This scans the buffer, but fails only
  // once, as resets are then known to have rewards.
  bool is_known_start(int64_t i) const {
    for (int64_t earlier = i - 1; earlier >= -buffer.rows_.filled(); --earlier) {
      const bool linked = earlier < 0 ? flags(earlier - envs()) & kLinked : plans[earlier].linked;
      if (flags(earlier) & kReal && !linked && starts_from(i, earlier, false)) return true;
    }
    return false;
  }

  // Whether the obs of the new row `i` is, bit for bit, the obs or next_obs of row `earlier`.
  bool starts_from(int64_t i, int64_t earlier, bool next_obs) const {
    for (size_t part = 0; part < parts(); ++part) {
      const size_t c = part + (next_obs ? parts() : 0);
      const ReplayColumn& column = buffer.columns_[c];
      const uint8_t* obs = incoming(i, part);
      const uint8_t* other =
          earlier < 0 ? stored(earlier) + column.span.offset : incoming(earlier, c);
      if (earlier < 0 && column.frames ? !column.frames->equals(other, obs)
                                       : std::memcmp(other, obs, column.bytes)) {
        return false;
      }
    }
    return true;
  }

  // Some loops blank an episode's last next_obs. A stored frame of zeros has the number 0.
  bool next_obs_is_zeroed(int64_t i) const {
    for (size_t c = parts(); c < 2 * parts(); ++c) {
      const ReplayColumn& column = buffer.columns_[c];
      const uint8_t* begin = i < 0 ? stored(i) + column.span.offset : incoming(i, c);
      const uint8_t* end = begin + (i < 0 ? column.span.bytes : column.bytes);
      if (std::any_of(begin, end, [](uint8_t byte) { return byte != 0; })) return false;
    }
    return true;
  }
};

inline void ReplayBuffer::add_row(const fastrl_steps& steps, int64_t index, int64_t env,
                                  const RowPlan& plan) {
  const int64_t id = rows_.next_id(), slot = rows_.next_slot(), envs = options_.num_envs;
  const float reward = steps.reward[index];
  const bool real = plan.flags & kReal;

  // The environment's previous row may be in the very slot that this one takes.
  uint8_t* previous = id < envs ? nullptr : rows_[rows_.slot_of(id - envs)];
  if (plan.linked) previous[kFlagsOffset] |= kLinked;

  uint8_t* row = rows_[slot];
  size_ += real - (id >= rows_.capacity() && rows_.has(slot, kReal));
  if (real) {
    std::memcpy(row + kRewardOffset, &reward, sizeof reward);
    store_columns(row, plan.continues ? previous : nullptr, steps, index);
  } else {
    std::memset(row, 0, rows_.stride());
  }
  row[kFlagsOffset] = plan.flags;
  if (priorities_) priorities_->append(slot, real ? max_priority_ : PriorityTree::kVacant);
  excess_gaps_[env] = plan.excess_gaps;
  rewarded_resets_ = plan.rewarded_resets;
  rows_.advance();
}

inline void ReplayBuffer::store_columns(uint8_t* row, const uint8_t* continued,
                                        const fastrl_steps& steps, int64_t index) {
  const size_t parts = options_.observation.size();
  for (size_t c = 0; c < columns_.size(); ++c) {
    const auto& [bytes, span, frames, is_next] = columns_[c];
    const uint8_t* value = value_at(steps, c, index);
    if (!frames) {
      copy_column(row + span.offset, value, bytes);
    } else if (!is_next) {
      const int64_t next = columns_[parts + c].span.offset;
      frames->store(rows_.next_id(), value, value_at(steps, parts + c, index),
                    continued ? continued + next : nullptr, row + span.offset, row + next);
    }
  }
}

// Flattened, as a row takes only as long as a few calls.
[[gnu::flatten]] void ReplayBuffer::add_checked(const fastrl_steps& steps, int64_t begin,
                                                int64_t end) {
  const int64_t envs = options_.num_envs, first = begin * envs, rows = (end - begin) * envs;

  // Under these options, a row after an episode's end can have two readings. So that its refusal
  // changes nothing, the rows are then all planned before any is stored.
  std::vector<RowPlan> plans;
  if (options_.resets_take_a_step && options_.resets == Resets::kUnstated &&
      Timeline{*this, steps, first, nullptr}.follows_an_end(rows)) {
    plans.resize(rows);
    const Timeline timeline{*this, steps, first, plans.data()};
    for (int64_t i = 0; i < rows;) {
      for (int64_t env = 0; env < envs; ++env, ++i) plans[i] = timeline.plan(i, env);
    }
  }

  for (int64_t index = first; index < end * envs;) {
    for (const auto& frames : frames_) frames->reserve(envs);
    for (int64_t env = 0; env < envs; ++env, ++index) {
      if (plans.empty()) {
        add_row(steps, index, env, Timeline{*this, steps, index, nullptr}.plan(0, env));
      } else {
        add_row(steps, index, env, plans[index - first]);
      }
    }
    for (const auto& frames : frames_) frames->release_before(rows_.oldest_id());
  }
}

void ReplayBuffer::mark_reset(const uint8_t* mask) {
  const int64_t envs = options_.num_envs;
  for (int64_t env = 0; env < envs && rows_.filled(); ++env) {
    if (mask[env]) rows_[rows_.slot_of(rows_.next_id() - envs + env)][kFlagsOffset] |= kResetByHand;
  }
}

void ReplayBuffer::check_links() const {
  if (options_.resets != Resets::kUnstated) return;
  const auto worst = std::max_element(excess_gaps_.begin(), excess_gaps_.end());
  if (*worst < kMostlyGaps) return;
  fail<ValueError>(
      "n_step, length: need to know where episodes break, but most steps",
      options_.num_envs > 1 ? concat(" of environment ", worst - excess_gaps_.begin()) : "",
      " have an obs that is not the next_obs before it. That may be noise or renormalisation, or "
      "the steps may be unrelated.",
      kHowToChoose);
}

}  // namespace fastrl
