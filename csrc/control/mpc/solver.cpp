#include "control/mpc/solver.h"

#include <algorithm>
#include <cmath>
#include <cstdio> // DBG
#include <utility>

namespace fastrl::mpc {
namespace {

constexpr double kStiffness = 1e16;  // With it, an ordinary bound is exceeded only by rounding.
constexpr double kStiffening = 1e6;
constexpr double kMostStiffness = 1e300;

// What is tried before the slow search that is sure to converge.
constexpr int kFullSteps = 12;
constexpr int kQuickRounds = 3;

// How much larger than all else multipliers must be, for them to count as cancelling each other.
constexpr double kCancellation = 1e12;

constexpr double kTiny = 1e-300;

}  // namespace

Solver::Solver(const Problem& problem)
    : problem_(problem),
      least_squares_(problem),
      centre_(problem.size()),
      start_(problem.size()),
      stiffness_(problem.size()) {
  for (int i = 0; i < problem.size(); ++i) {
    const bool fixed = problem.lower[i] == problem.upper[i];
    if (std::isfinite(problem.lower[i]) && !fixed) bounds_.push_back({i, -1, false});
    if (std::isfinite(problem.upper[i])) bounds_.push_back({i, 1, fixed});
  }
  active_.resize(problem.horizon * bounds_.size());
  extent_.resize(active_.size());
  current_.z.resize(problem.horizon * problem.inputs);
  current_.excess.resize(active_.size());
  trial_ = current_;
}

void Solver::set_reference(const double* reference) {
  reference_ = reference;
  least_squares_.set_reference(reference);
}

double Solver::entry(int64_t t, int index) const {
  const double value = least_squares_.path()[t][index] + centre_[index];
  if (t == 0 && index < problem_.states) return value;
  return std::clamp(value, problem_.lower[index], problem_.upper[index]);
}

Status Solver::solve(const double* state) {
  centre_on(state);
  // The first guess is the last active set, one step on.
  std::vector<double>& excess = current_.excess;
  std::copy(excess.begin() + bounds_.size(), excess.end(), excess.begin());
  steps_ = problem_.horizon;
  Status status = enforce(false);
  if (status != Status::kUnsolved) return status;

  // Short horizons come first. They are quick to show a conflict near the start, which an unstable
  // plant would bury under multipliers that grow exponentially with the horizon.
  std::fill(excess.begin(), excess.end(), 0);
  for (steps_ = 1;; steps_ = std::min(2 * steps_, problem_.horizon)) {
    status = enforce(true);
    if (status != Status::kSolved || steps_ == problem_.horizon) return status;
  }
}

// Measures each entry from the value nearest to 0 between its start and its goal. A plant far from
// the origin then keeps its digits, and so does one on its way there.
void Solver::centre_on(const double* state) {
  for (int i = 0; i < problem_.size(); ++i) {
    const double goal = std::clamp(reference_[i], problem_.lower[i], problem_.upper[i]);
    const double start = i < problem_.states ? state[i] : goal;
    centre_[i] = std::clamp(0.0, std::min(start, goal), std::max(start, goal));
    start_[i] = start - centre_[i];
  }
  for (Bound& bound : bounds_) {
    const double* values = bound.sign > 0 ? problem_.upper : problem_.lower;
    bound.value = values[bound.entry] - centre_[bound.entry];
  }
  least_squares_.set_centre(centre_);
}

// Stiffens the penalties of each entry that exceeds a bound, until none does. Unless `thorough`,
// it gives up at the first difficulty.
Status Solver::enforce(bool thorough) {
  const int size = problem_.size(), count = bounds_.size();
  std::fill(stiffness_.begin(), stiffness_.end(), kStiffness);
  std::vector<double> before(size, INFINITY);  // Each entry's excess when it was last stiffened.
  for (int round = 0; thorough || round < kQuickRounds; ++round) {
    // Full Newton steps usually reach the minimum at once, but they can cycle.
    const std::vector<double> guess = thorough ? current_.excess : std::vector<double>();
    if (!iterate(1, kFullSteps, false)) {
      if (!thorough) break;
      current_.excess = guess;
      if (!search(round == 0 ? 1e-2 / kStiffness : 1 / kStiffening)) break;
    }
    const double* last = least_squares_.path()[steps_];
    if (!std::all_of(last, last + size, [](double x) { return std::isfinite(x); })) break;

    std::vector<double> worst(size);
    for (int64_t t = 0; t < steps_; ++t) {
      for (int b = 0; b < count; ++b) {
        if (!active_[t * count + b]) continue;
        const int i = bounds_[b].entry;
        const double excess = std::abs(current_.excess[t * count + b]);
        const Tolerance allowed = tolerance(t, b);
        if (excess > allowed.goal) worst[i] = std::max(worst[i], excess);
        if (excess > allowed.leeway) before[i] = INFINITY;
      }
    }
    // Within the leeway, an entry is stiffened only for as long as that helps.
    std::vector<int> exceeded;
    for (int i = 0; i < size; ++i) {
      if (worst[i] > 0 && worst[i] <= before[i] / 10) exceeded.push_back(i);
    }
    if (exceeded.empty()) return Status::kSolved;
    if (proves_infeasible()) return Status::kInfeasible;
    for (const int i : exceeded) {
      before[i] = worst[i];
      stiffness_[i] *= kStiffening;
      if (stiffness_[i] > kMostStiffness) return Status::kUnsolved;
    }
  }
  return Status::kUnsolved;
}

// A line search makes Newton's method converge, but against stiff penalties only in tiny steps. So
// they start at `softness` times their stiffness, and each minimum is the start for stiffer ones.
bool Solver::search(double softness) {
  const int64_t most_steps = 1000 + 50 * steps_;
  for (; softness < 0.5; softness *= 100) {
    if (!iterate(softness, most_steps, true)) return false;
  }
  return iterate(1, most_steps, true);
}

// Newton's method on the piecewise quadratic cost. Returns whether it reached the minimum.
bool Solver::iterate(double softness, int64_t most_steps, bool line_search) {
  for (Bound& bound : bounds_) {
    bound.weight = std::sqrt(softness * stiffness_[bound.entry]) / problem_.units[bound.entry];
  }
  for (int64_t step = 0; step < most_steps; ++step) {
    penalise(step == 0);
    ++solves; // DBG
    least_squares_.solve(start_.data(), steps_);
    const bool optimal = evaluate();
    const double length = line_search && step > 0 && !optimal ? step_length() : 1;
    if (length == 1) {
      std::swap(current_, trial_);
    } else {
      for (const auto part : {&Iterate::z, &Iterate::excess}) {
        std::vector<double>&from = current_.*part, &to = trial_.*part;
        for (size_t i = 0; i < from.size(); ++i) from[i] += length * (to[i] - from[i]);
      }
    }
    static const bool D2 = getenv("DBG2"), D = getenv("DBG"); // DBG
    if (D2) { int a=0,d=0,k=0; for (size_t i=0;i<active_.size();++i){k+=active_[i];a+=!active_[i]&&current_.excess[i]>0;d+=active_[i]&&current_.excess[i]<=0;} printf("   len %g k %d +%d -%d\n", length,k,a,d);} // DBG
    if (D && (optimal || step + 1 == most_steps)) printf("steps %ld soft %g max %g its %ld ok %d\n", steps_, softness, *std::max_element(stiffness_.begin(), stiffness_.end()), step + 1, optimal); // DBG
    if (optimal) return true;
  }
  return false;
}

// Makes the bounds that bind the active set. Stages that keep their penalties keep their factors.
void Solver::penalise(bool reweighted) {
  const int count = bounds_.size();
  for (int64_t t = 0; t < problem_.horizon; ++t) {
    char* active = active_.data() + t * count;
    const double* excess = current_.excess.data() + t * count;
    bool changed = reweighted && !least_squares_.penalties(t).empty();
    for (int b = 0; b < count; ++b) {
      const char binds = t < steps_ && bounds_[b].binds(excess[b]);
      changed |= std::exchange(active[b], binds) != binds;
    }
    if (!changed) continue;
    std::vector<Penalty>& penalties = least_squares_.change_penalties(t);
    penalties.clear();
    for (int b = 0; b < count; ++b) {
      const Bound& bound = bounds_[b];
      if (active[b]) penalties.push_back({bound.entry, bound.sign * bound.weight, bound.value});
    }
  }
}

// Fills in the trial. Returns whether the bounds that bind there are the active ones, which is the
// condition of optimality. Rounding alone turns no bound on or off, or that would never end.
bool Solver::evaluate() {
  const int count = bounds_.size();
  bool optimal = true;
  trial_.z = least_squares_.departures();
  for (int64_t t = 0, at = 0; t < steps_; ++t) {
    auto penalty = least_squares_.penalties(t).begin();
    for (int b = 0; b < count; ++b, ++at) {
      const Bound& bound = bounds_[b];
      const double so_far = t > 0 ? extent_[at - count] : std::abs(start_[bound.entry]);
      extent_[at] = std::max(so_far, std::abs(bounded_value(t, bound)));
      double excess;
      if (active_[at]) {
        excess = penalty++->residual / bound.weight;
        // About how far the entry would move if the bound let go of it.
        const double pull = -excess * std::pow(bound.weight * problem_.units[bound.entry], 2);
        if (!bound.binds(excess) && pull <= 1e-14 * pressure(t, bound.entry)) excess = kTiny;
      } else {
        excess = path_excess(t, bound);
        if (excess > 0 && excess <= tolerance(t, b).noise) excess = 0;
      }
      trial_.excess[at] = excess;
      optimal &= bound.binds(excess) == bool(active_[at]);
    }
  }
  std::fill(trial_.excess.begin() + steps_ * count, trial_.excess.end(), 0);
  return optimal;
}

// The share of the way to the trial at which the penalised cost is least. Its slope is linear
// between the points where bounds turn on or off, and would reach 0 at the trial without those.
double Solver::step_length() const {
  struct Turn {
    double at;
    double added_curvature;
  };
  std::vector<Turn> turns;
  double curvature = 0;
  for (int64_t i = 0; i < steps_ * problem_.inputs; ++i) {
    curvature += std::pow(trial_.z[i] - current_.z[i], 2);
  }
  for (int64_t t = 0, i = 0; t < steps_; ++t) {
    for (const Bound& bound : bounds_) {
      const double from = current_.excess[i], to = trial_.excess[i++];
      const bool was = bound.binds(from), will = bound.binds(to);
      const double own = std::pow(bound.weight * (to - from), 2);
      if (was) curvature += own;
      if (was == will) continue;
      const double at = from / (from - to);
      if (!std::isnan(at)) turns.push_back({at, will ? own : -own});
    }
  }
  std::sort(turns.begin(), turns.end(), [](Turn a, Turn b) { return a.at < b.at; });
  double at = 0, slope = -curvature;
  for (const Turn& turn : turns) {
    const double slope_there = slope + curvature * (turn.at - at);
    if (slope_there >= 0) break;
    at = turn.at;
    slope = slope_there;
    curvature += turn.added_curvature;
  }
  // The step must pass the last turn, however stiff the bound that it turns on.
  const double length = std::max(at - slope / curvature, at * (1 + 1e-15));
  return curvature > 0 && length < 1 ? length : 1;
}

// Farkas's lemma. Each active bound pushes on z with its multiplier, and z is the sum of the
// pushes. If those up to some stage dwarf both z and all later ones, they cancel each other: no
// input changes their weighted excess, and the problem is infeasible if that is beyond the leeway.
bool Solver::proves_infeasible() {
  const int count = bounds_.size();
  const auto multiplier = [&](int64_t t, int b) {
    const int i = bounds_[b].entry;
    const double excess = active_[t * count + b] ? std::abs(current_.excess[t * count + b]) : 0;
    return stiffness_[i] * (excess / problem_.units[i]);
  };
  double rest = 0;
  for (int64_t i = 0; i < steps_ * problem_.inputs; ++i) {
    rest = std::max(rest, std::abs(current_.z[i]));
  }
  int64_t last = steps_ - 1;
  for (; last >= 0; --last) {
    double largest = 0;
    for (int b = 0; b < count; ++b) largest = std::max(largest, multiplier(last, b));
    if (largest > kCancellation * rest) break;
    rest = std::max(rest, largest);
  }

  double weighted_excess = 0, strongest = 0;
  for (int64_t t = 0; t <= last; ++t) {
    for (int b = 0; b < count; ++b) {
      const Bound& bound = bounds_[b];
      const double push = multiplier(t, b), excess = current_.excess[t * count + b];
      if (push == 0) continue;
      const double beyond = std::abs(excess) - tolerance(t, b).leeway;
      weighted_excess += push * (beyond / problem_.units[bound.entry]);
      if (bound.entry < problem_.states && push > strongest) {
        strongest = push;
        conflict_ = {t + 1, bound.entry, bound.sign * excess > 0};
      }
    }
  }
  return weighted_excess > 0 && strongest > 0;
}

double Solver::bounded_value(int64_t t, const Bound& bound) const {
  return least_squares_.path()[t + (bound.entry < problem_.states)][bound.entry];
}

double Solver::path_excess(int64_t t, const Bound& bound) const {
  return bound.sign * (bounded_value(t, bound) - bound.value);
}

// How far the terms of the LQR's feedback would move an entry, if they did not cancel.
double Solver::pressure(int64_t t, int entry) const {
  const int m = problem_.inputs;
  const double* point = least_squares_.path()[t];
  double sum = 0;
  for (int j = 0; j < m; ++j) {
    const double* row = least_squares_.feedback()[t * m + j];
    double terms = 0;
    for (int k = 0; k <= problem_.size(); ++k) terms += std::abs(row[k] * point[k]);
    sum += problem_.reach[int64_t{entry} * m + j] * terms;
  }
  return sum;
}

// A bound's own scale depends neither on the origin nor on other entries' bounds. For an input it
// is the bound itself, and for a state its motion in this step. Apart from a share of that, only
// the rounding of the terms that make up the entry is allowed for.
Solver::Tolerance Solver::tolerance(int64_t t, int b) const {
  const Bound& bound = bounds_[b];
  const int n = problem_.states, i = bound.entry;
  const double extent = extent_[t * bounds_.size() + b];
  double scale = std::abs(bound.value), terms = scale;
  if (i < n) {
    const double *row = least_squares_.dynamics()[i], *point = least_squares_.path()[t];
    scale = std::abs(bounded_value(t, bound) - point[i]);
    for (int j = n; j < problem_.size(); ++j) scale += std::abs(row[j] * point[j]);
    for (int j = 0; j <= problem_.size(); ++j) terms += std::abs(row[j] * point[j]);
  }
  // An entry at rest on a bound of 0 has no scale, so it borrows from its past and its pressure.
  const bool zero = bound.value == 0;
  const double noise = 1e-13 * scale + 1e-15 * terms + (zero ? 1e-14 * extent : 0) + kTiny;
  if (zero) scale += 1e-8 * pressure(t, i);
  const double goal = 2 * noise + 1e-12 * scale;
  const double rounding = 1e-14 * (terms + extent + std::abs(centre_[i]));
  return {noise, goal, goal + (i < n ? 1e-7 : 1e-10) * scale + rounding};
}

}  // namespace fastrl::mpc
