// MPC's quadratic program, by an active-set method in which each bound is a stiff penalty.
//
// A penalty, unlike an equality, leaves every active set solvable, even one that contradicts
// itself. Each entry's penalties stiffen until its bounds hold on their own scale, or until the
// multipliers prove that they cannot.
#pragma once

#include <tuple>
#include <vector>

#include "control/mpc/least_squares.h"

namespace fastrl::mpc {

enum class Status { kSolved, kInfeasible, kUnsolved };

// The bound that weighs most in a proof of infeasibility: its step, its state, and whether it is
// the upper one.
using Conflict = std::tuple<int64_t, int, bool>;

// Solves one problem again and again, from the last active set. It serves one thread at a time.
class Solver {
 public:
  explicit Solver(const Problem& problem);  // The problem must outlive it.

  // `reference` is (T + 1, n + m), and must live until the next one is set.
  void set_reference(const double* reference) { least_squares_.set_reference(reference); }
  Status solve(const double* state);  // (n)

  // After kSolved: an entry of the plan at step t, within its bounds exactly if they apply there.
  double entry(int64_t t, int index) const;
  Conflict conflict() const { return conflict_; }  // After kInfeasible.

 private:
  // One side of an entry's range. At stage t it bounds that step's input or the next step's state.
  struct Bound {
    bool binds(double excess) const { return fixed || excess > 0; }

    int entry;
    double sign;        // 1 for an upper bound, and -1 for a lower one.
    bool fixed;         // The two sides coincide, and this one stands for both.
    double value = 0;   // Measured from the centre.
    double weight = 0;  // Of its penalty.
  };

  // Three sizes of excess, in rising order.
  struct Tolerance {
    double noise;   // Does not make a bound active.
    double goal;    // Counts as none.
    double leeway;  // Is accepted where the goal cannot be met.
  };

  // Each entry's largest excess over its bounds on the present path, or 0 if that is tolerated.
  struct Violations {
    std::vector<double> beyond_goal, beyond_leeway;  // (n + m)
    bool cycled = false;  // A bound that was dropped from the active set is exceeded.
  };

  static constexpr double kTiny = 1e-300;  // The excess of an active bound that does not push.

  // solver.cpp
  void centre_on(const double* state);
  void guess_from_last_call();
  Status enforce_bounds(int most_rounds, int64_t most_dual_steps);
  Violations measure_violations() const;
  double log_size_at_end() const;
  double feedback_terms(int64_t t, int entry) const;
  Tolerance tolerance(int64_t t, int b) const;
  double fallback_tolerance(int entry) const;
  bool proves_infeasible();

  // active_set.cpp
  bool minimise(int64_t most_dual_steps, bool may_restart);
  void weigh_penalties();
  void return_to(const std::vector<char>& active);
  bool primal_dual_active_set();
  bool dual_active_set(int64_t most_steps);
  int64_t try_active_set();
  int64_t evaluate();
  void guess_from_interior();

  double bounded_value(int64_t t, const Bound& bound) const {
    return least_squares_.path[t + (bound.entry < problem_.states)][bound.entry];
  }

  const Problem& problem_;
  LeastSquares least_squares_;
  std::vector<Bound> bounds_;
  std::vector<double> centre_;
  std::vector<double> start_;           // The first point, without its input.
  std::vector<double> rounding_scale_;  // For each entry, the size whose rounding the start has.
  int64_t steps_ = 0;  // The horizon being solved. The bounds of later stages are left out.
  std::vector<double> stiffness_;  // For each entry, the cost of an excess of one unit.
  double release_ = 0;  // A wrong-signed multiplier is ignored up to this share of feedback_terms.
  bool reweighted_ = false;  // Whether the penalties that least_squares_ holds are outdated.

  // These are (T, bounds).
  std::vector<char> active_;          // Which penalties least_squares_ holds.
  std::vector<char> earlier_active_;  // Those of the call before the last.
  std::vector<double> excess_;        // The present guess. The bounds that bind are tried next.
  std::vector<double> guess_;         // A copy to go back to.
  std::vector<double> trial_;         // The excess on the path for the active set.
  std::vector<double> extent_;        // The largest that the entry has been so far on that path.
  Conflict conflict_{};
};

}  // namespace fastrl::mpc
