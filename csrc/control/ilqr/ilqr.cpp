#include "control/ilqr/ilqr.h"

#include <cfloat>
#include <cmath>
#include <utility>

#include "base/errors.h"
#include "base/interrupt.h"
#include "control/ilqr/backward.h"
#include "control/ilqr/convexify.h"
#include "control/ilqr/expander.h"

namespace fastrl::ilqr {
namespace {

// The damping is this multiple of each coordinate's typical curvature, or 0.
constexpr double kLeastDamping = 1e-8;
constexpr double kMostDamping = 1e24;
constexpr double kDampingFactor = 8;

constexpr double kShortestStep = 1.0 / 256;
constexpr double kSufficientDecrease = 0.1;  // As a share of the promise.
constexpr double kBlowUp = 1e4;              // In the cost of one step, from the first to the last.

// A share of the cost that is well above what rough slopes could get wrong.
constexpr double kFar = 1e-7;

constexpr int kMostRechecks = 4;
constexpr int64_t kStepsPerCheck = 128;

class Solver {
 public:
  Solver(const Problem& problem, const double* x0, const Settings& settings)
      : p_(problem),
        x0_(x0),
        settings_(settings),
        path_(problem),
        trial_(problem),
        expander_(problem),
        expansion_(problem),
        policy_(problem),
        diagonal_(problem.size()) {}

  Outcome run(Plan<const double> guess) {
    start(guess);
    Outcome outcome{{path_.total}, {}};
    bool far = !guess.gains;
    for (int rechecks = 0;;) {
      const int64_t iterations = outcome.costs.size() - 1;
      if (settings_.report) settings_.report(iterations, path_.total);
      const bool may_move = iterations < settings_.max_iterations;
      if ((far && may_move && improve_roughly(iterations > 0)) ||
          improve(may_move, outcome.failure)) {
        far = seems_far(outcome.costs.back() - path_.total);
        outcome.costs.push_back(path_.total);
        continue;
      }
      outcome.costs.back() = path_.total;
      if (++rechecks > kMostRechecks || !expander_.recheck(path_, !outcome.failure.empty())) {
        return outcome;
      }
      outcome.failure.clear();
      far = false;
      damping_ = 0;
    }
  }

  void write(Plan<double> plan) const {
    for (int64_t t = 0; t <= p_.horizon; ++t) {
      plan.states = std::copy_n(path_.points[t], p_.states, plan.states);
      if (t == p_.horizon) break;
      plan.controls = std::copy_n(path_.points[t] + p_.states, p_.inputs, plan.controls);
      for (int i = 0; i < p_.inputs; ++i) {
        const double* gains = policy_.rows[t] + i * policy_.stride + 1;
        for (int j = 0; j < p_.states; ++j) *plan.gains++ = 0 - gains[j];
      }
    }
  }

 private:
  // Follows the policy around path_ into trial_, and returns as add_up() does.
  int64_t roll_out(double length) {
    const int n = p_.states;
    std::copy_n(x0_, n, trial_.points[0]);
    int64_t t = 0;
    for (; t < p_.horizon; ++t) {
      double* point = trial_.points[t];
      const double* nominal = path_.points[t];
      bool finite = true;  // A state that is not finite spoils the inputs too.
      for (int i = 0; i < p_.inputs; ++i) {
        const double* row = policy_.rows[t] + i * policy_.stride;
        double change = length * row[0];
        for (int j = 0; j < n; ++j) change += row[1 + j] * (point[j] - nominal[j]);
        point[n + i] = bounded(i, nominal[n + i], change);
        finite &= std::isfinite(change);
      }
      if (!finite) break;
      p_.dynamics(t, 1, point, trial_.points[t + 1]);
      if (t % kStepsPerCheck == 0) check_interrupt();
    }
    return add_up(trial_, t + (t == p_.horizon && all_finite(trial_.points[t], n)));
  }

