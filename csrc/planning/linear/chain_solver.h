// Solves x = b + discount * P x for the chains that a solve's policies make.
//
// No rule tells in advance whether iterating or eliminating is faster, so the two take turns on a
// budget that grows, and the winner goes first on the next chain. The result proves nothing: the
// caller checks it with a backup.
#pragma once

#include "planning/linear/factors.h"

namespace fastrl {

class ChainSolver {
 public:
  explicit ChainSolver(double discount) : discount_(discount) {}

  // Sets P, from a model with one action. At discount 1, it must terminate from every state.
  void follow(Model chain) { chain_ = std::move(chain), factors_ = nullptr; }

  // Replaces b (one item for each state) by x, aiming at a residual of at most `accuracy` in each
  // state. If it `deflates`, which needs a chain that never terminates, it returns a constant that
  // is still to be added to x, and is kept apart for the sake of rounding.
  // Given a model whose rows are those of P', it solves x = b + discount * P' x instead.
  double solve(double* b, double accuracy, bool deflates, const Model* transposed = nullptr);

  // Makes factors even if iterating is faster, unless they would take minutes or gigabytes.
  void eliminate();

  // With factors, each entry of x errs by at most this share of the solution for |b|, short of
  // underflow. Infinite without them.
  double relative_error() const;

  const Model& chain() const { return chain_; }

  // The work done so far, in the units of Model::work.
  double work() const { return work_; }

 private:
  // Returns false, with b as it was, if factors were made instead.
  bool iterate_or_factor(const Model& matrix, bool deflates, double* b, double accuracy);

  const double discount_;
  Model chain_;
  std::unique_ptr<Factors> factors_;
  double sweeps_ = 64;  // The budget of a turn, in products with P.
  bool elimination_won_ = false;
  double work_ = 0;
};

}  // namespace fastrl
