// The longer the horizon, the more poor minima there are, such as a swing-up that dawdles or never
// starts. So a hard problem is also searched from its solution over a shorter horizon.
#include "control/ilqr/ilqr.h"

#include <cmath>
#include <memory>
#include <utility>

#include "base/errors.h"
#include "control/ilqr/search.h"

namespace fastrl::ilqr {
namespace {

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

// A guess for a longer horizon, made of the solution over a shorter one.
class ExtendedGuess {
 public:
  ExtendedGuess(const Descent& shorter, int64_t horizon)
      : shorter_(shorter),
        states_((horizon + 1) * shorter.problem.states),
        controls_(horizon * shorter.problem.inputs),
        gains_(controls_.size() * shorter.problem.states) {
    shorter.write({states_.data(), controls_.data(), gains_.data()});
  }

  // Goes on with the user's own inputs, which suits a goal that moves.
  void continue_with(const double* controls) {
    const int64_t known = shorter_.problem.horizon * shorter_.problem.inputs;
    std::copy(controls + known, controls + controls_.size(), controls_.begin() + known);
  }

  // Spends the added steps at the cheapest one, under its feedback, which suits a goal that stays.
  void dwell() {
    const int64_t n = shorter_.problem.states, m = shorter_.problem.inputs;
    const int64_t steps = shorter_.problem.horizon, added = controls_.size() / m - steps;
    const auto costs = shorter_.path.costs.begin();  // Feedback fades towards the end.
    const int64_t cheapest = std::min_element(costs, costs + steps * 4 / 5) - costs;
    for (const auto& [rows, width] : {std::pair{&states_, n}, {&controls_, m}, {&gains_, m * n}}) {
      const auto row = rows->begin() + cheapest * width;
      std::copy_backward(row, rows->end() - added * width, rows->end());
      for (int64_t k = 1; k < added; ++k) std::copy_n(row, width, row + k * width);
    }
  }

  Plan<const double> guess() const { return {states_.data(), controls_.data(), gains_.data()}; }

 private:
  const Descent& shorter_;
  std::vector<double> states_, controls_, gains_;
};

std::unique_ptr<Search> best_search(const Problem& problem, const double* x0,
                                    Plan<const double> guess, const Settings& settings);

// Returns null unless the extended plan is below `cost_to_beat` from the outset, and also if
// the functions fail on the way, since the user's own guess does not lead there.
std::unique_ptr<Search> search_from_shorter(const Problem& problem, const double* x0,
                                            Plan<const double> guess, const Settings& settings,
                                            double cost_to_beat) try {
  Problem shorter = problem;
  shorter.horizon = shorter_horizon(problem.horizon);
  const Settings rough{std::max(settings.tolerance, kRoughTolerance), settings.max_iterations, {}};
  const std::unique_ptr<Search> solved = best_search(shorter, x0, guess, rough);
  ExtendedGuess start(solved->descent, problem.horizon);
  const Settings unreported{settings.tolerance, settings.max_iterations, {}};
  start.continue_with(guess.controls);
  auto other = std::make_unique<Search>(problem, x0, start.guess(), unreported);
  start.dwell();
  auto search = std::make_unique<Search>(problem, x0, start.guess(), unreported);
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

// A warm start, a quadratic problem, and one that soon settles are searched only once.
std::unique_ptr<Search> best_search(const Problem& problem, const double* x0,
                                    Plan<const double> guess, const Settings& settings) {
  auto first = std::make_unique<Search>(problem, x0, guess, settings);
  first->run(kFirstIterations);
  const bool easy = first->status.kind == Status::kMinimum && settles(first->descent.path);
  const bool search_once = guess.gains || first->iterations() == settings.max_iterations;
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

void require_room(int64_t states, int64_t inputs, int64_t horizon) {
  const double size = double(states) + double(inputs);
  require_memory(8 * (horizon + 3.0) * (8 * size + 16) * (size + 8), "a trajectory of this size");
}

Outcome solve(const Problem& problem, const double* x0, Plan<const double> guess,
              const Settings& settings, Plan<double> plan) {
  if (problem.states < 1 || problem.inputs < 1 || problem.horizon < 1) {
    fail<ValueError>("a trajectory needs at least one state, one input and one step");
  }
  require_room(problem.states, problem.inputs, problem.horizon);
  const std::unique_ptr<Search> search = best_search(problem, x0, guess, settings);
  if (search->status.kind == Status::kInvalid) throw ValueError(search->status.reason);
  search->descent.write(plan);
  return {std::move(search->costs), search->status.reason};
}

}  // namespace fastrl::ilqr
