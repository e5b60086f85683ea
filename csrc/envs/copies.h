// Running copies of one environment: their arrays, their time limit, and checks on their output.
#pragma once

#include <algorithm>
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
// in range, and a copy that has not terminated allows an action. Otherwise they throw BadOutput.
// Threads may work on disjoint ranges of copies at once, if the environment `allows_threads`.
class Copies {
 public:
  static constexpr int64_t kNoLimit = INT64_MAX;

  Copies(std::shared_ptr<const Environment> environment, int64_t count, int64_t time_limit);
  Copies(const Copies&) = delete;
  Copies& operator=(const Copies&) = delete;

  // Carries on under other functions or parameters, which must have the same layout.
  void bind(std::shared_ptr<const Environment> environment);

  // Restarts one copy's random stream. Its episodes depend only on this seed and on its actions.
  void seed(int64_t copy, uint64_t seed);

  // This and `step` work on the copies numbered from `begin` up to, but not including, `end`.
  void reset(int64_t begin, int64_t end) {
    for (int64_t copy = begin; copy < end; ++copy) {
      terminated[copy] = truncated[copy] = false;
      age[copy] = 0;
    }
    run(environment_->reset, begin, end);
    for (int64_t copy = begin; copy < end; ++copy) check_observation(copy);
  }

  // Resets the copies that have ended. A vector environment may instead leave one `idle`. It resets
  // running copies too, if a copy was cut short behind its back, so a new episode shows by `age`.
  void restart(int64_t begin, int64_t end) {
    for (int64_t copy = begin; copy < end; ++copy) {
      if (!ended(copy)) continue;
      if (is_vector()) return restart_vector();
      reset(copy, copy + 1);
    }
  }

  // The caller writes allowed actions first, and resets a copy once it has ended. An idle copy
  // needs no action, and gives no transition: it comes out at its first observation, at age 0.
  void step(int64_t begin, int64_t end) {
    run(environment_->step, begin, end);
    const bool checked = !masked() && finite_vectors(begin, end);
    for (int64_t copy = begin; copy < end; ++copy) {
      if (++age[copy] >= time_limit) truncated[copy] = true;
      if (!std::isfinite(reward[copy])) fail<BadOutput>("the reward is ", reward[copy]);
      if (!checked) check_observation(copy);
    }
  }

  // Checks the observation and the mask of one copy, and sets its `index`.
  void check_observation(int64_t copy) {
    if (only_count_ && uint64_t(discrete_observation[copy]) < only_count_) {
      index[copy] = discrete_observation[copy];
    } else {
      check_entries(copy);
    }
    if (masked()) check_mask(copy);
  }

  // Runs `call`. Its failure leaves these copies half done, so it marks them as needing a reset.
  template <class Call>
  void ending_on_failure(int64_t begin, int64_t end, Call call) {
    try {
      call();
    } catch (...) {
      std::fill(truncated.begin() + begin, truncated.begin() + end, true);
      if (is_vector()) std::fill(state.begin(), state.end(), 0);  // It starts over, from seeds.
      throw;
    }
  }

  const Environment& environment() const { return *environment_; }
  bool ended(int64_t copy) const { return terminated[copy] | truncated[copy]; }
  bool idle(int64_t copy) const { return is_vector() && state[copy] == Environment::kIdle; }
  bool is_vector() const { return bool(environment_->restart); }
  bool masked() const { return arrays_.masked; }

  const Layout layout;
  const int64_t count;
  const int64_t time_limit;

  // The arrays of CopyArrays, which keep their sizes. Only one kind of action and one kind of
  // observation is not empty.
  std::vector<int64_t> state, discrete_action, discrete_observation;
  std::vector<double> vector_action, vector_observation, reward;
  std::vector<uint8_t> byte_observation, mask, terminated, truncated;
  std::vector<Random> random;
  std::vector<int64_t> age;    // (count): the steps since the reset.
  std::vector<int64_t> index;  // (count): a discrete observation as one number, in row-major order.

 private:
  // A call writes to its frame, so one that may have company on other threads takes a copy.
  void run(const Callback<CopyArrays>& callback, int64_t begin, int64_t end) {
    if (one_thread_) return callback(arrays_, begin, end);
    CopyArrays frame = arrays_;
    callback(frame, begin, end);
  }

  // Checks all the vectors in one pass with no branch: adding 1 to an exponent carries into the top
  // bit only for an infinity or a NaN.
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

  void restart_vector();
  void check_entries(int64_t copy);
  void check_mask(int64_t copy) const;

  std::shared_ptr<const Environment> environment_;
  std::vector<std::shared_ptr<void>> objects_;  // They go before the environment that made them.
  CopyArrays arrays_{};
  bool one_thread_ = true;
  uint64_t only_count_ = 0;  // The number of observations if each is one integer, and else 0.
};

}  // namespace fastrl
