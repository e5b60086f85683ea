#include "control/ilqr/ilqr.h"

#include <cmath>
#include <memory>
#include <utility>

#include "base/errors.h"
#include "control/ilqr/descent.h"

namespace fastrl::ilqr {
namespace {

// iLQR converges only linearly, so Newton's costlier steps pay once an iteration gains a small
// share of the cost. Where the model predicts well they pay sooner.
constexpr double kSmallDrop = 1e-4;
constexpr double kSmallPredictedDrop = 1e-2;

constexpr int kMostLineSearches = 12;  // In one iteration, with more damping each time.

// A step that was damped by more than this says little of what is left to gain.
constexpr double kHeavyDamping = 1;

// A search from one guess: iLQR on cheap derivatives, then Newton's method, then the certificate.
class Search {
 public:
  Search(const Problem& problem, const double* x0, const Plan& guess, const Settings& settings)
      : descent(problem, x0, guess, settings), costs{descent.path.cost}, settings_(settings) {
    if (std::isfinite(descent.path.total)) return;
    status = {Status::kInvalid,
              concat("controls: the guess leads to a state, a cost or a constraint that is not "
                     "finite at step ",
                     descent.finite_steps)};
  }

  // Goes on until the status is final, or pauses after this many iterations in all.
  void run(int64_t pause = INT64_MAX) {
    while (status.kind == Status::kImprovable && iterations() < pause && !runs_out_of_time()) {
      if (settings_.report) settings_.report(iterations(), descent.path.cost);
      const bool may_move = iterations() < settings_.max_iterations;
      const bool certified = stage_ == Stage::kDone || !may_move || !iterate();
      if (certified) {
        costs.back() = descent.path.cost;
        // A violation that has stopped falling may be at a saddle, which only the certificate sees.
        const bool settled = descent.damping < kHeavyDamping && !lagrangian_.stalls(descent.path);
        if (may_move && settled && tighten()) continue;
        const Status found = certify(descent, may_move);
        if (found.kind != Status::kImprovable || !may_move) {
          if (!(may_move && tighten())) status = conclude(found, may_move);
          continue;
        }
      }
      const double drop = descent.last_drop;
      quadratic &= std::abs(drop - descent.policy.expected_drop()) <= 1e-6 * drop;
      stage_ = next_stage(drop, certified);
      costs.push_back(descent.path.cost);
      if (!certified && descent.policy.expected_drop() <
                            lagrangian_.roughness(descent.path, descent.damping < kHeavyDamping)) {
        tighten();
      }
    }
  }

  Plan plan() const { return status.kind == Status::kOutOfTime ? best_ : descent.plan(); }
  int64_t iterations() const { return costs.size() - 1; }

  Descent descent;
  std::vector<double> costs;  // Of the guess, and after each iteration.
  Status status{Status::kImprovable, {}};
  bool quadratic = true;  // Every step has gained just what was expected.

 private:
  enum class Stage { kFar, kNear, kDone };  // iLQR, Newton's method, the certificate

  // Keeps the plan to return if time does run out: the cheapest that keeps the constraints, or else
  // the one that breaks them least.
  bool runs_out_of_time() {
    if (!settings_.deadline) return false;
    const Path& path = descent.path;
    const std::pair rank{lagrangian_.keeps(path) ? 0 : path.violation, path.cost};
    if (rank <= best_rank_) best_rank_ = rank, best_ = descent.plan();
    if (std::chrono::steady_clock::now() < *settings_.deadline) return false;
    best_.multipliers = lagrangian_.multipliers(path);
    status = {Status::kOutOfTime, {}};
    return true;
  }

  // Goes on to the next total, and returns true, unless the constraints are met or cannot be.
  bool tighten() {
    if (descent.meets_constraints() || !descent.tighten()) return false;
    if (stage_ == Stage::kDone) stage_ = Stage::kNear;
    return true;
  }

  Status conclude(const Status& certified, bool may_move) const {
    const bool met = descent.meets_constraints();
    if (met && certified.kind != Status::kImprovable) return certified;
    if (!may_move) {
      return {Status::kInconclusive, concat("max_iterations: after ", iterations(), " the cost is ",
                                            costs.back(), ", which is not yet a minimum")};
    }
    const bool explained = lagrangian_.keeps(descent.path) && certified.kind != Status::kMinimum;
    return explained ? certified : Status{Status::kInconclusive, lagrangian_.explain(descent.path)};
  }

