// The solver for a discount below 1. Everything that it decides is in this folder: the methods, the
// choice among them, the error bound, and when to stop.
//
// With d = TV - V, the optimum lies between TV + k min(d) and TV + k max(d), where
// k = discount / (1 - discount) (MacQueen). That holds for any V, so every method ends in the same
// proof, whatever it did to get there. That one bound serves all states if their values are of one
// size. If it cannot, the method goes on entrywise, with each state tested as in state_scales.h.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "planning/backup.h"
#include "planning/discounted/state_scales.h"
#include "planning/linear/chain_solver.h"

namespace fastrl {

class OrderedSweeps;

// What a solve optimises, and when it may stop.
struct Criterion {
  static constexpr int64_t kUnlimited = INT64_MAX;

  double discount = 0;

  // A solve aims at the absolute part, if there is one. Where there is none, or rounding puts it
  // out of reach, each state's error must be within the relative part of its own scale.
  Tolerance tolerance{0, 5e-9};
  int64_t max_iterations = kUnlimited;
  double temperature = 0;  // Above 0, backups are soft, and the only method is "automatic".
};

enum class Status {
  kRunning,
  kConverged,
  kOutOfIterations,
  kUnderFloor,  // The tolerance is below what rounding lets a backup prove.
  kStalled,     // Rounding has stopped all progress.
  kTooSlow,     // No limit was given, and some 1e10 more iterations would be needed.
};

// One iteration, in the layout of `Solution.history`.
struct Record {
  int64_t iteration;
  double change;  // The largest in any value.
  double bound;
  double mean;
  double seconds;  // Since the start.
};

class Iteration {
 public:
  // `start` has a value for each state, or is null for zeros.
  Iteration(Model model, Criterion criterion, const double* start);

  // Runs a method until the solve is over: "value_iteration", "gauss_seidel", "policy_iteration",
  // "modified_policy_iteration" with `sweeps` of each policy, or "automatic".
  void run(const std::string& method, int64_t sweeps);
  void automatic();

  // Writes each state's value: the answer if there is one, and else the last iterate. Returns
  // error_bound().
  double result(double* out) const;
  double error_bound() const;

  const Model& model() const { return model_; }
  Status status() const { return status_; }
  int64_t iterations() const { return iterations_; }
  const std::vector<Record>& history() const { return history_; }
  const std::vector<std::string>& methods() const { return methods_; }  // In order of use.
  const Array<double>& relative_values() const { return values_; }      // Up to a constant.
  const Array<int32_t>& choices() const { return choices_; }
  const Array<double>& probabilities() const { return probabilities_; }  // Of a soft backup.
  double floor() const { return floor_; }  // About the least bound that rounding allows.

  // Called after each iteration.
  std::function<void()> observer;

 private:
  bool centres() const { return !terminates_ && !entrywise_; }

  // What result() adds to the last backup.
  double result_shift() const {
    return status_ == Status::kConverged ? shift_ : criterion_.discount * offset_;
  }

  // Backs the values up, all at once or `in_place` (Gauss-Seidel), which counts as an iteration.
  // Returns whether the solve is over.
  bool step(bool in_place = false);

  SweepSummary back_up();

  // The chain of the last backup's policy. A soft one's rewards only measure the states' scales.
  Model greedy_chain() const;

  void search_first();
  void solve_soft();

  // Modified policy iteration with as many sweeps as pay, after a step. Returns false, with the
  // solve not over, once the rest looks like taking longer than another method would.
  bool adaptive_policy_iteration();

  // Policy iteration that evaluates to within `reduction` of each residual, and ever more closely.
  // Returns the backups' worth of work that it took, which is about `budget` unless it finished.
  double inexact_policy_iteration(double budget, double& reduction);

  // Plain modified policy iteration after a step, for about `budget` backups' worth of work.
  void sweep_greedily(double budget);

