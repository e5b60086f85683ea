// MPC's quadratic program, by an active-set method in which each bound is a stiff penalty.
//
// A penalty, unlike an equality, leaves every active set solvable, even one that contradicts
// itself. Each entry's penalties stiffen until its bounds hold on their own scale, or until the
// multipliers prove that they cannot.
#pragma once

#include <vector>

#include "control/mpc/least_squares.h"

namespace fastrl::mpc {

enum class Status { kSolved, kInfeasible, kUnsolved };

// The bound on a state that weighs most in a proof of infeasibility.
struct Conflict {
  int64_t step;
  int state;
  bool upper;
};

// Solves one problem again and again, from the last active set. It serves one thread at a time.
class Solver {
 public:
  explicit Solver(const Problem& problem);

  // `reference` is (T + 1, n + m), and must live until the next one is set.
  void set_reference(const double* reference);
  Status solve(const double* state);

  // An entry of the plan at step t, within its bounds exactly if they apply there.
  double entry(int64_t t, int index) const;
  Conflict conflict() const { return conflict_; }
  long solves = 0; // DBG

 private:
  // One side of an entry's range. At stage t it bounds that step's input or the next step's state.
  struct Bound {
    bool binds(double excess) const { return fixed || excess > 0; }

    int entry;
    double sign;        // 1 for an upper bound, and -1 for a lower one.
    bool fixed;         // The two sides coincide, and this one stands for both.
    double value = 0;   // From the centre.
    double weight = 0;  // Of its penalty.
  };

  // A path, as Newton's method sees it. The bounds that bind there are the next active set.
  struct Iterate {
    std::vector<double> z;       // (T, m)
    std::vector<double> excess;  // (T, bounds)
  };

  // Three sizes of excess, in rising order.
  struct Tolerance {
    double noise;   // Does not make a bound active.
    double goal;    // Counts as none.
    double leeway;  // Is accepted where the goal cannot be met.
  };

  void centre_on(const double* state);
  Status enforce(bool thorough);
  bool search(double softness);
  bool iterate(double softness, int64_t most_steps, bool line_search);
  void penalise(bool reweighted);
  bool evaluate();
  double step_length() const;
  bool proves_infeasible();

  double bounded_value(int64_t t, const Bound& bound) const;
  double path_excess(int64_t t, const Bound& bound) const;
  double pressure(int64_t t, int entry) const;
  Tolerance tolerance(int64_t t, int b) const;

  const Problem problem_;
  LeastSquares least_squares_;
  std::vector<Bound> bounds_;
  const double* reference_ = nullptr;
  std::vector<double> centre_;
  std::vector<double> start_;      // The first point, without its input.
  int64_t steps_ = 0;              // The bounds of later stages are left out.
  std::vector<double> stiffness_;  // For each entry, the cost of an excess of one unit.
  std::vector<char> active_;       // (T, bounds): which penalties least_squares_ holds.
  std::vector<double> extent_;     // (T, bounds): the largest that the entry has been so far.
  Iterate current_;
  Iterate trial_;  // The solution for the active set.
  Conflict conflict_{};
};

}  // namespace fastrl::mpc
