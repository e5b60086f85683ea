// Returns and value targets. Arithmetic is in double, with the same bits at any ISA level.
//
// Each call returns whether all that it wrote is finite. Bad input is made to show there, so that
// no pass is spent on checking it.
#pragma once

#include <cstdint>

namespace fastrl {

enum class Estimator { kDiscounted, kNStep, kLambda, kGae, kVTrace };

struct ReturnOptions {
  Estimator estimator;
  double discount;
  double trace_decay;
  int64_t n_step;
  double max_ratio;
  double max_trace_ratio;
};

// Row-major arrays of shape (steps, envs), where row t is the outcome of step t. Those that an
// estimator does not use may be null.
template <class T>
struct Rollout {
  int64_t steps;
  int64_t envs;
  const T* rewards;
  const T* values;       // Of the observation that the step started from.
  const T* next_values;  // Of the one that it led to.
  const T* ratios;       // The action's probability under the learned policy over the acting one.
  const uint8_t* terminated;
  const uint8_t* truncated;
  T* returns;     // Written by all but kGae.
  T* advantages;  // Written by kGae and kVTrace.
};

template <class T>
bool estimate_returns(const Rollout<T>& rollout, const ReturnOptions& options);

// Q values are of shape (count, actions), and all else of shape (count,).
template <class T, class Q>
struct TargetBatch {
  int64_t count;
  int64_t actions;
  const T* rewards;
  const Q* next_q;
  const Q* choosing_q;  // If set, it picks the action that next_q values.
  const uint8_t* terminated;
  const T* discounts;  // If set, in place of `discount`.
  T* targets;
  double discount = 0;
};

template <class T, class Q>
bool q_targets(const TargetBatch<T, Q>& batch);

}  // namespace fastrl
