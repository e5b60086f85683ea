// The bounds of a task, as MPC's solvers number them.
#pragma once

#include <cstdint>
#include <vector>

namespace fastrl::mpc {

enum class Hold : char {
  kOff,
  kActive,
  kYielding,  // A soft bound that is exceeded, and pushes back with its full force.
};

// Each step has two bounds for every entry that is bounded at any step: the lower, then the upper.
// So bound `at` has the step at / count() and the opposite at ^ 1.
struct Bounds {
  int count() const { return 2 * entries.size(); }            // In one step.
  int entry(int b) const { return entries[b / 2]; }           // Of bound b of a step.
  static double sign(int64_t at) { return at % 2 ? 1 : -1; }  // Of an excess.

  std::vector<int> entries;
  std::vector<double> limits;  // (T, count), from the centre. Infinite where there is none.
};

}  // namespace fastrl::mpc
