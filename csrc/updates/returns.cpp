#include "updates/returns.h"

#include <atomic>
#include <cmath>
#include <limits>
#include <vector>

#include "base/errors.h"
#include "base/interrupt.h"
#include "base/memory.h"
#include "base/threads.h"

#define FASTRL_KERNELS "updates/returns_simd.h"
#include "base/each_level.h"

namespace fastrl {
namespace {

// An action's number shares a vector lane's width with a float.
constexpr int64_t kMostActions = 1 << 30;

// A block reads at least this many numbers, and runs of environments long enough to be prefetched.
constexpr int64_t kBlockItems = 1 << 15, kBlockEnvs = 1024;

template <class Body>
bool all_blocks(int64_t count, int64_t grain, const Body& body) {
  std::atomic<bool> all{true};
  parallel_for(count, grain, [&](int64_t begin, int64_t end) {
    if (!body(begin, end)) all = false;
  });
  return all;
}

}  // namespace

template <class T>
bool estimate_returns(const Rollout<T>& rollout, const ReturnOptions& options) {
  if (rollout.steps == 0) return true;
  const auto estimate = (*FASTRL_DISPATCH(kEstimators<T>))[int(options.estimator)];
  const int64_t grain = kBlockEnvs * count_blocks(kBlockItems / kBlockEnvs, rollout.steps);
  return all_blocks(rollout.envs, grain, [&](int64_t begin, int64_t end) {
    return estimate(rollout, options, begin, end);
  });
}

template <class T, class Q>
bool q_targets(const TargetBatch<T, Q>& batch) {
  if (batch.actions > kMostActions) {
    fail<ValueError>("next_q: may have ", kMostActions, " actions, not ", batch.actions);
  }
  const auto targets = FASTRL_DISPATCH(target_rows<T, Q>);
  return all_blocks(batch.count, count_blocks(4 * kBlockItems, batch.actions + 16),
                    [&](int64_t begin, int64_t end) { return targets(batch, begin, end); });
}

template bool estimate_returns(const Rollout<float>&, const ReturnOptions&);
template bool estimate_returns(const Rollout<double>&, const ReturnOptions&);
template bool q_targets(const TargetBatch<float, float>&);
template bool q_targets(const TargetBatch<double, float>&);
template bool q_targets(const TargetBatch<double, double>&);

}  // namespace fastrl