  // One iteration on unchecked derivatives. Returns false where they see no way down.
  bool iterate() {
    descent.expand(stage_ == Stage::kNear ? Differences::kCentral : Differences::kForward);
    if (stage_ == Stage::kNear) {
      descent.find_costates();
      descent.expander.add_curvature(descent.costates);
    }
    // Sliding along a constraint is flat but for its curvature, so Newton's method must keep that.
    const bool constrained = descent.problem.most_constraints();
    const bool convexify = !constrained || stage_ != Stage::kNear;
    for (int tries = 0; tries < kMostLineSearches && descent.find_policy(convexify); ++tries) {
      if (descent.policy.expected_drop() <= descent.negligible()) {
        // Too small to count as an iteration, but it adds digits. A constraint may need more of
        // those than the total can show.
        descent.take_step(1, constrained ? -16 * descent.rounding() : 0);
        break;
      }
      if (descent.search_line()) return true;
      descent.raise_damping();
    }
    return false;
  }

  // What is left to gain after a whole step goes as the square of the error in its expected drop.
  Stage next_stage(double drop, bool certified) const {
    const bool small = drop < kSmallDrop * (descent.cost_size() + descent.path.penalties);
    if (certified) return small ? Stage::kDone : Stage::kFar;
    if (drop <= descent.negligible()) return Stage::kDone;  // Crawling, as on wrong derivatives.
    const double error =
        descent.damping > 0 ? 1 : std::abs(descent.policy.expected_drop() / drop - 1);
    if (100 * error * error * drop <= descent.negligible()) return Stage::kDone;
    const bool predicted = error < 0.1 && drop < kSmallPredictedDrop * descent.path.variation;
    return small || predicted ? Stage::kNear : Stage::kFar;
  }

