// The replay buffer. It knows its columns by size alone, and takes no lock: see shared.h for that.
// A call that is refused changes nothing.
//
// Every option is served by one ring of rows. Row `id` belongs to environment id % num_envs, and is
// linked to that environment's next row if that carries on its episode, as add.cpp decides.
// Returns and sequences follow the links when they are sampled.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "base/random.h"
#include "fastrl.h"
#include "replay/frames.h"
#include "replay/priorities.h"
#include "replay/rows.h"

namespace fastrl {

// One array of an observation. With `frames` above 0 it is kept in a FrameStore, and not in the
// row.
struct ObservationPart {
  int64_t bytes = 0;  // Of the whole array, for one environment.
  int64_t frames = 0;
  int64_t runs = 1;  // The product of the axes before the one that the frames lie along.
};

// A transition is drawn in proportion to (|error| + epsilon) ** alpha.
struct PriorityRule {
  double alpha;
  double epsilon;
};

// How a reset by hand shows: only in the flags and mark_reset, or also in the steps that follow it.
enum class Resets { kUnstated, kAnnounced, kInferred };

// Whether any row that was left out as an environment's own reset has had a reward.
enum class RewardedResets : uint8_t { kUnknown, kNo, kYes };

// A call's columns are the parts of obs, then those of next_obs, then the others.
struct ReplayOptions {
  int64_t capacity = 0;  // In rows, over all environments.
  std::vector<ObservationPart> observation;
  std::vector<int64_t> other_bytes;  // The action, and any extra fields.
  int64_t num_envs = 1;
  int64_t n_step = 1;
  std::optional<double> discount;
  bool resets_take_a_step = false;  // The row after an episode's end is no transition.
  std::optional<PriorityRule> priority;
  Resets resets = Resets::kUnstated;
};

// What a checkpoint holds besides rows, frames and priorities: the random state, the next id, the
// largest priority, each FrameStore's begin and end, and add.cpp's excess gaps and rewarded resets.
using ReplayCursor = std::tuple<std::array<uint64_t, 4>, int64_t, double,
                                std::vector<std::array<int64_t, 2>>, std::vector<int32_t>, uint8_t>;

struct ReplayColumn {
  int64_t bytes;  // Of one transition's value in a step or a batch.
  RowSpan span;
  FrameStore* frames;  // If set, the row holds frame numbers.
  bool from_last_row;  // A batch takes it from the last row of an n-step window.
};

class ReplayBuffer {
 public:
  ReplayBuffer(const ReplayOptions& options, Random random);

  // fastrl.h gives the shapes of steps and batches. `ids` and `errors` are (count).
  void add(const fastrl_steps& steps);
  void sample(const fastrl_batch& batch);
  void update_priorities(int64_t count, const int64_t* ids, const double* errors);

  // `mask` (num_envs) says which environments have been reset by hand since their last step.
  void mark_reset(const uint8_t* mask);

  int64_t size() const { return size_; }
  int64_t next_id() const { return rows_.next_id(); }
  int64_t nbytes() const;

  // `add` and `sample` in stages. After update_sums, several threads can sample at once.
  void check(const fastrl_steps& steps) const;
  void add_checked(const fastrl_steps& steps, int64_t begin, int64_t end);
  void update_sums();
  void check(const fastrl_batch& batch) const;
  void sample_checked(const fastrl_batch& batch, Random& random) const;
  Random spawn_random();

  // About how much a call copies. These read nothing that changes.
  double step_bytes() const { return transition_bytes_ * options_.num_envs; }
  double batch_bytes(const fastrl_batch& batch) const;

  const ReplayOptions& options() const { return options_; }
  const std::vector<ReplayColumn>& columns() const { return columns_; }
  const RowRing& rows() const { return rows_; }
  RowRing& rows() { return rows_; }
  const std::vector<std::unique_ptr<FrameStore>>& frames() const { return frames_; }
  const std::optional<PriorityTree>& priorities() const { return priorities_; }

  // To restore a checkpoint: reopen a new buffer, fill its rows, frames and leaves, then verify it.
  ReplayCursor cursor() const;
  void reopen(const ReplayCursor& cursor);
  void verify();

 private:
  // What becomes of a new row, and what the buffer will know once it is added.
  struct RowPlan {
    int32_t excess_gaps;
    RewardedResets rewarded_resets;
    uint8_t flags;
    bool continues;  // Its obs is the previous row's next_obs, bit for bit.
    bool linked;     // The previous row's episode goes on into it.
  };
  struct Timeline;

  void check_links() const;
  [[gnu::cold]] std::string place_of(const fastrl_steps& steps, int64_t index) const;

  const uint8_t* value_at(const fastrl_steps& steps, size_t column, int64_t index) const {
    return static_cast<const uint8_t*>(steps.columns[column]) + index * columns_[column].bytes;
  }
  void add_row(const fastrl_steps& steps, int64_t index, int64_t env, const RowPlan& plan);
  void store_columns(uint8_t* row, const uint8_t* continued, const fastrl_steps& steps,
                     int64_t index);

  int64_t n_step_of(const fastrl_batch& batch) const;
  int64_t slot_holding(int64_t id) const;
  void draw_uniformly(Random& random, int64_t* slots, int64_t count) const;
  void draw_by_priority(const fastrl_batch& batch, Random& random, int64_t* slots) const;
  void gather(const fastrl_batch& batch, const int64_t* slots, int64_t count) const;

  ReplayOptions options_;
  RowRing rows_;
  std::vector<ReplayColumn> columns_;
  std::vector<std::unique_ptr<FrameStore>> frames_;
  std::optional<PriorityTree> priorities_;
  std::vector<uint8_t> blank_row_;  // Pads sequences.
  double transition_bytes_ = kColumnsOffset;
  Random random_;
  int64_t size_ = 0;
  double max_priority_ = 1;  // The largest ever held, which new transitions get.

  std::vector<int32_t> excess_gaps_;  // (num_envs)
  int32_t steps_that_fit_;
  RewardedResets rewarded_resets_ = RewardedResets::kUnknown;
};

}  // namespace fastrl
