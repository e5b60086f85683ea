// The methods for a discount below 1, and the automatic choice among them.

#include <utility>

#include "base/interrupt.h"
#include "planning/choices.h"
#include "planning/discounted/iteration.h"
#include "planning/discounted/structure.h"
#include "planning/ordered_sweeps.h"

namespace fastrl {

// Amounts of work, in backups. bench/method_choice.py measures the choices that they lead to.
constexpr double kFirstTurn = 400;    // That each method for slowly mixing models gets.
constexpr double kOrdering = 200;     // About what it takes to order the states and sweep them.
constexpr double kBandedTurn = 100;   // That policy iteration gets first in a nearly banded model.
constexpr double kSettlingTurn = 30;  // That sweeps get when a solve goes on entrywise.

void Iteration::run(const std::string& method, int64_t sweeps) {
  if (method == "automatic") return automatic();
  methods_.push_back(method);
  const bool evaluates = method == "policy_iteration", in_place = method == "gauss_seidel";
  while (!step(in_place)) {
    evaluates ? improve_and_evaluate(0) : advance();
    if (sweeps) swept_.follow(choices_.data()), sweep_policy(sweeps, -1);
  }
}

// Sweeps until the change is down to `enough`. Returns how many sweeps that took.
double Iteration::sweep_policy(int64_t sweeps, double enough) {
  const Model& chain = swept_.chain();
  elimination_.followed = &swept_;
  for (int64_t done = 1; done <= sweeps; ++done) {
    centre();
    last_sweep_ = backup(chain, values_.data(), criterion_.discount, backed_up_.data(), nullptr);
    advance();
    if (open_change() <= enough) return done;
    if (done % 64 == 0) check_interrupt();
  }
  return sweeps;
}

bool Iteration::adaptive_policy_iteration() {
  const int64_t states = model_.states();
  // About what a linear solve takes, in backups. Long rows hide its other costs.
  const bool one_action = model_.pairs->count() == states;
  const double patience = one_action || model_.rows->mean_length() >= kLongRow ? 35 : 120;
  const double decay = -std::log(criterion_.discount);  // The least that a sweep achieves.
  int64_t last_unreached = states;
  double last_change = INFINITY, last_typical = INFINITY, last_work = 0, spent = 0, inner = 0;
  for (int round = 0; !over() && !entrywise_; ++round, step()) {
    const double change = open_change(), typical = typical_change();
    const double target = std::max(2 * target_change(), rounding_ / 2);
    const int64_t switched = swept_.follow(choices_.data());
    const double cost = swept_.chain().work() / work_;

    // Early rounds say little, as the change may grow while the policy finds its way. How fast the
    // policy's own sweeps mix says more, but promises nothing about the rounds to come. The pace
    // that the discount sets is certain, so it is worth twice the wait.
    const double outer = std::log(last_change / change) / last_work;
    const double rate = spent < 2 * patience ? std::max({outer, inner, 2 * decay / cost}) : outer;
    const bool slow = !(rate * patience > std::log(change / target));
    if (slow && round >= (one_action ? 1 : 2) && (spent > patience / 8 || round >= 6)) {
      // The largest change stays up until the last state is reached, and may then fall at once. So
      // go on while value spreads at a good pace, most states settle, or the policy still moves.
      const int64_t unreached = count_unreached();
      const double pace = (std::exchange(last_unreached, unreached) - unreached) / last_work;
      const bool spreads =
          unreached > states / 16 &&
          pace * (OrderedSweeps::suits(model_) ? kOrdering : kFirstTurn) > unreached;
      const bool settles =
          has_goals() ? round == 2 || typical < 0.7 * last_typical : switched > states / 32;
      if (!spreads && !(settles && spent < patience)) return false;
    }

    // The fewer states have switched, the further this policy is worth evaluating.
    const double reduction = one_action ? 0 : std::min(0.2, 3.0 * switched / states);
    advance();
    const int64_t most = std::min(12 + 2 / cost + 4 * round, 200.0);
    const double sweeps = sweep_policy(most, std::max(target, reduction * change));
    last_work = 1 + cost * (3 + sweeps);
    last_change = change, last_typical = typical;
    const bool kept = round == 0 || switched < states / 8;  // Else its sweeps foretell nothing.
    inner = kept ? (std::log(change / open_change()) - sweeps * decay) / last_work : 0;
    spent += last_work;
  }
  return over();
}

void Iteration::sweep_greedily(double budget) {
  for (double spent = 0; spent < budget && !over(); step()) {
    advance();
    swept_.follow(choices_.data());
    spent += 1 + swept_.chain().work() / work_ * sweep_policy(20, target_change());
  }
}

// One round: improves the policy, and moves the values to its own.
void Iteration::improve_and_evaluate(double reduction) {
  const int64_t states = model_.states();
  Array<double> residual(states);
  int64_t switched = 0;
  if (followed_.empty()) {
    followed_.assign(choices_.begin(), choices_.end());
    std::copy(backed_up_.begin(), backed_up_.end(), residual.begin());
    switched = states;
  } else {
    // An action stays unless another beats it by more than rounding, so ties cannot cycle.
    backup(solver_.chain(), values_.data(), criterion_.discount, residual.data(), nullptr);
    for (int64_t state = 0; state < states; ++state) {
      if (followed_[state] == choices_[state]) continue;
      if (backed_up_[state] - residual[state] <= noise(state)) continue;
      followed_[state] = choices_[state], residual[state] = backed_up_[state], ++switched;
    }
  }
  const bool one_action = model_.pairs->count() == states;
  if (switched) solver_.follow(one_action ? model_ : model_.follow(followed_.data()));
  evaluate(residual, one_action ? 0 : std::min(reduction, 0.1 * switched / states));
}

// The correction is solved for from the residual, so it also repairs the rounding of the last one.
void Iteration::evaluate(Array<double>& backup, double reduction) {
  const int64_t states = model_.states();
  Array<double>& residual = backup;

  // Solving for noise would multiply it by the horizon.
  const double lost = (1 - criterion_.discount) * offset_;
  for_each_state(states, [&](int64_t state) {
    const double change = residual[state] - values_[state] - lost;
    residual[state] = std::abs(change) > noise(state) ? change : 0;
  });
  const Extent size = extent_of(residual.data(), nullptr, states);
  const double accuracy = std::max({reduction * size.span(), target_change() / 2,
                                    entrywise_ ? 0 : rounding_ / 4, 1e-12 * size.magnitude()});
  offset_ += solver_.solve(residual.data(), std::min(accuracy, size.magnitude() / 4), centres());
  for_each_state(states, [&](int64_t state) {
    // What a correction leaves of a value that it cancels is the correction's own error.
    const double value = values_[state] + residual[state];
    values_[state] = entrywise_ && std::abs(value) < 1e-9 * std::abs(residual[state]) ? 0 : value;
  });
  note_new_values();
}

// Sweeps start from a lower bound, so that no loop looks better than it is. Entrywise, that would
// bury the small values.
void Iteration::sweep_in_order(const OrderedSweeps& ordered, double sweeps) {
  if (entrywise_) {
    ordered.sweep(values_.data(), scales_->negligible(), sweeps);
  } else {
    const double least =
        terminates_ ? std::min(last_sweep_.change.low, 0.0) : last_sweep_.change.low;
    const double shift = least / (1 - criterion_.discount);
    for_each_state(values_.size(), [&](int64_t state) { values_[state] += shift; });
    ordered.sweep(values_.data(), {std::max(target_change(), rounding_ / 2)}, sweeps);
  }
  offset_ = 0;
  note_new_values();
}

// Counts the states that value has yet to reach, which all change by the same least amount.
int64_t Iteration::count_unreached() const {
  const double level = last_sweep_.change.low + 1e-9 * last_sweep_.change.span();
  int64_t unreached = 0;
  for (int64_t state = 0; state < values_.size(); ++state) {
    unreached += backed_up_[state] - values_[state] <= level;
  }
  return unreached;
}

// How far the last change in a sample of the states lies from its mean, on average.
double Iteration::typical_change() const {
  const int64_t states = values_.size(), stride = states / 1024 | 1;
  const double mean = last_sweep_.change.sum / states;
  double sum = 0;
  for (int64_t s = 0; s < states; s += stride) sum += std::abs(backed_up_[s] - values_[s] - mean);
  return sum * stride / states;
}

// Whether ordered sweeps have somewhere to spread value from: termination, a state that is never
// left, or one that the policy stays in and that gains more than most.
bool Iteration::has_goals() const {
  if (!OrderedSweeps::suits(model_)) return false;
  if (terminates_) return true;
  const Pairs& pairs = *model_.pairs;
  const std::shared_ptr<const SparseRows> rows = model_.rows->sparse();
  const double mean_change = last_sweep_.change.sum / pairs.states;
  for (int32_t state = 0; state < pairs.states; ++state) {
    const auto stays = [&](int64_t pair) {
      const int64_t first = rows->begin(pairs.row(pair));
      return rows->next[first] == state && rows->probability[first] == 1;
    };
    int64_t pair = pairs.begin(state);
    if (!stays(pair + choices_[state])) continue;
    while (pair < pairs.end(state) && stays(pair)) ++pair;
    if (pair == pairs.end(state) || backed_up_[state] - values_[state] >= mean_change) return true;
  }
  return false;
}

// The estimates' greedy policy becomes the one to beat. It is a good one even where the values are
// still too flat to tell.
void Iteration::follow_estimates(const OrderedSweeps& ordered) {
  followed_.resize(model_.states());
  Array<double> unused(model_.states());
  backup(model_, ordered.estimates().data(), criterion_.discount, unused.data(), followed_.data());
  solver_.follow(model_.follow(followed_.data()));
}

// Backups carry each evaluation further, for as long as they change the policy and cost less.
double Iteration::inexact_policy_iteration(double budget, double& reduction) {
  double spent = 0;
  std::vector<int32_t> previous;
  for (int round = 0; spent < budget || round < 4; ++round, reduction *= 0.8) {
    const double before = solver_.work();
    improve_and_evaluate(reduction);
    const double cost = 4 + (solver_.work() - before) / work_;
    previous = followed_;
    for (int ahead = 0; !step(); ++ahead, ++spent) {
      if (just_went_entrywise()) break;
      if (ahead > cost / 4 || std::equal(previous.begin(), previous.end(), choices_.begin())) break;
      previous.assign(choices_.begin(), choices_.end());
      advance();
    }
    if (over() || just_went_entrywise()) break;
    spent += cost;
  }
  return spent;
}

// Solves a model of choices as if its policy were monotone. If it is, one backup proves the values.
// If not, they are only a start.
void Iteration::search_first() {
  const auto [absolute, relative] = criterion_.tolerance;
  Iteration guess(model_, {criterion_.discount, {absolute / 2, relative / 2}, 1000},
                  values_.data());
  guess.searches_ = true;
  guess.work_ = choice_rows(model_)->search_work();
  guess.automatic();
  guess.advance();
  std::swap(values_, guess.values_);
  offset_ = guess.offset_, entrywise_ = guess.entrywise_;
  note_new_values();
  methods_.push_back("monotone_search");
}

// Backups for as long as they converge quickly, and then Newton's method, which is policy iteration
// on the softmax policy.
void Iteration::solve_soft() {
  constexpr double kPatience = 30;  // About what Newton's method takes, in backups.
  methods_.push_back("value_iteration");
  for (double last_change = INFINITY; !step() && !entrywise_; advance()) {
    const double change = open_change(), target = std::max(target_change(), rounding_ / 2);
    const double rate = std::log(std::exchange(last_change, change) / change);
    if (iterations_ > 2 && !(rate * kPatience > std::log(change / target))) break;
  }
  if (!over()) methods_.push_back("policy_iteration");
  Array<double> backup(model_.states());
  for (double reduction = 0.01; !over(); step(), reduction /= 10) {
    solver_.follow(greedy_chain());
    std::copy(backed_up_.begin(), backed_up_.end(), backup.begin());
    evaluate(backup, reduction);
  }
}

// One sweep in the right order solves a model whose states only count up or down, as with time.
// Policy iteration is best if its chains are cheap to factor, unless value has far to go from a
// goal. Else modified policy iteration is, if the model mixes fast. If not, then either value has
// far to travel, which takes sweeps, or the chain has slow modes, which takes linear solves. The
// two get turns of equal and growing work, so a solve costs a small multiple of the better one at
// most.
void Iteration::automatic() {
  if (criterion_.temperature) return solve_soft();
  if (choice_rows(model_) && !searches_) search_first();
  const Structure structure = sample_structure(model_);
  // Gauss-Seidel sums a shared row again for each of its pairs.
  const bool mostly_own_rows = model_.pairs->count() <= 4 * model_.rows->count;
  if (mostly_own_rows && (structure.never_rises || structure.never_falls)) {
    methods_.push_back("gauss_seidel");
    last_first_ = structure.never_falls;
    if (step(true)) return;
    advance();
  }
  const auto spreading = [&] { return count_unreached() > model_.states() / 4; };
  double reduction = 0.01, turn = kFirstTurn;
  if (!step() && criterion_.discount > 0.6 && structure.nearly_banded && !spreading()) {
    methods_.push_back("inexact_policy_iteration");
    inexact_policy_iteration(kBandedTurn, reduction);
  }
  if (!over() || methods_.empty()) methods_.push_back("modified_policy_iteration");
  if (adaptive_policy_iteration()) return;
  const bool orders = OrderedSweeps::suits(model_);
  std::optional<OrderedSweeps> ordered;
  for (bool sweeps = model_.stored() ? has_goals() : spreading(); !over();) {
    // Going on entrywise leaves a small disturbance, which a few sweeps often settle.
    if (just_went_entrywise()) {
      sweep_greedily(kSettlingTurn);
      continue;
    }
    const int64_t reached = targets_reached_;
    const double gap = gap_;
    if (!sweeps) {
      methods_.push_back("inexact_policy_iteration");
      turn = std::max(2 * turn, inexact_policy_iteration(turn, reduction));
    } else if (orders) {
      methods_.push_back("ordered_sweeps");
      if (!ordered) ordered.emplace(model_, criterion_.discount);
      sweep_in_order(*ordered, 2 * turn);
      if (!step() && followed_.empty()) follow_estimates(*ordered);
    } else {
      sweep_greedily(turn);
    }
    // A method that met its target goes on, and so does one that came much nearer.
    if (targets_reached_ == reached && !(gap_ < gap / 100)) sweeps = !sweeps;
  }
}

}  // namespace fastrl
