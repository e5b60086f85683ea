// The ways of moving an Iteration's values towards the optimum.

#include <optional>

#include "base/interrupt.h"
#include "planning/iteration.h"
#include "planning/ordered.h"

namespace fastrl {

void Iteration::value_iteration() {
  while (!step()) advance();
}

void Iteration::gauss_seidel() {
  std::copy(values_.begin(), values_.end(), backed_up_.begin());
  do {
    if (iterations_) input_ = swept_.values, zero_ = false;
    swept_ = fastrl::gauss_seidel(model_, backed_up_.data(), goal_.discount, choices_.data());
  } while (!conclude(false));
}

// Sweeps until the change is down to `enough`. Returns how many sweeps that took.
double Iteration::sweep_policy(const Model& chain, int64_t sweeps, double enough) {
  for (int64_t done = 1; done <= sweeps; ++done) {
    centre();
    swept_ = backup(chain, values_.data(), goal_.discount, backed_up_.data(), nullptr);
    advance();
    if ((centres() ? swept_.change.span() : swept_.change.magnitude()) <= enough) return done;
    if (done % 64 == 0) check_interrupt();
  }
  return sweeps;
}

void Iteration::modified_policy_iteration(int64_t sweeps) {
  while (!step()) {
    advance();
    if (sweeps) sweep_policy(model_.follow(choices_.data()), sweeps, -1);
  }
}

bool Iteration::adaptive_policy_iteration(double patience) {
  const int64_t states = model_.states();
  const bool one_action = model_.pairs->count() == states;
  std::vector<int32_t> followed(states, -1);
  Model chain = model_;
  double last_change = INFINITY, last_work = 0, spent = 0;
  for (int round = 0; !step(); ++round) {
    const double change = centres() ? swept_.change.span() : swept_.change.magnitude();
    const double target = std::max(target_change(), rounding_ / 2);

    // Early rounds say little, as the change may grow while the policy finds its way.
    const double rate = std::log(last_change / change) / last_work;
    const bool slow = !(rate * patience > std::log(change / target));
    if (slow && round >= 2 && (spent > patience / 8 || round >= 6)) return false;

    int64_t switched = 0;
    for (int64_t state = 0; state < states; ++state) switched += followed[state] != choices_[state];
    if (switched && !one_action) {
      followed.assign(choices_.begin(), choices_.end());
      chain = model_.follow(choices_.data());
    }

    // The fewer states have switched, the further this policy is worth evaluating.
    const double reduction = one_action ? 0 : std::min(0.03, 0.1 * switched / states);
    const double cost = chain.work() / model_.work();
    advance();
    const int64_t most = std::min(12 + 2 / cost + 4 * round, 200.0);
    last_work = 1 + cost * (3 + sweep_policy(chain, most, std::max(target, reduction * change)));
    last_change = change;
    spent += last_work;
  }
  return true;
}

// One round: improves the policy, and moves the values to its own. They move by a correction that
// is solved for from the residual, so each round also repairs the rounding of the one before.
void Iteration::improve_and_evaluate(double reduction) {
  const int64_t states = model_.states();
  const double noise = rounding_ / 2;
  Array<double> residual(states);
  int64_t switched = 0;
  if (followed_.empty()) {
    followed_.assign(choices_.begin(), choices_.end());
    std::copy(backed_up_.begin(), backed_up_.end(), residual.begin());
    switched = states;
  } else {
    // An action stays unless another beats it by more than rounding, so ties cannot cycle.
    backup(solver_.chain(), values_.data(), goal_.discount, residual.data(), nullptr);
    for (int64_t state = 0; state < states; ++state) {
      if (followed_[state] == choices_[state] || backed_up_[state] - residual[state] <= noise) {
        continue;
      }
      followed_[state] = choices_[state], residual[state] = backed_up_[state], ++switched;
    }
  }
  const bool one_action = model_.pairs->count() == states;
  if (switched) solver_.follow(one_action ? model_ : model_.follow(followed_.data()));

  // Solving for noise would multiply it by the horizon.
  const double lost = (1 - goal_.discount) * offset_;
  for_each_state(states, [&](int64_t state) {
    const double change = residual[state] - values_[state] - lost;
    residual[state] = std::abs(change) > noise ? change : 0;
  });
  const Extent size = extent_of(residual.data(), nullptr, states);
  reduction = one_action ? 0 : std::min(reduction, 0.1 * switched / states);
  const double accuracy =
      std::max({reduction * size.span(), target_change() / 2, noise / 2, 1e-12 * size.magnitude()});
  offset_ += solver_.solve(residual.data(), std::min(accuracy, size.magnitude() / 4));
  for_each_state(states, [&](int64_t state) { values_[state] += residual[state]; });
  input_ = extent_of(values_.data(), nullptr, states);
  zero_ = false;
}

void Iteration::policy_iteration() {
  while (!step()) improve_and_evaluate(0);
}

// Sweeps start from a lower bound, so that no loop looks better than it is.
void Iteration::sweep_in_order(const OrderedSweeps& ordered, double sweeps) {
  const double least = terminates_ ? std::min(swept_.change.low, 0.0) : swept_.change.low;
  const double shift = least / (1 - goal_.discount);
  for_each_state(values_.size(), [&](int64_t state) { values_[state] += shift; });
  ordered.sweep(values_.data(), std::max(target_change(), rounding_ / 2), sweeps);
  offset_ = 0;
  input_ = extent_of(values_.data(), nullptr, values_.size());
  zero_ = false;
}

// Modified policy iteration is best if the model mixes fast. If not, then either value has far to
// travel, which takes sweeps, or the chain has slow modes, which takes linear solves. The two get
// turns of equal and growing work, so a solve costs a small multiple of the better one at most.
void Iteration::automatic() {
  if (adaptive_policy_iteration(100)) return;
  const double sweep = model_.work();
  std::optional<OrderedSweeps> ordered;
  double reduction = 0.01;
  for (double turn = 400;; turn *= 2) {
    if (OrderedSweeps::suits(model_)) {
      if (!ordered) ordered.emplace(model_, goal_.discount);
      sweep_in_order(*ordered, 2 * turn);
      if (step()) return;
    }
    const double before = solver_.work();
    double spent = 0;
    for (int round = 1; spent < turn || round <= 4; ++round, reduction *= 0.8) {
      improve_and_evaluate(reduction);
      if (step()) return;
      spent = (solver_.work() - before) / sweep + 4 * round;
    }
    turn = std::max(turn, spent / 2);
    for (double done = 0; !ordered && done < turn;) {
      advance();
      const Model chain = model_.follow(choices_.data());
      done += 1 + chain.work() / sweep * sweep_policy(chain, 20, target_change());
      if (step()) return;
    }
  }
}

}  // namespace fastrl
