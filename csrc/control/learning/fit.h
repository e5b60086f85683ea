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

struct Transitions {
  const double* states;
  const double* controls;
  const double* next_states;
  int64_t count;
};

// Adds transitions to a factor. Each multiplies the weight of all before it by `forgetting`.
void absorb(Layout layout, Transitions transitions, double forgetting, double* factor);

struct Estimate {
  double* coefficients;  // (states, regressors)
  double* errors;        // (states, regressors): standard errors.
  double* noise;         // (states, states)
};

// Returns a regressor that the data cannot tell from the others, or -1 after writing the estimate.
// `weight` is the sum of the rows' weights. `explored` vouches that the inputs have real noise.
int solve(Layout layout, const double* factor, double weight, bool explored, Estimate estimate);

}  // namespace fastrl::fit