  // Costs the first `points` of a path. Returns how many of the costs are finite: the total is
  // infinite unless that is the whole path's.
  int64_t add_up(Path& path, int64_t points) const {
    const int64_t steps = std::min(points, p_.horizon);
    for (int64_t t = 0; t < steps; t += kStepsPerCheck) {
      p_.cost(t, std::min(kStepsPerCheck, steps - t), path.points[t], &path.costs[t]);
      check_interrupt();
    }
    if (points > steps) p_.final_cost(steps, 1, path.points[steps], &path.costs[steps]);
    double total = 0, magnitude = 0;
    int64_t t = 0;
    for (; t < points && std::isfinite(magnitude += std::abs(path.costs[t])); ++t) {
      total += path.costs[t];
    }
    path.total = t > p_.horizon ? total : INFINITY;
    path.magnitude = magnitude;
    return t;
  }

  // A change that was computed to reach a bound lands on it exactly.
  double bounded(int i, double input, double change) const {
    const double low = p_.u_min[i], high = p_.u_max[i];
    if (change <= low - input) return low;
    return change >= high - input ? high : std::clamp(input + change, low, high);
  }

  void start(Plan<const double> guess) {
    const int n = p_.states, m = p_.inputs;
    for (int64_t t = 0; t < p_.horizon; ++t) {
      std::copy_n(guess.states ? guess.states + t * n : x0_, n, path_.points[t]);
      for (int i = 0; i < m; ++i) {
        path_.points[t][n + i] = bounded(i, guess.controls[t * m + i], 0);
        double* gains = policy_.rows[t] + i * policy_.stride + 1;
        for (int j = 0; guess.gains && j < n; ++j) gains[j] = -guess.gains[(t * m + i) * n + j];
      }
    }
    const int64_t reached = roll_out(0);
    const bool finite = reached > p_.horizon;
    const double first = std::abs(trial_.costs[0]), last = std::abs(trial_.costs[p_.horizon - 1]);
    if (!finite || (first > 0 && last > kBlowUp * first)) steady();
    if (!std::isfinite(trial_.total)) {
      fail<ValueError>("controls: the guess leads to a state or a cost that is not finite at step ",
                       reached);
    }
    std::swap(path_, trial_);
  }

  // On an unstable plant a guess blows up, and derivatives along it drown in rounding. Adds the
  // feedback that holds the plant near x0, and keeps it in trial_ if that costs less.
  void steady() {
    for (int64_t t = 0; t <= p_.horizon; ++t) std::copy_n(x0_, p_.states, path_.points[t]);
    if (add_up(path_, p_.horizon + 1) <= p_.horizon) return;
    expand();
    for (int64_t t = 0; t <= p_.horizon; ++t) {  // Without slopes, no input is held at a bound.
      for (int i = 0; i < p_.size(); ++i) expansion_.costs[t][i * expansion_.stride] = 0;
    }
    if (find_policy()) {
      Path unsteadied = std::exchange(trial_, Path(p_));
      roll_out(0);
      if (unsteadied.total < trial_.total) trial_ = std::move(unsteadied);
    }
    damping_ = 0;
  }

  void expand(Shortcuts shortcuts = {}) {
    expander_.expand(path_, shortcuts, expansion_);
    curvatures_.clear();
    convexified_ = false;
  }

  // The mean size of each coordinate's second derivative.
  const std::vector<double>& curvatures() {
    if (!curvatures_.empty()) return curvatures_;
    curvatures_.resize(p_.size());
    for (int64_t t = 0; t <= p_.horizon; ++t) {
      for (int i = 0; i < p_.size(); ++i) {
        curvatures_[i] += std::abs(expansion_.costs[t][i * expansion_.stride + 1 + i]) / p_.horizon;
      }
    }
    return curvatures_;
  }

  // A distance along axis i that may matter.
  double reach(int i) const {
    const Axis& axis = expander_.axis(i);
    const double reach = std::max(axis.spread, 0x1p20 * expander_.resolution(i));
    return reach > 0 ? std::min(reach, axis.upper - axis.lower) : 1;
  }

