// The iterations that refinement is built from. Plants are in the units of scaling.h. X (n, n) and
// its residual are always in double-double. Corrections are found in M: Matrix or WideMatrix.
#pragma once

#include <optional>
#include <vector>

#include "control/riccati/steps.h"

namespace fastrl::riccati {

// A unit of state costs about 1. Costs below this are judged by absolute and not relative error.
inline constexpr double kCostFloor = 1e-14;

// A cost that changes by less than this share of itself in a step is stationary.
inline constexpr double kStationaryRate = 0x1p-40;

// The size of a change to X, relative to what each state costs. That counts Q as well as X, since
// terms may cancel in X.
double relative_change(const WidePlant& plant, const Matrix& change, const Matrix& X);

// The Riccati equation for a correction D to X:  D = residual + F'D (I + GD)^-1 F.
struct CorrectionEquation {
  CorrectionEquation(const WidePlant& plant, const WideMatrix& X);
  WideMatrix G(const WidePlant& plant) const;  // B (R + B'XB)^-1 B'

  WideMatrix inverse_curvature;  // (R + B'XB)^-1
  WideMatrix F;                  // The closed loop under the greedy gain for X.
  WideMatrix residual;
};

// Doubling from X = start, which needs only R + B' start B to be invertible, until the closed loop
// has decayed. Returns nothing if it does not.
template <class M>
std::optional<WideMatrix> double_until_decayed(const WidePlant& plant, const WideMatrix& start);

struct Stationary {
  WideMatrix X;
  int squarings;  // X stopped growing within 2^squarings steps.
};

// Doubling from X = start until X changes least, which also ends if poles lie on the unit circle.
// A change is measured against the diagonal of X plus that of `slack` (n, n). It looks at least
// 2^least_squarings steps ahead.
template <class M>
std::optional<Stationary> double_until_stationary(const WidePlant& plant, const WideMatrix& start,
                                                  const Matrix& slack, int least_squarings);

struct Refined {
  WideMatrix X;
  double first_step;  // The relative error of the guess.
  int squarings;      // The closed loop decays in 2^squarings steps.
  bool exact;         // False if rounding stopped Newton's method early, at nine digits or more.
};

// Newton's method. It succeeds only at the stabilising solution, whose stability it proves.
template <class M>
std::optional<Refined> refine_by_newton(const WidePlant& plant, WideMatrix X);

// Two plants that differ from this one as if A, B and Q had been rounded differently.
std::vector<WidePlant> perturbed_copies(const WidePlant& plant);

// The largest relative change that going over to one of the `others` makes to the solution X,
// summed over 2^squarings steps, or else until the closed loop decays.
double sensitivity(const WidePlant& plant, const WideMatrix& X,
                   const std::vector<WidePlant>& others,
                   std::optional<int> squarings = std::nullopt);

// A solution is refused if rounding of the data could move it by more than this share of itself.
inline constexpr double kMostSensitivity = 0.25;

// Whether every eigenvalue of F is less than `radius` in size.
template <class M>
bool poles_within(const WideMatrix& F, double radius);

}  // namespace fastrl::riccati
