// The state of a solve: values, their last backup, and what that proves about the optimal values.
//
// With d = TV - V, the optimum lies between TV + k min(d) and TV + k max(d), where
// k = discount / (1 - discount) (MacQueen). That holds for any V, so every method ends in the same
// proof, whatever it did to get there. That one bound serves all states if their values are of one
// size. If it cannot, the method goes on entrywise, with each state judged as in scales.h.
#pragma once

#include <chrono>
#include <functional>
#include <limits>
#include <optional>
#include <vector>

#include "planning/backup.h"
#include "planning/linear.h"
#include "planning/scales.h"

namespace fastrl {

class OrderedSweeps;

// What a solve optimises, and when it may stop.
struct Criterion {
  static constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();

  double discount = 0;

  // A solve aims at the absolute part, if there is one. Where there is none, or rounding puts it
  // out of reach, each state's error must be within the relative part of its own scale.
  Tolerance tolerance{0, 5e-9};
  int64_t max_iterations = kUnlimited;

  // Discount 1 has no such proof. Each value must come within `allowed` of `optimum`, which is
  // itself within `optimum_error` of the truth.
  std::vector<double> optimum, allowed;
  double optimum_error = 0;
};

enum class Status { kRunning, kConverged, kOutOfIterations, kUnderFloor, kStalled, kTooSlow };

struct Record {
  int64_t iteration;
  double change;
  double bound;
  double mean;
  double seconds;
};

class Iteration {
 public:
  // `start` may be null, for zeros.
  Iteration(Model model, Criterion criterion, const double* start);

  // Each of these runs until the solve is over. The last two need a discount below 1.
  void value_iteration();
  void gauss_seidel();
  void modified_policy_iteration(int64_t sweeps);
  void policy_iteration();
  void automatic();

  // Writes the answer if there is one, and else the last iterate. Returns its error bound.
  double result(double* out) const;

  const Model& model() const { return model_; }
  Status status() const { return status_; }
  int64_t iterations() const { return iterations_; }
  const std::vector<Record>& history() const { return history_; }
  const Array<double>& relative_values() const { return values_; }
  const Array<int32_t>& choices() const { return choices_; }
  double floor() const { return floor_; }

  // Called after each iteration.
  std::function<void()> observer;

 private:
  bool centres() const { return criterion_.discount < 1 && !terminates_ && !entrywise_; }

  // Backs the values up, all at once or `in_turn`, which counts as an iteration. Returns whether
  // the solve is over.
  bool step(bool in_turn = false);

  // Modified policy iteration with as many sweeps as pay. Returns false, with the solve not over,
  // once the rest looks like taking longer than another method would.
  bool adaptive_policy_iteration();

  // Policy iteration that evaluates to within `reduction` of each residual, and ever more closely.
  // Returns the backups' worth of work that it took, which is about `budget` unless it finished.
  double inexact_policy_iteration(double budget, double& reduction);

  bool over() const { return status_ != Status::kRunning; }
  int64_t count_unreached() const;
  bool has_goals() const;
  void follow_estimates(const OrderedSweeps& ordered);

  // Each of these three follows a step, and sets the values for the next.
  void advance();
  void improve_and_evaluate(double reduction);
  void sweep_in_order(const OrderedSweeps& ordered, double sweeps);

  // The part of the last change that keeps the bound open.
  double unsettled() const { return centres() ? swept_.change.span() : swept_.change.magnitude(); }

  double smallest_value() const;  // In magnitude, or 0 if the values have both signs.

  // The bound that would end the solve, and the size of change that would give it.
  double target_bound() const;
  double target_change() const {
    return entrywise_ ? 0 : target_bound() * (1 - criterion_.discount) / 2;
  }

  void restart(const double* values);
  void centre();
  void account_for_drift();
  double sweep_policy(const Model& chain, int64_t sweeps, double enough);
  void prove(bool shiftable);
  Status judge();
  Status judge_against_optimum();
  Status judge_each_state();
  Status judge_progress();
  void turn_entrywise();
  bool crawls();
  void record();

  const Model model_;
  const Criterion criterion_;
  bool terminates_ = true;
  double least_scale_ = 0;  // max|V*| is at least this.

  // The iterate is values_ + offset_. A backup commutes with adding a constant unless the model
  // terminates, so the constant is kept apart, where it cannot round the differences away.
  Array<double> values_;
  double offset_ = 0;
  Extent input_;
  bool zero_ = false;

  Array<double> backed_up_;
  Array<int32_t> choices_;
  Swept swept_;

  std::vector<int32_t> followed_;  // The policy whose chain the solver has.
  ChainSolver solver_;

  bool eliminates_ = false;
  Elimination elimination_;
  Array<double> last_input_;

  // The answer is backed_up_ + shift_, within bound_. The optimum less backed_up_ lies in range_.
  Extent range_;
  double shift_ = 0, bound_ = INFINITY, scale_ = 0;
  double rounding_ = 0, slack_ = 0, floor_ = 0;

  std::optional<Scales> scales_;
  double lowered_target_ = INFINITY;  // The bound that the smallest state needs; 0 if none will do.
  int64_t targets_reached_ = 0;       // Each of which proved too loose for some state.
  bool entrywise_ = false;
  int64_t entrywise_since_ = 0, next_measurement_ = 0;

  Status status_ = Status::kRunning;
  int64_t iterations_ = 0, last_progress_ = 0;
  double gap_ = INFINITY;  // What is to be closed: the bound, or the largest unproven move.
  double best_gap_ = INFINITY, earlier_gap_ = INFINITY;
  std::vector<Record> history_;
  const std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
};

}  // namespace fastrl