  // Stands in for the curvature of an input that the cost is flat in.
  double borrowed_curvature(int input) const {
    double variation = 0;
    for (int i = 0; i < p_.size(); ++i) {
      double slopes = 0;
      for (int64_t t = 0; t <= p_.horizon; ++t) {
        slopes += std::abs(expansion_.costs[t][i * expansion_.stride]);
      }
      variation += (slopes / p_.horizon + curvatures_[i] * reach(i)) * reach(i);
    }
    return (variation > 0 ? variation : 1) / (reach(input) * reach(input));
  }

  Shape pass_backward() {
    for (int i = 0; damping_ > 0 && i < p_.size(); ++i) {
      const double own = curvatures()[i];
      diagonal_[i] = damping_ * (own > 0 || i < p_.states ? own : borrowed_curvature(i));
    }
    return backward_pass(p_, path_, expansion_, damping_ > 0 ? diagonal_.data() : nullptr, policy_);
  }

  void raise_damping() { damping_ = std::max(kLeastDamping, damping_ * kDampingFactor); }

  // Unlike damping, this spares the steps that are convex, such as those far from an obstacle.
  void convexify_costs() {
    curvatures();  // The damping keeps its scale.
    std::vector<double> units(p_.size());
    for (int i = 0; i < p_.size(); ++i) units[i] = reach(i) > 0 ? reach(i) : 1;
    convexify(p_, units, expansion_);
    convexified_ = true;
  }

  // Convexifies, and then damps, until the expansion has a minimum. Returns whether it has one.
  bool find_policy() {
    while (damping_ <= kMostDamping) {
      if (pass_backward() == Shape::kConvex) return true;
      convexified_ ? raise_damping() : convexify_costs();
    }
    policy_.rows.clear();
    return false;
  }

  bool find_least_damped_policy() {
    damping_ = 0;
    return find_policy();
  }

  double rounding() const { return 4 * DBL_EPSILON * path_.magnitude; }
  double negligible() const { return std::max(settings_.tolerance * path_.magnitude, rounding()); }

  // The cost of straying from a minimum by no more than the derivatives can tell.
  double blur() {
    double sum = 0;
    for (int i = 0; i < p_.size(); ++i) {
      sum += curvatures()[i] * expander_.resolution(i) * expander_.resolution(i);
    }
    return std::max(negligible(), sum * p_.horizon);
  }

  // Moves to the end of a step if the cost falls by more than `decrease`.
  bool take_step(double length, double decrease) {
    roll_out(length);
    if (!(path_.total - trial_.total > decrease)) return false;
    std::swap(path_, trial_);
    return true;
  }

  bool search_line() {
    const double before = path_.total;
    for (double length = 1; length >= kShortestStep; length /= 2) {
      if (!take_step(length, std::max(kSufficientDecrease * policy_.promise(length), rounding()))) {
        continue;
      }
      trusted_ = length == 1 && before - path_.total > policy_.promise() / 2;
      if (length >= 0.5) damping_ = damping_ > kLeastDamping ? damping_ / kDampingFactor : 0;
      if (length < 0.1) raise_damping();
      return true;
    }
    return false;
  }

  // Where the slope vanishes, as for a pendulum that hangs still, the cost may yet curve down.
  bool leave_saddle() {
    const double damping = std::exchange(damping_, 0);
    if (convexified_) expand();
    if (pass_backward() == Shape::kSaddle) {
      const double longest = std::sqrt(path_.magnitude / policy_.promise() + 1);
      for (double length = longest; policy_.promise(length) > negligible(); length /= 4) {
        if (length < 0x1p-60 * longest || !std::isfinite(length)) break;
        if (take_step(length, negligible()) || take_step(-length, negligible())) return true;
      }
    }
    damping_ = damping;
    find_policy();
    return false;
  }

