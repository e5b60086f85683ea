// Least-squares dynamics. Transitions are rows (1, x, u, next x), where the 1 is only for an affine
// fit, and all that is kept of them is the upper triangular factor of their QR decomposition.
#pragma once

#include <cstdint>

namespace fastrl::fit {

struct Layout {
  int regressors() const { return affine + states + inputs; }
  int columns() const { return regressors() + states; }

  int states;
  int inputs;
  bool affine;
};

// Dense and row-major, oldest first.
struct Transitions {
  const double* states;       // (count, states)
  const double* controls;     // (count, inputs)
  const double* next_states;  // (count, states)
  int64_t count;
};

// Adds transitions to `factor` (columns, columns), in place. Each multiplies the weight of all
// before it by `forgetting`.
void absorb(Layout layout, Transitions transitions, double forgetting, double* factor);

struct Estimate {
  double* coefficients;  // (states, regressors)
  double* errors;        // (states, regressors): standard errors.
  double* noise;         // (states, states)
};

// Returns a regressor that the data cannot tell from the others, or -1 after writing the estimate.
// `weight` is the sum of the rows' weights. `explored` says that the inputs had noise added,
// which spares them the test for following the states up to the data's rounding.
int solve(Layout layout, const double* factor, double weight, bool explored, Estimate estimate);

}  // namespace fastrl::fit