  const Settings settings_;
  const Lagrangian& lagrangian_ = descent.lagrangian;
  Stage stage_ = Stage::kFar;
  Plan best_;
  std::pair<double, double> best_rank_{INFINITY, INFINITY};
};

// The longer the horizon, the more poor minima there are, such as a swing-up that dawdles or never
// starts. So a hard problem is also searched from its solution over a shorter horizon.
constexpr int64_t kFirstIterations = 20;  // Before a shorter horizon is considered.
constexpr int64_t kShortestHorizon = 25;

// Beyond this horizon, the first search is dropped if the second has settled at half its cost. It
// would need about as many iterations as there are steps.
constexpr int64_t kLongHorizon = 600;

constexpr double kRoughTolerance = 1e-5;  // For a solution that only serves as a guess.

// Every horizon draws on the same shorter ones: 25, 50, 100 and so on. Returns 0 if none is left.
int64_t shorter_horizon(int64_t horizon) {
  int64_t shorter = 0;
  for (int64_t next = kShortestHorizon; 4 * next <= 3 * horizon; next *= 2) shorter = next;
  return shorter;
}

// Whether the path comes to rest at next to no cost. Its last quarter may drift off again.
bool settles(const Path& path) {
  const int64_t quarter = path.costs.size() / 4;
  double late = 0;
  for (int64_t t = 2 * quarter; t < 3 * quarter; ++t) late += std::abs(path.costs[t]);
  return late <= 0.01 * path.magnitude;
}

// The solution over a shorter horizon, and then the guess's inputs. That suits a goal that moves.
Plan extended(const Descent& shorter, const Plan& guess, int64_t horizon) {
  const int64_t n = shorter.problem.states, m = shorter.problem.inputs;
  Plan plan = shorter.plan();
  plan.controls.insert(plan.controls.end(), guess.controls.begin() + plan.controls.size(),
                       guess.controls.begin() + horizon * m);
  plan.states.resize((horizon + 1) * n);
  plan.gains.resize(horizon * m * n);
  return plan;
}

// Makes an extended plan spend the added steps at the cheapest one, under its feedback. That suits
// a goal that stays.
void dwell(const Descent& shorter, Plan& plan) {
  const int64_t n = shorter.problem.states, m = shorter.problem.inputs;
  const int64_t steps = shorter.problem.horizon, added = plan.controls.size() / m - steps;
  const auto costs = shorter.path.costs.begin();  // Feedback fades towards the end.
  const int64_t cheapest = std::min_element(costs, costs + steps * 4 / 5) - costs;
  for (const auto& [rows, width] :
       {std::pair{&plan.states, n}, {&plan.controls, m}, {&plan.gains, m * n}}) {
    const auto row = rows->begin() + cheapest * width;
    std::copy_backward(row, rows->end() - added * width, rows->end());
    for (int64_t k = 1; k < added; ++k) std::copy_n(row, width, row + k * width);
  }
}

std::unique_ptr<Search> best_search(const Problem& problem, const double* x0, const Plan& guess,
                                    const Settings& settings);

// Returns null unless the extended plan is below `cost_to_beat` from the outset, and also if
// the functions fail on the way, since the user's own guess does not lead there.
std::unique_ptr<Search> search_from_shorter(const Problem& problem, const double* x0,
                                            const Plan& guess, const Settings& settings,
                                            double cost_to_beat) try {
  Problem shorter = problem;
  shorter.horizon = shorter_horizon(problem.horizon);
  Settings unreported = settings;
  unreported.report = {};
  Settings rough = unreported;
  rough.tolerance = std::max(settings.tolerance, kRoughTolerance);
  const std::unique_ptr<Search> solved = best_search(shorter, x0, guess, rough);
  Plan start = extended(solved->descent, guess, problem.horizon);
  auto other = std::make_unique<Search>(problem, x0, start, unreported);
  dwell(solved->descent, start);
  auto search = std::make_unique<Search>(problem, x0, start, unreported);
  // Dwelling keeps the plan's ending, and costs many times more only if the goal has moved on.
  if (10 * other->descent.path.variation < search->descent.path.variation &&
      other->costs[0] < search->costs[0]) {
    search.swap(other);
  }
  if (!(search->costs[0] < cost_to_beat)) return nullptr;
  search->run();
  return search;
} catch (const CallbackFailed&) {
  return nullptr;
}

// A warm start, a problem that is quadratic or constrained, and one that soon settles are searched
// only once.
std::unique_ptr<Search> best_search(const Problem& problem, const double* x0, const Plan& guess,
                                    const Settings& settings) {
  auto first = std::make_unique<Search>(problem, x0, guess, settings);
  first->run(kFirstIterations);
  const bool easy = first->status.kind == Status::kMinimum && settles(first->descent.path);
  const bool search_once = !guess.gains.empty() || problem.most_constraints() ||
                           first->status.kind == Status::kOutOfTime ||
                           first->iterations() == settings.max_iterations;
  std::unique_ptr<Search> second;
  if (!easy && !search_once && !first->quadratic && shorter_horizon(problem.horizon)) {
    const bool finished = first->status.kind == Status::kMinimum;
    second = search_from_shorter(problem, x0, guess, settings,
                                 finished ? first->costs.back() : INFINITY);
  }

  const bool passed = second && second->status.kind == Status::kMinimum;
  const bool beaten = passed && problem.horizon > kLongHorizon && settles(second->descent.path) &&
                      2 * second->descent.path.magnitude < first->costs.back();
  if (!beaten) first->run();
  if (!second) return first;

  // A minimum gives way only to another that is clearly better.
  const double saving = first->costs.back() - second->costs.back();
  const bool better = first->status.kind == Status::kMinimum
                          ? passed && saving > 100 * first->descent.negligible()
                          : saving >= 0;
  if (!better) return first;

  // The change of search counts as one iteration.
  first->costs.resize(std::min(first->iterations() + 1, settings.max_iterations));
  first->costs.push_back(second->costs.back());
  second->costs = std::move(first->costs);
  return second;
}

}  // namespace

void count_constraints(Problem& problem, const double* x0, const double* u0) {
  std::vector<double> point(x0, x0 + problem.states);
  for (int i = 0; i < problem.inputs; ++i) {
    point.push_back(std::clamp(u0[i], problem.u_min[i], problem.u_max[i]));
  }
  problem.constraints.count_outputs(0, point.data());
  problem.final_constraints.count_outputs(problem.horizon, point.data());
}

Outcome solve(const Problem& problem, const double* x0, const Plan& guess,
              const Settings& settings) {
  const std::unique_ptr<Search> search = best_search(problem, x0, guess, settings);
  if (search->status.kind == Status::kInvalid) throw ValueError(search->status.reason);
  return {search->plan(), std::move(search->costs), search->status.reason,
          search->status.kind == Status::kMinimum};
}

}  // namespace fastrl::ilqr