  // After a small decrease, or one that was foretold exactly, the end is near.
  bool seems_far(double decrease) const {
    const bool foretold = std::abs(decrease - policy_.promise()) <= 1e-5 * decrease;
    return !foretold && decrease > std::max(kFar * path_.magnitude, 100 * negligible());
  }

  // An iteration on cheaper derivatives, which are never trusted to show a minimum or a failure.
  // Once the path has `moved`, trial_ is where it came from.
  bool improve_roughly(bool moved) {
    const double damping = damping_;
    expand({trusted_ ? Care::kSpotChecked : Care::kOneSided,
            moved && !convexified_ ? &trial_ : nullptr});
    if (find_policy() && policy_.promise() > negligible() && search_line()) return true;
    damping_ = damping;
    return false;
  }

  // One iteration. Returns false at the end, with a failure unless that is a minimum.
  bool improve(bool may_move, std::string& failure) {
    expand();
    // Damping shrinks the promise, so only the least that gives a minimum can show convergence.
    const bool was_damped = damping_ > 0;
    if (!find_policy() ||
        (was_damped && policy_.promise() <= negligible() && !find_least_damped_policy())) {
      failure = explain_missing_policy();
      return false;
    }
    if (policy_.promise() <= negligible()) {
      if ((damping_ > 0 || convexified_) && may_move && leave_saddle()) return true;
      take_step(1, 0);
      return false;
    }
    if (!may_move) {
      failure = concat("max_iterations: after ", settings_.max_iterations, " the cost is ",
                       path_.total, ", and the next step promises ", policy_.promise(), " less");
      return false;
    }

    do {
      if (search_line()) return true;
      raise_damping();
    } while (policy_.promise() > blur() && find_policy());
    const bool found = find_least_damped_policy();
    if (found && policy_.promise() <= blur()) return false;
    if (found && search_line()) return true;
    failure =
        concat("no step lowers the cost of ", path_.total, ", though the derivatives promise ",
               policy_.promise(), " less: check that the functions are smooth, and that any ",
               "supplied derivatives are theirs");
    return false;
  }

  std::string explain_missing_policy() const {
    for (int64_t t = 0; t <= p_.horizon; ++t) {
      const bool last = t == p_.horizon;
      const char* name = nullptr;
      if (!all_finite(expansion_.costs[t], p_.size() * expansion_.stride)) {
        name = last ? "final_cost" : "cost";
      }
      if (!last && !all_finite(expansion_.dynamics[t], (1 + p_.states) * expansion_.stride)) {
        name = "dynamics";
      }
      if (name) return concat(name, ": has a derivative that is not finite at step ", t);
    }
    return "the cost to go overflows: the plant is unstable in a way that the inputs do not reach";
  }

  const Problem& p_;
  const double* const x0_;
  const Settings& settings_;
  Path path_, trial_;
  Expander expander_;
  Expansion expansion_;
  Policy policy_;
  double damping_ = 0;
  bool convexified_ = false;
  bool trusted_ = false;            // The last step was whole, and kept most of its promise.
  std::vector<double> curvatures_;  // Empty until they are needed.
  std::vector<double> diagonal_;
};

}  // namespace

void require_room(int64_t states, int64_t inputs, int64_t horizon) {
  const double size = double(states) + double(inputs);
  require_memory(8 * (horizon + 3.0) * (2 * size + inputs + 4) * (size + 8),
                 "a trajectory of this size");
}

Outcome solve(const Problem& problem, const double* x0, Plan<const double> guess,
              const Settings& settings, Plan<double> plan) {
  if (problem.states < 1 || problem.inputs < 1 || problem.horizon < 1) {
    fail<ValueError>("a trajectory needs at least one state, one input and one step");
  }
  require_room(problem.states, problem.inputs, problem.horizon);
  Solver solver(problem, x0, settings);
  Outcome outcome = solver.run(guess);
  solver.write(plan);
  return outcome;
}

}  // namespace fastrl::ilqr
