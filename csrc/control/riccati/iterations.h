// The iterations that refinement is built from. Plants are in the units of units.h. X and
// its residual are always in double-double; corrections are found in M, a Matrix or a WideMatrix.
#pragma once

#include <optional>
#include <vector>

#include "control/riccati/plant.h"

namespace fastrl {

// Costs below this, of about 1 for a unit of state, are judged by absolute and not relative error.
inline constexpr double kCostFloor = 1e-14;

// A cost that changes by less than this share of itself in a step is at rest.
inline constexpr double kRestingRate = 0x1p-40;

// The size of a change to X, against what each state costs in X or in Q, which may cancel in X.
double relative_change(const WidePlant& plant, const Matrix& change, const Matrix& X);

// The Riccati equation for a correction D to X:  D = residual + F'D (I + reach D)^-1 F.
struct Shifted {
  Shifted(const WidePlant& plant, const WideMatrix& X);
  WideMatrix reach(const WidePlant& plant) const;

  WideMatrix compliance;  // (R + B'XB)^-1
  WideMatrix F;           // The closed loop.
  WideMatrix residual;
};

// Doubling from X = start, which needs only R + B' start B to be invertible, until the closed loop
// has died away.
template <class M>
std::optional<WideMatrix> converge(const WidePlant& plant, const WideMatrix& start);

struct Settled {
  WideMatrix X;
  int squarings;  // X stopped growing within 2^squarings steps.
};

// The same, until X comes nearest to rest, which it can do with poles on the unit circle. A change
// is measured against the diagonal of X plus that of `slack`. It looks at least
// 2^least_squarings steps ahead.
template <class M>
std::optional<Settled> settle(const WidePlant& plant, const WideMatrix& start, const Matrix& slack,
                              int least_squarings);

struct Refined {
  WideMatrix X;
  double first_step;  // The relative error of the guess.
  int squarings;      // The closed loop dies away in 2^squarings steps.
  bool exact;         // Or else rounding stopped Newton's method at nine digits or more.
};

// Newton's method. It succeeds only at the stabilising solution, whose stability it proves.
template <class M>
std::optional<Refined> refine(const WidePlant& plant, WideMatrix X);

// Two plants that differ from this one as if A, B and Q had been rounded differently.
std::vector<WidePlant> rounded_otherwise(const WidePlant& plant);

// The largest relative change that going over to one of the `others` makes to the solution X,
// summed over 2^squarings steps, or else until the closed loop dies away.
double sensitivity(const WidePlant& plant, const WideMatrix& X,
                   const std::vector<WidePlant>& others,
                   std::optional<int> squarings = std::nullopt);

// A solution that rounding could move by more than this share of itself is an accident of rounding.
inline constexpr double kMostSensitivity = 0.25;

// Whether every eigenvalue of F is less than `radius` in size.
template <class M>
bool poles_within(const WideMatrix& F, double radius);

}  // namespace fastrl
