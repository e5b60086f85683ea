#include "control/ilqr/search.h"

#include <cmath>

#include "base/errors.h"

namespace fastrl::ilqr {
namespace {

// iLQR converges only linearly, so Newton's costlier steps pay once an iteration gains a small
// share of the cost. Where the model predicts well they pay sooner.
constexpr double kSmallDrop = 1e-4;
constexpr double kSmallPredictedDrop = 1e-2;

constexpr int kMostLineSearches = 12;  // In one iteration, with more damping each time.

}  // namespace

Search::Search(const Problem& problem, const double* x0, Plan<const double> guess,
               const Settings& settings)
    : descent(problem, x0, guess, settings.tolerance),
      costs{descent.path.total},
      settings_(settings) {
  if (std::isfinite(descent.path.total)) return;
  status = {Status::kInvalid,
            concat("controls: the guess leads to a state or a cost that is not finite at step ",
                   descent.finite_steps)};
}

void Search::run(int64_t pause) {
  while (status.kind == Status::kImprovable && iterations() < pause) {
    if (settings_.report) settings_.report(iterations(), descent.path.total);
    const bool may_move = iterations() < settings_.max_iterations;
    const bool certified = stage_ == Stage::kDone || !may_move || !iterate();
    if (certified) {
      costs.back() = descent.path.total;
      status = certify(descent, may_move);
      if (status.kind == Status::kImprovable && !may_move) {
        status = {Status::kInconclusive,
                  concat("max_iterations: after ", iterations(), " the cost is ", costs.back(),
                         ", which is not yet a minimum")};
      }
      if (status.kind != Status::kImprovable) return;
    }
    const double drop = costs.back() - descent.path.total;
    quadratic &= std::abs(drop - descent.policy.expected_drop()) <= 1e-6 * drop;
    stage_ = next_stage(drop, certified);
    costs.push_back(descent.path.total);
  }
}

// One iteration on unchecked derivatives. Returns false where they see no way down.
bool Search::iterate() {
  descent.expand(stage_ == Stage::kNear ? Differences::kCentral : Differences::kForward);
  if (stage_ == Stage::kNear) {
    descent.find_costates();
    descent.expander.add_curvature(descent.costates);
  }
  for (int tries = 0; tries < kMostLineSearches && descent.find_policy(); ++tries) {
    if (descent.policy.expected_drop() <= descent.negligible()) {
      descent.take_step(1, 0);  // Too small to count as an iteration, but it adds digits.
      break;
    }
    if (descent.search_line()) return true;
    descent.raise_damping();
  }
  return false;
}

// What is left to gain after a whole step goes as the square of the error in its expected drop.
Search::Stage Search::next_stage(double drop, bool certified) const {
  const bool small = drop < kSmallDrop * descent.path.variation;
  if (certified) return small ? Stage::kDone : Stage::kFar;
  if (drop <= descent.negligible()) return Stage::kDone;  // Crawling, as on wrong derivatives.
  const double error =
      descent.damping > 0 ? 1 : std::abs(descent.policy.expected_drop() / drop - 1);
  if (100 * error * error * drop <= descent.negligible()) return Stage::kDone;
  const bool predicted = error < 0.1 && drop < kSmallPredictedDrop * descent.path.variation;
  return small || predicted ? Stage::kNear : Stage::kFar;
}

}  // namespace fastrl::ilqr