  bool over() const { return status_ != Status::kRunning; }
  bool just_went_entrywise() const { return entrywise_ && iterations_ == entrywise_since_ + 1; }
  int64_t count_unreached() const;
  double typical_change() const;
  bool has_goals() const;
  void follow_estimates(const OrderedSweeps& ordered);

  // Each of these three follows a step, and sets the values for the next.
  void advance();
  void improve_and_evaluate(double reduction);
  void sweep_in_order(const OrderedSweeps& ordered, double sweeps);

  // Moves the values to those of the solver's chain, given their `backup` under it, which is lost.
  void evaluate(Array<double>& backup, double reduction);

  // A change in a state's value that is too small to act on.
  double noise(int64_t state) const {
    return entrywise_ ? scales_->negligible(state, backed_up_[state]) : rounding_ / 2;
  }

  // The part of the last change that the bound depends on.
  double open_change() const {
    return centres() ? last_sweep_.change.span() : last_sweep_.change.magnitude();
  }

  double smallest_value() const;  // In magnitude, or 0 if the values have both signs.

  // The bound that would end the solve, and the size of change that would give it.
  double target_bound() const;
  double target_change() const {
    return entrywise_ ? 0 : target_bound() * (1 - criterion_.discount) / 2;
  }

  void note_new_values();
  void centre();
  double sweep_policy(int64_t sweeps, double enough);
  void update_bound(bool shiftable);
  Status check_convergence();
  Status check_each_state();
  Status check_progress();
  void switch_to_entrywise();
  bool is_too_slow();
  void record();

  const Model model_;
  const Criterion criterion_;
  const bool terminates_ = model_.rows->traits().terminates;
  bool searches_ = false;        // Whether backups are ChoiceRows::search, and so prove nothing.
  bool last_first_ = false;      // The order of Gauss-Seidel.
  double work_ = model_.work();  // Of one backup.
  double least_scale_ = 0;       // max|V*| is at least this.

  // The iterate is values_ + offset_. A backup commutes with adding a constant unless the model
  // terminates, so the constant is kept apart, where it cannot round the differences away.
  Array<double> values_{model_.states()};
  double offset_ = 0;
  Extent input_{0, 0, 0};
  bool all_zero_ = true;

  Array<double> backed_up_{model_.states()};
  Array<int32_t> choices_{model_.states()};
  Array<double> probabilities_{criterion_.temperature ? model_.pairs->count() : 0};
  const int64_t softened_ = criterion_.temperature ? model_.pairs->most_per_state() : 0;  // Terms.
  SweepSummary last_sweep_;

  std::vector<int32_t> followed_;  // The policy whose chain the solver has.
  ChainSolver solver_{criterion_.discount};

  const bool eliminates_ = !criterion_.temperature && ActionElimination::suits(model_);
  ActionElimination elimination_;
  FollowedPolicy swept_{model_};  // In modified policy iteration.

  // The answer is backed_up_ + shift_, within bound_. The optimum less backed_up_ lies in range_.
  Extent range_;
  double shift_ = 0, bound_ = INFINITY, scale_ = 0;
  double rounding_ = 0;  // A bound on the rounding of the last backup.
  double slack_ = 0;     // What that rounding adds to the error bound.
  double floor_ = 0;

  std::optional<Scales> scales_;
  double lowered_target_ = INFINITY;  // The bound that the smallest state needs; 0 if none will do.
  int64_t targets_reached_ = 0;       // How many target bounds proved too loose for some state.
  bool entrywise_ = false;
  int64_t entrywise_since_ = 0, next_measurement_ = 0;

  Status status_ = Status::kRunning;
  int64_t iterations_ = 0, last_progress_ = 0;
  double gap_ = INFINITY;  // The measure of progress: the bound, or the largest unproven move.
  double best_gap_ = INFINITY, earlier_gap_ = INFINITY;
  std::vector<Record> history_;
  std::vector<std::string> methods_;
  const std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
};

}  // namespace fastrl
