// A priority per slot, in a tree of sums whose nodes are one cache line of eight children.
//
// A sum is always recomputed from its children, so the tree depends on its leaves alone and cannot
// drift. Batches go through it a level at a time, which keeps many cache misses in flight.
#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "base/memory.h"
#include "base/random.h"

namespace fastrl {

// values[i] = values[i] ** exponent for values >= 0, within 1e-12 relative. Zero stays zero.
void raise_to(double* values, int64_t count, double exponent);

class PriorityTree {
 public:
  // No sum of priorities up to this can overflow.
  static constexpr double kMaxPriority = 1e290;

  // The priority of a slot without a transition: a zero that `assign` leaves alone.
  static constexpr double kVacant = -0.0;

  explicit PriorityTree(int64_t capacity);

  // Sets the slot after the one set last. The sums above it are stale until update_sums().
  void append(int64_t slot, double priority);
  void update_sums();

  // These need sums that are up to date. The arrays are (count). `assign` overwrites `slots`, and
  // the last of a repeated slot wins.
  double total() const;
  void assign(int64_t* slots, const double* priorities, int64_t count);
  void draw(Random& random, int64_t* slots, int64_t count) const;

  double* leaves() { return levels_[0].data(); }
  const double* leaves() const { return levels_[0].data(); }
  bool vacant(int64_t slot) const { return std::signbit(leaves()[slot]); }
  int64_t nbytes() const { return filled_ * sizeof(double) * 8 / 7; }

 private:
  void resum(int64_t first_slot, int64_t last_slot);
  void descend(double* targets, int64_t* slots, int count) const;

  std::vector<Array<double>> levels_;  // From the leaves up to a single node.
  int64_t capacity_;
  int64_t filled_ = 0;
  int64_t first_stale_ = 0;
  int64_t stale_ = 0;
};

}  // namespace fastrl
