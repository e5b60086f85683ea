// A linear plant with bounds, and the finite-horizon LQR that would be best without them.
#pragma once

#include <cstdint>
#include <vector>

#include "base/matrix.h"
#include "control/riccati/riccati.h"

namespace fastrl::mpc {

// It never changes, so any number of solvers can share it. Arrays are dense and row-major, in the
// caller's units. A point is a state and an input side by side, and an entry is one of its n + m
// coordinates.
struct Problem {
  // `stages` has one plant for all T = stages.count steps, and `final_cost` is (n, n). Throws
  // LinAlgError unless the cost is strictly convex in the inputs.
  Problem(const riccati::Problems& stages, const double* final_cost, const double* drift,
          const double* lower, const double* upper);

  int size() const { return states + inputs; }

  int states;                        // n
  int inputs;                        // m
  int64_t horizon;                   // T
  std::vector<double> A, B;          // (n, n) and (n, m)
  std::vector<double> drift;         // (n)
  std::vector<double> lower, upper;  // (n + m), infinite where there is no bound
  Array<double> gains;               // (T, m, n): the LQR's K
  Array<double> costs_to_go;         // (T + 1, n, n): its X
  Array<double> roots;               // (T, m, m): the upper triangular U with U'U = R + B'XB
  std::vector<double> units;  // (n + m): about how far each entry can be moved at a cost of 1
  std::vector<double> reach;  // (n + m, m): about how far a unit of each input moves each entry

 private:
  void factor_curvatures(const double* R);
  void measure_responses();
};

}  // namespace fastrl::mpc
