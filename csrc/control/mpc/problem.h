// A linear plant with its finite-horizon LQR, and the task that MPC sets it.
#pragma once

#include <cstdint>
#include <vector>

#include "base/matrix.h"
#include "control/riccati/riccati.h"

namespace fastrl::mpc {

using riccati::Stack;

// It never changes, so any number of solvers can share it. Arrays are dense and row-major, in the
// caller's units. A point is a state and an input side by side. The entries, which can be bounded,
// are its n + m coordinates and then the p outputs.
struct Problem {
  // `stages` has the plant for each of T = stages.count steps, `final_cost` is (n, n), and C[t]
  // (p, n) gives the outputs of the state after step t. A, B and C must outlive the problem. Throws
  // LinAlgError unless the cost is strictly convex in the inputs.
  Problem(const riccati::Problems& stages, const double* final_cost, int outputs, Stack C,
          bool incremental);

  int size() const { return states + inputs; }
  int entries() const { return size() + outputs; }
  bool varies() const { return A.stride || B.stride || C.stride; }

  // The first of the m entries that the plant's actuators receive.
  int first_actuator() const { return incremental ? states - inputs : states; }
  // Whether an entry is an actuator's value or its change, as opposed to an effect of those.
  bool is_command(int entry) const { return first_actuator() <= entry && entry < size(); }

  int states;        // n
  int inputs;        // m
  int outputs;       // p
  int64_t horizon;   // T
  bool incremental;  // The inputs are changes, which the last m states add up.
  Stack A, B, C;
  Array<double> gains;        // (T, m, n): the LQR's K
  Array<double> costs_to_go;  // (T + 1, n, n): its X
  Array<double> roots;        // (T, m, m): the upper triangular U with U'U = R + B'XB
  std::vector<double> units;  // (entries): about how far each can be moved at a cost of 1
  std::vector<double> reach;  // (entries, m): about how far a unit of each input moves each

 private:
  void factor_curvatures(Stack R);
  void measure_responses();
};

// What can change without a new LQR. The bounds of step t apply to its input, and to the state and
// outputs that follow it.
struct Task {
  Stack reference;     // T + 1 points
  Stack drift;         // T of (n)
  Stack lower, upper;  // T of (entries), infinite where there is no bound
  const double* soft;  // (entries): the cost of a unit of excess, which is infinite for a command.
                       // Null if all bounds are hard.
};

}  // namespace fastrl::mpc
