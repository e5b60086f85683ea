// The contract between learners and environments: two C functions over the arrays of a batch.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <vector>

#include "base/random.h"

namespace fastrl {

// Each array has a row per copy, and each copy is one running copy of the environment.
// fastrl/envs/_lanes.py mirrors this layout.
struct Lanes {
  const void* context;  // The environment's own.
  void* failure;        // Where a function that fails may leave its reason.
  int64_t* state;  // `state_size` words: all that changes, in whatever type the functions like.
  Random* random;
  void* action;       // One int64 if actions are discrete, else `action_size` doubles.
  void* observation;  // `observation_size` int64s from 0 if discrete, else doubles.
  uint8_t* mask;      // A flag per action, true where it is allowed.
  double* reward;
  uint8_t* terminated;  // The task is over, and nothing follows.
  uint8_t* truncated;   // The episode is cut short. Copies sets this at the time limit.
  bool masked;          // Whether `mask` is written. `reset` may turn it on.
};

struct Layout {
  int64_t state_size;
  int64_t observation_size;
  std::vector<int64_t> observation_counts;  // The values each entry takes. Empty for a vector.
  int64_t action_size;
  int64_t actions;  // 0 for a vector.
  bool masked;
  std::vector<int64_t> observation_starts{};  // What each discrete entry counts from. Empty for 0.

  // A discrete entry as the environment's author knows it.
  int64_t own_value(int64_t entry, int64_t value) const {
    return observation_starts.empty() ? value : uint64_t(value) + observation_starts[entry];
  }
};

// Never changes once made, so threads may share one, each with a Copies of its own.
struct Environment {
  // Works on the copies from `begin` to `end`, and returns 0 if it failed.
  using Function = int32_t (*)(Lanes* copies, int64_t begin, int64_t end);

  Layout layout;
  Function reset = nullptr;  // Writes `state`, `observation` and `mask`.
  Function step = nullptr;   // Reads `action`, and also writes `reward` and `terminated`.
  const void* context = nullptr;
  void* failure = nullptr;
  bool needs_host = false;  // It calls the interpreter: keep to one copy on the calling thread.

  virtual ~Environment() = default;

  // Throws the reason why a function returned 0.
  virtual void rethrow() const { throw std::runtime_error("env: a function failed"); }
};

// An environment gave something that the contract forbids. The caller adds the step.
struct BadOutput : std::invalid_argument {
  using invalid_argument::invalid_argument;
};

}  // namespace fastrl
