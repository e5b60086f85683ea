// Gaussian elimination of I - discount * P for a chain, which is a model with one action.
//
// A pivot is summed from the probabilities of leaving a state, and never found by subtracting from
// 1 (Grassmann, Taksar and Heyman), so a chain that takes 1e18 steps to end loses no digits. That,
// and giving up on a budget or on Ctrl-C, is what a library's LU would not do.
#pragma once

#include "planning/model.h"

namespace fastrl {

struct Factors {
  virtual ~Factors() = default;

  // Multiply x (one item for each state), in place, by the inverse or by its transpose.
  virtual void solve(double* x) const = 0;
  virtual void solve_transposed(double* x) const = 0;

  double work = 0;  // The cost of the factorisation, in the units of Model::work.
  int64_t entries = 0;
};

// The most work, and the most stored numbers, that a factorisation may take.
struct Budget {
  double work;
  double entries;
};

// Each returns null if it would go over the budget.
std::unique_ptr<Factors> factor_band(const Model& chain, double discount, Budget budget);
std::unique_ptr<Factors> factor_sparse(const Model& chain, double discount, Budget budget);

// A sum that rounds about once however long it is (Knuth's two-sum), for pivots.
struct CompensatedSum {
  void add(double term) {
    const double next = sum + term, taken = next - sum;
    lost += (sum - (next - taken)) + (term - taken);
    sum = next;
  }
  double total() const { return sum + lost; }

  double sum = 0, lost = 0;
};

}  // namespace fastrl
