// The contract between learners and environments: two callbacks over the arrays of its copies.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <numeric>
#include <stdexcept>
#include <vector>

#include "base/callback.h"
#include "base/random.h"

namespace fastrl {

// Each array has a row for each running copy of the environment, whose sizes Layout gives.
// fastrl/envs/_loops.py lists the same fields.
struct CopyArrays : Frame {
  int64_t* state;  // `state_size` words: all that changes, in whatever type the functions like.
  Random* random;
  void* action;       // One int64 if actions are discrete, else `action_size` doubles.
  void* observation;  // `observation_size` int64s from 0 if discrete, else doubles or bytes.
  uint8_t* mask;      // `mask_size` flags, true where an action or a choice's value is allowed.
  double* reward;
  uint8_t* terminated;            // The task is over, and nothing follows.
  uint8_t* truncated;             // The episode is cut short. Copies sets this at the time limit.
  bool masked;                    // Whether `mask` is written. `reset` may turn it on.
  int64_t* age;                   // The steps since the reset. Only a vector environment writes it.
  std::shared_ptr<void>* object;  // A simulator's own, which `reset` may make. It starts as null.
};

// The sizes of one copy's rows.
struct Layout {
  int64_t state_size;
  int64_t observation_size;
  std::vector<int64_t> observation_counts;  // The values each entry takes. Empty for a vector.
  int64_t action_size;
  int64_t actions = 0;  // 0 for a vector.
  bool masked;
  std::vector<int64_t> observation_starts{};  // What each discrete entry counts from. Empty for 0.
  // A vector action starts with one entry for each of these choices, which is below its count.
  std::vector<int64_t> choice_counts{};
  bool observes_bytes = false;  // Only a Python environment's vectors may be so.
  // A flag for each action, or else for each value of each choice, end to end.
  int64_t mask_size = std::accumulate(choice_counts.begin(), choice_counts.end(), actions);

  // A discrete entry as the environment's author knows it.
  int64_t own_value(int64_t entry, int64_t value) const {
    return observation_starts.empty() ? value : uint64_t(value) + observation_starts[entry];
  }
};

// Never changes once made, so threads may share one.
struct Environment {
  Layout layout;
  Callback<CopyArrays> reset;  // Writes `state`, `observation` and `mask`.
  Callback<CopyArrays> step;   // Reads `action`, and also writes `reward` and `terminated`.
  bool needs_host = false;     // It calls the interpreter: keep to the calling thread.
  bool thread_safe = true;     // Otherwise too, keep to the calling thread.
  bool has_objects = false;    // Its episodes are in `object`, where no checkpoint can hold them.
  int64_t most_copies = INT64_MAX;

  // Only a vector environment has this. Each of its three calls takes all the copies, and writes
  // all their rows. This one starts the episodes that can start without a step. It leaves any other
  // ended copy with kIdle as its state, and the next `step` starts that one.
  Callback<CopyArrays> restart;
  static constexpr int64_t kIdle = 2;

  // Throws if a variable that a user's functions read has changed. May be empty, and needs the GIL.
  std::function<void()> require_unchanged;

  bool allows_threads() const { return thread_safe && !needs_host; }

  virtual ~Environment() = default;
};

// The callback that runs `kMethod(copies, begin, end)` on `self`, for an environment written in
// C++.
template <auto kMethod, class Self>
Callback<CopyArrays> method_callback(const Self* self) {
  const auto call = [](CopyArrays* copies, int64_t begin, int64_t end) {
    (static_cast<const Self*>(copies->context)->*kMethod)(*copies, begin, end);
    return 1;
  };
  return {call, self};
}

// An environment gave something that the contract forbids. The caller adds the step's number.
struct BadOutput : std::invalid_argument {
  using invalid_argument::invalid_argument;
};

}  // namespace fastrl
