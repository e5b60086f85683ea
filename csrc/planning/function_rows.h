// Rows that are not stored: a compiled function of the user's works them out in every sweep.
#pragma once

#include "base/callback.h"
#include "base/errors.h"
#include "planning/rows.h"

namespace fastrl {

// Row state * actions + action belongs to that pair. A forbidden one has a reward of -inf.
struct FunctionRows final : Rows {
  // The arguments of Rows::score. fastrl/planning/_models/function.py lists the same fields.
  struct Arguments : Frame {
    const double* values;  // (states)
    double discount;
    int64_t own_rewards;    // Whether to add the function's rewards.
    const int64_t* listed;  // (end - begin): the rows to score in place of the range, or null.
    double* out;            // (end - begin)
  };

  using Rows::Rows;

  Callback<Arguments> sweep;
  std::shared_ptr<const void> owner;  // Keeps the callback's code and parameters alive.
  Traits surveyed;                    // What a pass over every outcome found.
  double length = 1;                  // The mean number of outcomes in a row.
  std::shared_ptr<const Array<int64_t>> selected;  // The pairs of a policy's rows, or else null.

  void score(const Operands& operands, RowList rows, double* out) const override {
    // A policy's rows have one action per state, so no caller lists any of them.
    const int64_t* listed = selected ? selected->data() + rows.begin : rows.listed;
    Arguments frame{{}, operands.values, operands.discount, operands.own_rewards, listed, out};
    if (!sweep.attempt(frame, rows.begin, rows.begin + rows.count)) {
      fail<ValueError>(
          "function: failed on a state and action that it had passed; its outcomes must depend on "
          "its arguments alone");
    }
  }

  std::shared_ptr<const Rows> select(RowList rows) const override {
    Array<int64_t> chosen(rows.count);
    for (int64_t i = 0; i < rows.count; ++i) chosen[i] = selected ? (*selected)[rows[i]] : rows[i];
    auto copy = std::make_shared<FunctionRows>(*this);
    copy->count = rows.count;
    copy->selected = std::make_shared<Array<int64_t>>(std::move(chosen));
    return copy;
  }

  std::shared_ptr<const SparseRows> sparse() const override {
    fail<ValueError>("mdp: its rows are not stored; call materialize()");
  }

  Traits traits() const override { return surveyed; }
  double mean_length() const override { return length; }
  int64_t bytes() const override { return selected ? 8 * count : 0; }
};

}  // namespace fastrl
