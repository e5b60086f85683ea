// MPC's quadratic program in the multipliers of its bounds alone, by the dual active-set method of
// Goldfarb and Idnani.
//
// How each bounded value responds to a force on another is the same from call to call, so once that
// is known a change of the active set costs a few hundred operations. But the responses square the
// problem's condition, so the answer is only a proposal, which the caller checks on the path.
#pragma once

#include <vector>

#include "control/mpc/bounds.h"
#include "control/mpc/closed_loop.h"

namespace fastrl::mpc {

// A quantity is an entry at a step: number j has the bounds 2j and 2j + 1. The members are open to
// the kernels of condensed_simd.h.
class Condensed {
 public:
  // Beyond these, memory and time outgrow those of the recursion in least_squares.h.
  static constexpr int64_t kMostQuantities = 1024;
  static constexpr int kMostActive = 120;

  // Both must outlive it, and the bounded entries must stay the same.
  Condensed(ClosedLoop& loop, const Bounds& bounds);

  enum class Ending { kMinimum, kConflict, kAbandoned };

  // Starts from `holds`, and leaves there those of a minimum. `soft` lets the task's bounds yield.
  Ending solve(const double* state, bool soft, std::vector<Hold>& holds);

  // After a minimum with no soft bounds: puts its path into the loop and into `values`.
  void follow(const double* state);
  // After a conflict: the bounds that seem to contradict each other.
  std::vector<Hold> conflict() const;

  // How far a unit of force on quantity j moves each quantity the other way.
  const double* compliance(int j);

  ClosedLoop& loop;
  const Bounds& bounds;
  const int quantities;
  Array2d by_quantity;
  double* unforced;  // On the LQR's path, with the forces of the bounds that yield.
  double* values;    // With the multipliers too.
  double *lower, *upper;
  double* inverse_units;  // Negated while a quantity is held, so that it is never the worst.
  double* most_forces;    // The multiplier at which it yields.
  // 1 if the upper bound yields, -1 if the lower does. It then acts as its own mirror image: the
  // value must stay beyond it, and a multiplier on that takes back some of the force.
  std::vector<int> yields;

  std::vector<int> active;  // The numbers of the bounds.
  Array2d by_active;
  double* multipliers;
  double* direction;  // How fast they fall as that of the entering bound rises.
  int entering = 0;
  Array2d inverse_root;  // The square J whose J'J inverts the active bounds' compliance.

 private:
  void read_path(double factor, double* out) const;

  std::vector<Array<double>> compliances_;  // Each is found when it is first needed.
  bool disturbed_ = false;                  // Finding one has overwritten the path of the LQR.
};

}  // namespace fastrl::mpc
