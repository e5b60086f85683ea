// Tests the error of each state's value against its own scale W: the discounted sum of |rewards|
// from it on.
//
// Say that a backup moves no state by more than c W. The error in a state is the discounted sum of
// the moves ahead of it, and step t adds at most c min(W, discount^t max W) to that. So the error
// is at most c W (1 + log(max W / W)) / (1 - discount), whatever the size of the other states.
#pragma once

#include <algorithm>
#include <cmath>

#include "base/interrupt.h"
#include "planning/backup.h"

namespace fastrl {

// The input and the result of a backup, with one item for each state, and what bounds its error.
struct BackedUp {
  const double* before;
  const double* after;
  double shift;  // The values are after + shift. Unless it is 0, the moves prove nothing.
  double bound;  // On the error in any state.
};

// The states that neither the bound nor their own moves show to be accurate.
struct Unproven {
  double least_scale = INFINITY;  // Infinite if there are none.
  double largest_move = 0;
  bool at_floor = false;  // Whether a state moved as little as rounding allows, yet too much.

  bool any() const { return least_scale < INFINITY; }
};

class Scales {
 public:
  Scales(const Model& model, double discount, Tolerance error)
      : model_(model), discount_(discount), error_(error), scales_(model.states()) {}

  // Estimates W from below, by `sweeps` of W = |reward| + discount * P W from |values|, on the
  // greedy policy's `chain`.
  void measure(const BackedUp& values, int64_t sweeps = 0, const Model& chain = {}) {
    const int64_t states = model_.states();
    for_each_state(states,
                   [&](int64_t s) { scales_[s] = std::abs(values.after[s] + values.shift); });
    if (sweeps) {
      Array<double> rewards(states), ahead(states);
      backup(chain, nullptr, 0, rewards.data(), nullptr);
      for (int64_t done = 0; done < sweeps; ++done) {
        check_interrupt();
        score_pairs(chain, scales_.data(), discount_, false, ahead.data());
        for_each_state(states, [&](int64_t s) { scales_[s] = std::abs(rewards[s]) + ahead[s]; });
      }
    }

    // A state of scale 0 does not move, so it is as accurate as those that it leads to.
    double least = INFINITY, most = 0;
    for (const double scale : scales_) {
      least = std::min(least, scale > 0 ? scale : INFINITY);
      most = std::max(most, scale);
    }
    const double range = most > 0 ? std::log(most) - std::log(least) : 0;
    const double rounding = (model_.rows->traits().roundings + 2) * kRoundoff;
    const double share = error_.relative * (1 - discount_) / (1 + range) - rounding;
    floored_ = share < 4 * rounding;
    move_ = {std::max(error_.absolute * (1 - discount_), 0x1p14 * kLeastDouble),
             std::max(share, 4 * rounding)};
  }

  Unproven find_unproven(const BackedUp& values) const {
    Unproven found;
    for (int64_t state = 0; state < scales_.size(); ++state) {
      const double scale = of(state, values.after[state] + values.shift);
      if (values.bound <= error_.at(scale)) continue;
      const double move = std::abs(values.after[state] - values.before[state]);
      if (values.shift == 0 && move <= move_.at(scale)) {
        found.at_floor |= floored_ && scale > 0;
      } else {
        found.least_scale = std::min(found.least_scale, scale);
        found.largest_move = std::max(found.largest_move, move);
      }
    }
    return found;
  }

  // Whether rounding keeps the moves from proving the error.
  bool floored() const { return floored_; }

  // A move that is small enough not to stand in the way of the proof.
  Tolerance negligible() const { return {move_.absolute / 4, move_.relative / 4}; }
  double negligible(int64_t state, double value) const { return negligible().at(of(state, value)); }

 private:
  double of(int64_t state, double value) const { return std::max(scales_[state], std::abs(value)); }

  const Model& model_;
  const double discount_;
  const Tolerance error_;
  Tolerance move_;  // A move this small proves `error_`, unless `floored_`.
  bool floored_ = false;
  Array<double> scales_;
};

}  // namespace fastrl
