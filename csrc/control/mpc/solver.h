// MPC's quadratic program, by an active-set method in which each bound is a stiff penalty.
//
// A penalty, unlike an equality, leaves every active set solvable, even one that contradicts
// itself. Each entry's penalties stiffen until its bounds hold on their own scale, or until the
// multipliers prove that they cannot. A soft bound's penalty is Huber's: once its multiplier
// reaches the cost of the excess, it yields and pushes with a constant force.
//
// The search is skipped where condensed.h proposes a minimum or a conflict that can be confirmed.
#pragma once

#include <cmath>
#include <optional>
#include <tuple>
#include <vector>

#include "control/mpc/condensed.h"
#include "control/mpc/least_squares.h"

namespace fastrl::mpc {

enum class Status { kSolved, kInfeasible, kUnsolved };

// The bound that weighs most in a proof of infeasibility: the step that it belongs to, its entry,
// and whether it is the upper one.
using Conflict = std::tuple<int64_t, int, bool>;

// What one call leaves for the next, even if the plant has changed by then.
struct WarmStart {
  std::vector<Hold> holds, earlier_holds;  // (T, bounds): of the last call, and the one before.
  std::vector<double> next_state;          // (n): where the last plan led.
  std::vector<double> rounding_scale;      // (n): the size whose rounding the last start had.
};

// Solves for one plant again and again, from the last active set. It serves one thread at a time.
class Solver {
 public:
  Solver(const Problem& problem, WarmStart warm_start);  // The problem must outlive it.

  void set_task(const Task& task);    // Its arrays must live until the next is set.
  Status solve(const double* state);  // (n). Soft bounds yield only if no plan keeps them all.

  // After kSolved: a coordinate of the plan at step t, exactly on or within the bounds that it
  // keeps.
  double coordinate(int64_t t, int index) const;
  // And by how much an entry exceeds its soft bounds of step t.
  double excess(int64_t t, int entry) const;
  Conflict conflict() const { return conflict_; }  // After kInfeasible.

  WarmStart warm_start;

 private:
  struct Spring {
    double stiffness;  // The cost of an excess of one unit.
    double weight;     // Of the penalty: the root of that, over the unit.
    double yield;      // The excess at which the penalty's slope reaches the soft cost.
  };

  // Sizes of excess, in rising order.
  struct Tolerance {
    double noise;       // Does not make a bound active.
    double goal;        // Counts as none.
    double rounded;     // Is as near as a path that has no penalties can be expected to come.
    double own_leeway;  // Is accepted where the goal cannot be met. leeway() adds to it.
  };

  // Each entry's largest excess over its bounds on the present path, or 0 if that is tolerated.
  struct Violations {
    std::vector<double> beyond_goal, beyond_leeway;  // (entries)
    bool cycled = false;  // A bound that was dropped from the active set is on the wrong side.
  };

  static constexpr double kTiny = 1e-300;  // The excess of an active bound that does not push.

  // solver.cpp
  int acting_bound(int64_t t, int entry) const;
  void centre_on(const double* state);
  void guess_from_last_call();
  bool commands_conflict(const double* state);
  Status check_proposal();
  bool confirms_conflict();
  void prepare_search(const std::vector<Hold>& holds);
  Status search();
  void relax();
  Status grow_horizon();
  Status enforce_bounds(int most_rounds, int64_t most_dual_steps);
  double log_size_at_end() const;

  // verdicts.cpp
  void measure_extents();
  bool keeps_bounds_exactly();
  Violations measure_violations() const;
  double feedback_terms(int64_t t, int entry) const;
  Tolerance tolerance(int64_t t, int b) const;
  double feedback_rounding(double terms, int entry) const;
  double leeway(int64_t t, int b) const;
  double fallback_tolerance(int entry) const;
  bool proves_infeasible();

  // active_set.cpp
  bool minimise(int64_t most_dual_steps, bool may_restart);
  void set_stiffness(int entry, double stiffness);
  void guess(const std::vector<Hold>& holds);
  bool primal_dual_active_set();
  bool dual_active_set(int64_t most_steps);
  int64_t try_active_set();
  int64_t evaluate();

  // interior_point.cpp
  void guess_from_interior();

  const Spring& spring(int b) const { return springs_[bounds_.entry(b)]; }
  Hold hold_for(int b, double excess) const {
    if (!(excess > 0)) return Hold::kOff;
    return excess < spring(b).yield || std::isinf(spring(b).yield) ? Hold::kActive
                                                                   : Hold::kYielding;
  }
  double excess_on_path(int64_t t, int b) const {
    const double limit = bounds_.limits[t * bounds_.count() + b];
    return Bounds::sign(b) * (loop_.bounded(t, bounds_.entry(b)) - limit);
  }

  const Problem& problem_;
  ClosedLoop loop_;
  Bounds bounds_;
  std::optional<Condensed> condensed_;         // Unless there are too many bounds.
  std::optional<LeastSquares> least_squares_;  // Once it has been needed.
  std::vector<double> centre_;  // (n + m), or empty if the limits are yet to be measured from it.
  std::vector<double> start_;   // (n)
  bool soft_ = false;           // Whether bounds may yield in the present search.
  int64_t steps_ = 0;  // The horizon being solved. The bounds of later stages are left out.
  std::vector<Spring> springs_;  // (entries)
  double release_ = 0;  // A wrong-signed multiplier is ignored up to this share of feedback_terms.
  double coarseness_ = 0;    // While bounds may yield, this share of the travel counts as noise.
  bool reweighted_ = false;  // Whether the penalties and forces that are in place are outdated.

  // These are (T, bounds).
  std::vector<Hold> holds_;     // The penalties and forces that are in place.
  std::vector<double> excess_;  // The present guess, whose holds are tried next.
  std::vector<double> guess_;   // A copy to go back to.
  std::vector<double> trial_;   // The excess on the path for those holds.
  std::vector<double> extent_;  // (T, bounds / 2): the largest that the entry has been so far.
  std::vector<double> travel_;  // Likewise, the farthest from its start, while bounds may yield.
  Conflict conflict_{};
};

}  // namespace fastrl::mpc
