// Draws from a Model in constant time, by Walker's alias method.
#pragma once

#include <vector>

#include "base/random.h"
#include "planning/model.h"

namespace fastrl {

// A next state that stands for a draw from the start distribution, with the episode going on.
inline constexpr int32_t kRestart = INT32_MAX;

// Every outcome of some pairs: those that terminate, or whose reward depends on the outcome, which
// a Model's rows do not tell. Entries first[i] to first[i + 1] belong to pairs[i]. The caller
// vouches for `pairs` and `first`.
struct OutcomeTable {
  int64_t count = 0;
  const int64_t* pairs = nullptr;
  const int64_t* first = nullptr;
  const int32_t* next = nullptr;
  const double* probability = nullptr;
  const double* reward = nullptr;    // Of each entry. Null if it is always the pair's.
  const bool* terminated = nullptr;  // Of each entry. Null if none does.
};

// Immutable, so threads share one. Its inline methods do not check their arguments.
class Sampler {
 public:
  struct Step {
    double reward;
    int32_t next_state;
    bool terminated;
  };

  // `start` holds each state's probability of being the first.
  Sampler(const Model& model, const OutcomeTable& outcomes, const double* start);

  int64_t states() const { return pairs_->states; }
  int64_t actions() const { return actions_; }
  const Pairs& pairs() const { return *pairs_; }

  bool all_allowed() const { return all_allowed_; }

  // A state's allowed actions, in increasing order, are allowed_action(state, 0 to count - 1).
  int64_t allowed_count(int64_t state) const { return pairs_->end(state) - pairs_->begin(state); }
  int64_t allowed_action(int64_t state, int64_t i) const { return pairs_->action_of(state, i); }

  // The number of a pair, or -1 if it is forbidden.
  int64_t pair(int64_t state, int64_t action) const {
    if (all_allowed_) return state * actions_ + action;
    return pair_of_.size() ? pair_of_[state * actions_ + action] : search(state, action);
  }

  int32_t draw_start(Random& random) const { return draw(start_, random).next_state; }

  // Draws one random number, or none if the outcome is certain. A restart may draw a second.
  Step step(int64_t pair, Random& random) const { return draw(cells_[pair], random); }

 private:
  static constexpr int32_t kUnset = -1;  // In place of a count of slots.

  // A landing is the next state, or its complement if the step terminates.
  struct Cell {
    double reward;
    int32_t place;  // The landing if it is certain, and else the first slot.
    int32_t slots;  // 0 if it is certain.
  };

  struct Slot {
    uint64_t threshold;  // Below it the first landing is taken.
    int32_t landing[2];
  };

  struct Outcome {
    double weight;
    double reward;
    int32_t landing;
  };

  Step draw(const Cell& cell, Random& random) const {
    int32_t landing = cell.place;
    double reward = cell.reward;
    if (cell.slots) {
      const __uint128_t product = __uint128_t{random.next()} * uint32_t(cell.slots);
      const size_t slot = cell.place + size_t(product >> 64);
      const bool second = uint64_t(product) >= slots_[slot].threshold;
      landing = slots_[slot].landing[second];
      if (2 * slot < slot_rewards_.size()) reward = slot_rewards_[2 * slot + second];
      if (__builtin_expect(landing == kRestart, 0)) landing = restart(random);
    }
    return {reward, landing < 0 ? ~landing : landing, landing < 0};
  }

  [[gnu::cold, gnu::noinline]] int32_t restart(Random& random) const { return draw_start(random); }
  int64_t search(int64_t state, int64_t action) const;
  void add_listed(const Model& model, const OutcomeTable& table);
  void add_rows(const Model& model);
  Cell add(std::vector<Outcome>& outcomes, bool own_rewards);

  std::shared_ptr<const Pairs> pairs_;
  int64_t actions_;
  bool all_allowed_;
  Array<int32_t> pair_of_;  // Of every state and action, unless nearly all are forbidden.
  Array<Cell> cells_{pairs_->count()};  // Of each pair.
  Cell start_;
  std::vector<Slot> slots_;
  std::vector<double> slot_rewards_;  // Two for each slot of an OutcomeTable. Those come first.
};

// Columns with one item per step.
struct Trajectory {
  int64_t* state;
  int64_t* action;
  double* reward;
  int64_t* next_state;
  bool* terminated;
  bool* truncated;
};

// Follows a policy, given as a weight for each pair, through as many episodes as fit in `steps`.
// They begin in `start`, or in a drawn state if that is negative. A time limit of 0 is none.
void simulate(const Sampler& sampler, const double* weights, int64_t steps, int64_t start,
              int64_t time_limit, Random random, const Trajectory& out);

}  // namespace fastrl
