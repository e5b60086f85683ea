// The units in which a network sees observations and rewards. They are measured on the buffer's
// rows, which stay raw, so it makes no difference who added those.
#pragma once

#include "deep/off_policy/entry_format.h"
#include "nn/inputs.h"
#include "replay/buffer.h"

namespace fastrl::deep::off_policy {

class Units {
 public:
  Units(EntryFormat format, nn::Inputs inputs)
      : format(std::move(format)), inputs(std::move(inputs)) {}

  // Takes in the rows that have been added since the last call.
  void measure(const ReplayBuffer& buffer);

  // What an output of 1 is worth: the root of the sum of squares of a typical return's discounted
  // rewards. It is at least that of one reward that is not zero, so a sparse one is not magnified.
  double value() const {
    return rewarded ? std::sqrt(squares / std::max(std::min(horizons, rewarded), 1.0)) : 1;
  }

  // The most that a batch's reward can be in these units, unless it is one vast reward whose like
  // has not recurred. The unit has not grown to hold that, so it could swamp all else in a network.
  double most_reward(int64_t n_step) const {
    if (!measures_rewards) return INFINITY;
    return std::max(kMostRewards, kLikeness * n_step * second_largest / value());
  }

  // Whether the entries that never vary have been told from others that do.
  bool knows_constants() const {
    return inputs.moments.count &&
           std::count(inputs.scale.begin(), inputs.scale.end(), 0) < format.count();
  }

  EntryFormat format;  // Its type may change between calls, with the buffer.
  bool measures_observations = false, measures_rewards = false;
  nn::Inputs inputs;
  double squares = 0, rewarded = 0;  // The sum of the squared rewards, and how many were not zero.
  double horizons = 0;  // How many returns the rows amount to: the sum of 1 - discount^2.
  double largest = 0, second_largest = 0;  // Of the rewards' sizes.
  int64_t first_unmeasured = 0;            // A row's id.

 private:
  static constexpr int64_t kMostGathered = 2048;  // Enough observations to tell their outliers by,
  static constexpr int64_t kMostEntries = 1 << 23;  // unless they are large images.
  static constexpr double kMostRewards = 100;       // How many typical rewards one may count for.
  static constexpr double kLikeness = 10;  // Rewards within this factor of each other are alike.

  void measure_rewards();
  void gather(const ReplayColumn& column, const uint8_t* row);
  void observe_gathered();

  Array<uint8_t> entries_{format.count() * 8};  // Room for one observation of any type.
  std::vector<double> gathered_;                // (observations, entries)
  std::vector<double> sizes_;                   // Of the new rewards that are not zero.
};

}  // namespace fastrl::deep::off_policy
