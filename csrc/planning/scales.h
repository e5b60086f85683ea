// Judges each state's value on its own scale W: the discounted sum of |rewards| from it on.
//
// Say that a backup moves no state by more than c W. The error in a state is the discounted sum of
// the moves ahead of it, and step t adds at most c min(W, discount^t max W) to that. So the error
// is at most c W (1 + log(max W / W)) / (1 - discount), whatever the size of the other states.
#pragma once

#include <algorithm>
#include <cmath>

#include "planning/model.h"

namespace fastrl {

// The larger of an amount, and a share of some size.
struct Tolerance {
  double absolute = 0;
  double relative = 0;

  double at(double size) const { return std::max(absolute, relative * size); }
};

// Values that come of a backup, and what is known of their error.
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
  bool at_floor = false;  // Whether some other state passed only because rounding allows no less.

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
  Tolerance move_;  // That proves `error_`, unless it is `floored_`.
  bool floored_ = false;
  Array<double> scales_;
};

}  // namespace fastrl
