#include "tabular/learner.h"

#include <utility>

namespace fastrl::tabular {
namespace {

void check_index(const char* name, int64_t index, int64_t size, const char* unit) {
  if (index < 0 || index >= size) {
    fail<IndexError>(name, ": ", index, " is out of range for ", size, " ", unit);
  }
}

void check_mask(const char* name, const uint8_t* mask, int64_t actions) {
  if (mask && std::count(mask, mask + actions, 0) == actions) {
    fail<ValueError>(name, ": must allow an action");
  }
}

}  // namespace

void Learner::learn(Copies& copies, Goal goal) {
  const auto& counts = copies.layout.observation_counts;
  double observations = !counts.empty();
  for (const int64_t count : counts) observations *= count;
  if (observations != states || copies.layout.actions != actions) {
    fail<ValueError>("env: its spaces have changed");
  }
  if (observed_ != kDrivenByLearn) copies.truncated[0] = true;
  observed_ = kDrivenByLearn;

  bool resuming = true;
  advance_in_bursts(episodes, goal, [&](Goal nearer) {
    episodes.make_room(nearer.steps - episodes.steps);
    make_room(nearer.steps - episodes.steps);
    copies.ending_on_failure(0, 1, [&] {
      // The episode may come from a file, and `act` may have applied another mask since.
      if (std::exchange(resuming, false) && !copies.ended(0)) {
        copies.check_observation(0);
        if (copies.masked()) apply_mask(copies.index[0], copies.mask.data());
      }
      run(copies, nearer);
    });
  });
}

int64_t Learner::act(int64_t state, const uint8_t* mask, bool greedy) {
  check_index("obs", state, states, "states");
  check_mask("mask", mask, actions);
  if (greedy) return choose_greedily(state, mask);
  if (mask) apply_mask(state, mask);
  return choose(state);
}

void Learner::observe(const Step& step, const uint8_t* next_mask,
                      std::optional<int64_t> next_action) {
  check_index("obs", step.state, states, "states");
  check_index("action", step.action, actions, "actions");
  check_index("next_obs", step.next_state, states, "states");
  if (next_action) check_index("next_action", *next_action, actions, "actions");
  if (!std::isfinite(step.reward)) fail<ValueError>("reward: must be finite, not ", step.reward);
  if (!step.terminated) check_mask("next_mask", next_mask, actions);
  if (!step.terminated && next_action &&
      (next_mask ? !next_mask[*next_action] : forbids(step.next_state, *next_action))) {
    fail<ValueError>("next_action: state ", step.next_state, " forbids ", *next_action);
  }

  episodes.make_room(1);
  make_room(1);
  if (!step.terminated && next_mask) apply_mask(step.next_state, next_mask);
  if (step.state != observed_) {
    forget_episode();
    episodes.abandon();
  }
  observed_ = kBetweenEpisodes;
  commit(step.next_state, next_action.value_or(kNoAction));
  update(step);
  if (next_action) commit(step.next_state, kNoAction);  // The user will not call `act`.
  episodes.add(step.reward, step.ended());
  if (!step.ended()) observed_ = step.next_state;
}

void Learner::save(Fields& fields) const {
  fields.integers["observed"] = {observed_};
  save_method(fields);
}

void Learner::load(const Fields& fields) {
  observed_ = fields.within("observed", kDrivenByLearn, states, 1)[0];
  load_method(fields);
}

void Learner::set_formulas(const Formulas& formulas) {
  formulas_ = formulas;
  if (formulas.learning_rate) steady_rate_ = -1;
}

void Learner::fail_not_finite(int64_t steps) {
  fail<ValueError>("at step ", steps + 1, ", an update would read or make a value that is not ",
                   "finite: the values have diverged, or the table was given such a value");
}

double Learner::changing_rate(int64_t earlier) const {
  if (!formulas_.learning_rate) return learning_rate.now(episodes, earlier);
  const int64_t visit = earlier + 1;
  double rate = 0;
  Formulas::Arguments frame{{}, nullptr, 0, nullptr, &rate};
  formulas_.learning_rate(frame, visit, visit + 1);
  if (!(rate >= 0 && rate <= 1)) {
    fail<ValueError>("learning_rate: must be from 0 to 1, not ", rate, " on visit ", visit);
  }
  return rate;
}

}  // namespace fastrl::tabular
