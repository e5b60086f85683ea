// A linear plant with bounds, and the LQR that would be best without them.
#pragma once

#include <cstdint>

namespace fastrl::mpc {

// Dense row-major arrays, which the caller owns. A point is a state and an input side by side, and
// an entry is one of its n + m coordinates.
struct Problem {
  int size() const { return states + inputs; }

  int states;  // n
  int inputs;  // m
  int64_t horizon;
  const double* plant;        // (n, n + m): [A B]
  const double* drift;        // (n)
  const double* gains;        // (T, m, n): the LQR's K
  const double* costs_to_go;  // (T + 1, n, n): its X
  const double* roots;        // (T, m, m): the upper triangular U with U'U = R + B'XB
  const double* lower;        // (n + m), infinite where there is no bound
  const double* upper;        // (n + m)
  const double* units;        // (n + m): about how far each entry can be moved at a cost of 1
  const double* reach;        // (n + m, m): about how far a unit of each input moves each entry
};

}  // namespace fastrl::mpc
