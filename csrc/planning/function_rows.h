// Rows that are not stored: a compiled function of the user's works them out in every sweep.
#pragma once

#include "planning/model.h"

namespace fastrl {

// Row state * actions + action belongs to that pair. A forbidden one has a reward of -inf.
struct FunctionRows final : Rows {
  // Does what Rows::score does. Returns 0 if it failed, and then writes two words to `failure`.
  using Kernel = int32_t (*)(void* failure, const void* params, const double* values,
                             double discount, int64_t rewarded, int64_t begin, int64_t count,
                             const int64_t* listed, double* out);

  Kernel kernel = nullptr;
  const void* params = nullptr;
  std::shared_ptr<const void> owner;  // Of those two.
  Traits surveyed;
  double length = 1;
  std::shared_ptr<const Array<int64_t>> selected;  // Null unless these are a policy's rows.

  void score(const Operands& operands, RowList rows, double* out) const override;
  std::shared_ptr<const Rows> select(RowList rows) const override;
  std::shared_ptr<const SparseRows> sparse() const override;
  Traits traits() const override { return surveyed; }
  double mean_length() const override { return length; }
  int64_t bytes() const override { return selected ? 8 * count : 0; }
};

}  // namespace fastrl
