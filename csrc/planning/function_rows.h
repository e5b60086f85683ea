// Rows that are not stored: a compiled function of the user's works them out in every sweep.
#pragma once

#include "base/callback.h"
#include "planning/model.h"

namespace fastrl {

// Row state * actions + action belongs to that pair. A forbidden one has a reward of -inf.
struct FunctionRows final : Rows {
  // The arguments of Rows::score. fastrl/planning/_function_kernels.py lists the same fields.
  struct Arguments : Frame {
    const double* values;  // (states)
    double discount;
    int64_t own_rewards;    // Whether to add the function's rewards.
    const int64_t* listed;  // (end - begin): the rows to score in place of the range, or null.
    double* out;            // (end - begin)
  };

  Callback<Arguments> sweep;
  std::shared_ptr<const void> owner;  // Keeps the callback's code and parameters alive.
  Traits surveyed;                    // What a pass over every outcome found.
  double length = 1;                  // The mean number of outcomes in a row.
  std::shared_ptr<const Array<int64_t>> selected;  // The pairs of a policy's rows, or else null.

  void score(const Operands& operands, RowList rows, double* out) const override;
  std::shared_ptr<const Rows> select(RowList rows) const override;
  std::shared_ptr<const SparseRows> sparse() const override;
  Traits traits() const override { return surveyed; }
  double mean_length() const override { return length; }
  int64_t bytes() const override { return selected ? 8 * count : 0; }
};

}  // namespace fastrl
