#include "control/mpc/solver.h"

#include <algorithm>
#include <climits>
#include <cmath>
#include <numeric>
#include <utility>

namespace fastrl::mpc {
namespace {

// At these first stiffnesses an ordinary bound is exceeded only by rounding. A command's is higher,
// so that in a conflict the states' bounds are the ones exceeded.
constexpr double kStateStiffness = 1e16;
constexpr double kCommandStiffness = 1e20;
constexpr double kStiffening = 1e6;
constexpr double kMostStiffness = 1e302;

// Riding a bound against an unstable zero amplifies rounding. A later bound may then be exceeded
// while it is off, yet have a slightly negative multiplier while it is on. Solver::release_ keeps
// it on, and rises between these limits until such a cycle ends.
constexpr double kLeastRelease = 1e-14;
constexpr double kMostRelease = 1e-8;

// Where bounds may yield, a small excess only costs a little. Holding a value exactly can take
// switches down to any size, so those under this share of its travel are left out. With each cycle
// the share grows tenfold.
constexpr double kLeastCoarseness = 1e-8;

// The limits of the first attempt, on the whole horizon, before shorter horizons are tried.
constexpr int kFirstRounds = 3;
constexpr int64_t kFirstDualSteps = 100;

constexpr int kMostConflictRounds = 12;

}  // namespace

Solver::Solver(const Problem& problem, WarmStart warm_start)
    : warm_start(std::move(warm_start)),
      problem_(problem),
      loop_(problem),
      start_(problem.states),
      springs_(problem.entries()) {
  this->warm_start.next_state.resize(problem.states);
  this->warm_start.rounding_scale.resize(problem.states);
}

void Solver::set_task(const Task& task) {
  loop_.set_task(task);
  centre_.clear();
  const int64_t distinct = task.lower.stride || task.upper.stride ? problem_.horizon : 1;
  std::vector<int> entries;
  for (int i = 0; i < problem_.entries(); ++i) {
    int64_t t = 0;
    while (t < distinct && std::isinf(task.lower[t][i]) && std::isinf(task.upper[t][i])) ++t;
    if (t < distinct) entries.push_back(i);
  }
  const size_t total = 2 * problem_.horizon * entries.size();
  warm_start.holds.resize(total), warm_start.earlier_holds.resize(total);
  if (condensed_ && entries == bounds_.entries) return;

  bounds_ = {std::move(entries), std::vector<double>(total)};
  extent_.resize(total / 2), travel_.resize(total / 2);
  holds_.assign(total, Hold::kOff);
  least_squares_.reset(), condensed_.reset();
  if (total / 2 <= Condensed::kMostQuantities) condensed_.emplace(loop_, bounds_);
}

// The bound of step t that acts on an entry in the plan, or -1.
int Solver::acting_bound(int64_t t, int entry) const {
  const Hold* holds = warm_start.holds.data() + t * bounds_.count();
  for (int b = 0; b < bounds_.count(); ++b) {
    if (bounds_.entry(b) == entry && holds[b] != Hold::kOff) return b;
  }
  return -1;
}

double Solver::coordinate(int64_t t, int index) const {
  const double value = loop_.path[t][index] + centre_[index];
  const int64_t step = t - (index < problem_.states);
  if (step < 0 || step == problem_.horizon || excess(step, index) > 0) return value;
  const double lower = loop_.task.lower[step][index], upper = loop_.task.upper[step][index];
  const int b = acting_bound(step, index);
  return b < 0 ? std::clamp(value, lower, upper) : Bounds::sign(b) > 0 ? upper : lower;
}

double Solver::excess(int64_t t, int entry) const {
  const int b = soft_ ? acting_bound(t, entry) : -1;
  const bool yields = b >= 0 && warm_start.holds[t * bounds_.count() + b] == Hold::kYielding;
  return yields ? std::max(excess_on_path(t, b), 0.0) : 0;
}

Status Solver::solve(const double* state) {
  if (problem_.incremental && commands_conflict(state)) return Status::kInfeasible;
  centre_on(state);
  guess_from_last_call();
  soft_ = false;
  Status status = check_proposal();
  if (status == Status::kUnsolved) status = search();
  if (status != Status::kSolved && loop_.task.soft) {
    soft_ = true;
    if (condensed_) condensed_->solve(start_.data(), true, warm_start.holds);
    status = search();
  }
  for (int i = 0; i < problem_.states; ++i)
    warm_start.next_state[i] = loop_.path[1][i] + centre_[i];
  return status;
}

// Whether the limits on its change keep an actuator out of its own bounds. If they do not, every
// conflict involves a state or an output, and soft bounds leave none.
bool Solver::commands_conflict(const double* state) {
  for (int i = problem_.first_actuator(); i < problem_.states; ++i) {
    double least = state[i], most = state[i];
    for (int64_t t = 0; t < problem_.horizon; ++t) {
      const double *lower = loop_.task.lower[t], *upper = loop_.task.upper[t];
      least = std::max(least + lower[i + problem_.inputs], lower[i]);
      most = std::min(most + upper[i + problem_.inputs], upper[i]);
      const double rounding =
          1e-14 * (std::abs(state[i]) + std::min(std::abs(least), std::abs(most)));
      if (least - most > rounding) return conflict_ = {t, i, most == upper[i]}, true;
    }
  }
  return false;
}

// Even a minimum that cannot be confirmed improves the guess.
Status Solver::check_proposal() {
  if (!condensed_) return Status::kUnsolved;
  steps_ = problem_.horizon;
  const Condensed::Ending ending = condensed_->solve(start_.data(), false, warm_start.holds);
  if (ending == Condensed::Ending::kMinimum) {
    condensed_->follow(start_.data());
    if (keeps_bounds_exactly()) return Status::kSolved;
  }
  const bool infeasible = ending == Condensed::Ending::kConflict && confirms_conflict();
  return infeasible ? Status::kInfeasible : Status::kUnsolved;
}

// A proof needs only the bounds in the conflict, and multipliers of the right sign on those. An
// input whose effect is too faint for the proposal may still mend it, until its bounds join in.
bool Solver::confirms_conflict() {
  const std::vector<Hold> conflict = condensed_->conflict();
  prepare_search(conflict);
  const int count = bounds_.count();
  steps_ =
      (conflict.rend() - std::find(conflict.rbegin(), conflict.rend(), Hold::kActive) - 1) / count +
      1;
  for (const int i : bounds_.entries) set_stiffness(i, springs_[i].stiffness * kStiffening);
  for (int round = 0, changes = 1; round < kMostConflictRounds && changes > 0; ++round) {
    try_active_set();
    changes = 0;
    for (int64_t at = 0; at < steps_ * count; ++at) {
      if (holds_[at] == Hold::kActive) excess_[at] = trial_[at], changes += !(trial_[at] > 0);
    }
    if (changes > 0) continue;
    if (proves_infeasible()) return true;
    for (int64_t at = 0; at < steps_ * count; ++at) {
      const bool command = problem_.is_command(bounds_.entry(at % count));
      if (command && holds_[at] == Hold::kOff && trial_[at] > 0) excess_[at] = kTiny, ++changes;
    }
  }
  return false;
}

void Solver::prepare_search(const std::vector<Hold>& holds) {
  if (!least_squares_) least_squares_.emplace(loop_);
  steps_ = problem_.horizon;
  excess_.assign(holds.size(), 0), trial_.resize(holds.size());
  relax();
  guess(holds);
}

Status Solver::search() {
  prepare_search(warm_start.holds);
  Status status = enforce_bounds(kFirstRounds, kFirstDualSteps);
  if (status == Status::kUnsolved) status = grow_horizon();
  if (status == Status::kSolved) warm_start.holds = holds_;
  return status;
}

void Solver::relax() {
  for (int i = 0; i < problem_.entries(); ++i) {
    set_stiffness(i, problem_.is_command(i) ? kCommandStiffness : kStateStiffness);
  }
}

// An unstable plant's multipliers grow exponentially with the horizon, and bury a conflict near
// the start. So the horizon grows too, and the first that is infeasible settles the matter.
Status Solver::grow_horizon() {
  std::fill(excess_.begin(), excess_.end(), 0);
  double log_size = 0;
  for (steps_ = 1;; steps_ = std::min(2 * steps_, problem_.horizon)) {
    relax();
    const Status status = enforce_bounds(INT_MAX, 1000 + 50 * steps_);
    if (status != Status::kSolved || steps_ == problem_.horizon) return status;

    // A runaway that will outgrow the stiffest penalty is refused now, and not after minutes.
    const double earlier = std::exchange(log_size, log_size_at_end());
    const double growth = (log_size - earlier) * 2 * (problem_.horizon - steps_) / steps_;
    if (earlier > std::log(1e20) && 2 * (log_size + growth) > std::log(kMostStiffness)) {
      return Status::kUnsolved;
    }
  }
}

// The logarithm of the largest entry of the path's last state, each in its unit.
double Solver::log_size_at_end() const {
  double size = 1;
  for (int i = 0; i < problem_.states; ++i) {
    size = std::max(size, std::abs(loop_.path[steps_][i]) / problem_.units[i]);
  }
  return std::log(size);
}

// The warm start. While a plant moves, the active set shifts one stage earlier with each call, and
// once it has settled the set stays put. The guess is whichever would have been better last time.
void Solver::guess_from_last_call() {
  std::vector<Hold>&holds = warm_start.holds, &earlier = warm_start.earlier_holds;
  const size_t count = bounds_.count();
  int64_t votes_to_shift = 0;
  for (size_t i = count; i < holds.size(); ++i) {
    votes_to_shift += (holds[i - count] == earlier[i]) - (holds[i - count] == earlier[i - count]);
  }
  earlier = holds;
  if (votes_to_shift > 0) std::copy(holds.begin() + count, holds.end(), holds.begin());
}

// Measures each entry from the value nearest to 0 between its start and its goal. A plant far from
// the origin then keeps its digits, and so does one on its way there.
void Solver::centre_on(const double* state) {
  const Task& task = loop_.task;
  const int n = problem_.states, size = problem_.size();
  bool moved = centre_.empty();
  centre_.resize(size);
  for (int i = 0; i < size; ++i) {
    const double goal = std::clamp(task.reference[0][i], task.lower[0][i], task.upper[0][i]);
    const double start = i < n ? state[i] : goal;
    const double centre = std::clamp(0.0, std::min(start, goal), std::max(start, goal));
    moved |= std::exchange(centre_[i], centre) != centre;
    if (i >= n) continue;
    start_[i] = start - centre;
    // A state that is where the last plan took it has the rounding of where it came from.
    double& scale = warm_start.rounding_scale[i];
    const bool followed = std::abs(start - warm_start.next_state[i]) < 1e-13 * scale;
    scale = std::max(std::abs(start_[i]), followed ? scale : 0);
  }
  if (!moved) return;

  loop_.set_centre(centre_);
  double* limit = bounds_.limits.data();
  for (int64_t t = 0; t < problem_.horizon; ++t) {
    for (const int i : bounds_.entries) {
      const double* reading = i < size ? nullptr : problem_.C[t] + int64_t{i - size} * n;
      const double centre =
          reading ? std::inner_product(reading, reading + n, centre_.begin(), 0.0) : centre_[i];
      *limit++ = task.lower[t][i] - centre;
      *limit++ = task.upper[t][i] - centre;
    }
  }
}

// Each round minimises the penalised cost, and stiffens the penalties of each entry that exceeds a
// bound, until none does. Stiffer penalties can amplify more rounding than they remove, so the last
// round that was within the fallback tolerance is kept to go back to.
Status Solver::enforce_bounds(int most_rounds, int64_t most_dual_steps) {
  const int entries = problem_.entries();
  std::vector<double> before(entries, INFINITY);  // Each one's excess when it was last stiffened.
  std::vector<Spring> fallback_springs;
  std::vector<Hold> fallback_holds;
  release_ = kLeastRelease, coarseness_ = kLeastCoarseness;
  for (int round = 0; round < most_rounds && minimise(most_dual_steps, round == 0); ++round) {
    const double* last = loop_.path[steps_];
    const auto finite = [](double x) { return std::isfinite(x); };
    if (!std::all_of(last, last + problem_.size(), finite)) break;

    const auto [excess, beyond_leeway, cycled] = measure_violations();
    bool usable = true;
    std::vector<int> to_stiffen;
    for (int i = 0; i < entries; ++i) {
      if (beyond_leeway[i] > 0) {
        usable &= beyond_leeway[i] <= fallback_tolerance(i);
        before[i] = INFINITY;
      }
      // Within the leeway, an entry is stiffened only for as long as that helps.
      if (excess[i] > 0 && excess[i] <= before[i] / 10) to_stiffen.push_back(i);
    }
    if (!usable && !fallback_springs.empty()) break;
    if (cycled && release_ < kMostRelease) {
      release_ *= 100, coarseness_ *= 10;
      continue;
    }
    if (to_stiffen.empty()) return Status::kSolved;
    if (!soft_ && proves_infeasible()) return Status::kInfeasible;
    if (usable) fallback_springs = springs_, fallback_holds = holds_;
    for (const int i : to_stiffen) {
      const double stiffness = springs_[i].stiffness;
      if (stiffness == kMostStiffness) return usable ? Status::kSolved : Status::kUnsolved;
      before[i] = excess[i];
      set_stiffness(i, std::min(stiffness * kStiffening, kMostStiffness));
    }
  }
  if (fallback_springs.empty()) return Status::kUnsolved;
  springs_ = fallback_springs;
  guess(fallback_holds);
  try_active_set();
  excess_.swap(trial_);
  return Status::kSolved;
}

}  // namespace fastrl::mpc
