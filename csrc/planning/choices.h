// A model whose state is a level and a shock, and whose action is the next level. The shock follows
// a Markov chain of its own, and a compiled function of the user's gives the rewards.
//
// State level * shocks + shock has pair state * levels + choice. Nothing is stored for a pair.
#pragma once

#include "base/callback.h"
#include "planning/model.h"

namespace fastrl {

// Row level * shocks + shock keeps the level and draws the next shock.
struct ShockRows final : Rows {
  // `matrix` is (shocks, shocks) by rows, each of which has been divided by its sum.
  ShockRows(int64_t levels, int64_t shocks, const double* matrix);

  const int64_t shocks;
  Array<double> transposed;  // The matrix by columns, and a spare cache line for loads to run into.

  void score(const Operands& operands, RowList rows, double* out) const override;
  std::shared_ptr<const Rows> select(RowList rows) const override { return sparse()->select(rows); }
  std::shared_ptr<const SparseRows> sparse() const override;
  Traits traits() const override { return {2 * shocks + 2, false, {}}; }
  double mean_length() const override { return shocks; }
  double row_cost() const override { return shocks / 4.0; }
  int64_t bytes() const override { return 8 * transposed.size(); }
};

// One row for each pair. A forbidden one has a reward of -inf.
struct ChoiceRows final : Rows {
  // fastrl/planning/_models/choices.py lists the same fields. The callback's rows are choices.
  struct Arguments : Frame {
    int64_t level;
    int64_t shock;
    double* out;  // (end - begin)
  };

  explicit ChoiceRows(std::shared_ptr<const ShockRows> after_choice);

  const std::shared_ptr<const ShockRows> after_choice;
  const int64_t shocks, levels;
  Callback<Arguments> reward;
  std::shared_ptr<const void> owner;  // Keeps the callback's code and parameters alive.

  // As Model::follow. The chain is a stored model.
  Model follow(const int32_t* choices) const;

  // A backup that looks for each level's choice only between those of a lower and a higher level,
  // which is right if the best choice is monotone in the level. It also tries the `choices` that it
  // is given, so even in an irregular model the policy never gets worse.
  void search(const double* values, double discount, double* out, int32_t* choices) const;
  double search_work() const;  // In the units of Model::work.

  // discount * E[values] after each choice, (shocks, levels).
  Array<double> precompute(const double* values, double discount) const override;
  void score(const Operands& operands, RowList rows, double* out) const override;
  std::shared_ptr<const Rows> select(RowList rows) const override;
  std::shared_ptr<const SparseRows> sparse() const override;
  Traits traits() const override { return after_choice->traits(); }
  double mean_length() const override { return 1; }
  int64_t bytes() const override { return after_choice->bytes(); }
};

// The model's rows if they are of this kind, or else null.
inline const ChoiceRows* choice_rows(const Model& model) {
  return dynamic_cast<const ChoiceRows*>(model.rows.get());
}

}  // namespace fastrl
