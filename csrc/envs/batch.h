// Running copies of one environment: their arrays, their time limit, and the checks on what they
// give.
#pragma once

#include <cmath>
#include <cstring>
#include <memory>
#include <vector>

#include "base/errors.h"
#include "envs/environment.h"

namespace fastrl {

// Throws BadOutput unless `value`, which counts from 0, is one that a discrete entry takes.
void require_in_range(const Layout& layout, int64_t entry, int64_t value);

// What `reset` and `step` leave is safe to use: rewards and vectors are finite, discrete values are
// in range, and a lane that has not terminated allows an action. Otherwise they throw BadOutput.
class Batch {
 public:
  static constexpr int64_t kNoLimit = INT64_MAX;

  Batch(std::shared_ptr<const Environment> environment, int64_t count, int64_t time_limit);
  Batch(const Batch&) = delete;
  Batch& operator=(const Batch&) = delete;

  // Carries on under other functions or parameters, which must have the same layout.
  void bind(std::shared_ptr<const Environment> environment);

  // A lane's episodes depend on its seed and its actions alone.
  void seed(int64_t lane, uint64_t seed);

  void reset(int64_t begin, int64_t end) {
    call(environment_->reset, begin, end);
    for (int64_t lane = begin; lane < end; ++lane) {
      terminated[lane] = truncated[lane] = false;
      age[lane] = 0;
      check_observation(lane);
    }
  }

  // The caller writes allowed actions first, and resets a lane once it has ended.
  void step(int64_t begin, int64_t end) {
    call(environment_->step, begin, end);
    const bool checked = !masked() && finite_vectors(begin, end);
    for (int64_t lane = begin; lane < end; ++lane) {
      if (++age[lane] >= time_limit) truncated[lane] = true;
      if (!std::isfinite(reward[lane])) fail<BadOutput>("the reward is ", reward[lane]);
      if (!checked) check_observation(lane);
    }
  }

  // Also sets the lane's `index`.
  void check_observation(int64_t lane) {
    if (only_count_ && uint64_t(discrete_observation[lane]) < only_count_) {
      index[lane] = discrete_observation[lane];
    } else {
      check_entries(lane);
    }
    if (masked()) check_mask(lane);
  }

  const Environment& environment() const { return *environment_; }
  bool ended(int64_t lane) const { return terminated[lane] | truncated[lane]; }
  bool masked() const { return lanes_.masked; }

  const Layout layout;
  const int64_t count;
  const int64_t time_limit;

  // The arrays of Lanes, which keep their sizes. Of each discrete and vector pair, one is empty.
  std::vector<int64_t> state, discrete_action, discrete_observation;
  std::vector<double> vector_action, vector_observation, reward;
  std::vector<uint8_t> mask, terminated, truncated;
  std::vector<Random> random;
  std::vector<int64_t> age;    // Steps since the reset.
  std::vector<int64_t> index;  // A discrete observation as one number, in row-major order.

 private:
  void call(Environment::Function function, int64_t begin, int64_t end) {
    if (!function(&lanes_, begin, end)) environment_->rethrow();
  }

  // One pass over all the lanes, with no branch. Only a full exponent carries into the top bit.
  bool finite_vectors(int64_t begin, int64_t end) const {
    if (vector_observation.empty()) return false;
    constexpr uint64_t kExponent = 0x7ffull << 52;
    uint64_t carries = 0;
    for (int64_t i = begin * layout.observation_size; i < end * layout.observation_size; ++i) {
      uint64_t bits;
      std::memcpy(&bits, &vector_observation[i], sizeof bits);
      carries |= (bits & kExponent) + (1ull << 52);
    }
    return !(carries >> 63);
  }

  void check_entries(int64_t lane);
  void check_mask(int64_t lane) const;

  std::shared_ptr<const Environment> environment_;
  Lanes lanes_{};
  uint64_t only_count_ = 0;  // Set if the observation is a single discrete value.
};

}  // namespace fastrl
