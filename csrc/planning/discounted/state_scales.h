// Tests the error of each state's value against its own scale W: the discounted sum of |rewards|
// from it on.
//
// Say that a backup moves no state by more than c W. The error in a state is the discounted sum of
// the moves ahead of it, and step t adds at most c min(W, discount^t max W) to that. So the error
// is at most c W (1 + log(max W / W)) / (1 - discount), whatever the size of the other states.
#pragma once

#include <algorithm>
#include <cmath>

#include "planning/backup.h"

namespace fastrl {

// The input and the result of a backup, with one item for each state, and what bounds its error.
struct BackedUp {
  const double* before;
  const double* after;
  const int32_t* choices;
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
  Scales(const Model& model, double discount, Tolerance error);

  // Estimates W from below, by `sweeps` of W = |reward| + discount * P W from |values|.
  void measure(const BackedUp& values, int64_t sweeps);

  Unproven find_unproven(const BackedUp& values) const;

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
