// Q-learning, SARSA, expected SARSA and double Q-learning.

#include <utility>

#include "tabular/loop.h"
#include "tabular/methods.h"
#include "tabular/traces.h"

namespace fastrl::tabular {
namespace {

template <Target kTarget>
class TemporalDifference final : public ActionValues {
 public:
  TemporalDifference(Setup setup, Exploration exploration, Traces traces)
      : ActionValues(std::move(setup), std::move(exploration)), traces_(std::move(traces)) {}

  void run(Copies& copies, Goal goal) override {
    if constexpr (kTarget != Target::kExpected) {
      if (epsilon_greedy() && !traces_.used()) return run_fixed_width<kWidest>(copies, goal);
    }
    run_loop(*this, copies, goal);
  }

  void make_room(int64_t steps) override { traces_.make_room(steps); }
  int64_t choose(int64_t state) override { return choose_as<0>(state); }
  void update(const Step& step) override { update_as<0>(step); }

  void commit(int64_t state, int64_t action) override {
    if (kTarget != Target::kChosen) return;
    committed_state_ = state;
    committed_action_ = action;
  }

  void forget_episode() override {
    traces_.clear();
    committed_action_ = kNoAction;
  }

  void save_method(Fields& fields) const override {
    traces_.save(fields);
    fields.integers["committed_state"] = {committed_state_};
    fields.integers["committed_action"] = {committed_action_};
  }

  void load_method(const Fields& fields) override {
    traces_.load(fields, states * actions);
    committed_state_ = fields.within("committed_state", 0, states, 1)[0];
    committed_action_ = fields.within("committed_action", kNoAction, actions, 1)[0];
  }

 private:
  static constexpr int kWidest = 6;

  // What the loop sees of an epsilon-greedy learner with no traces and `kWidth` actions.
  template <int kWidth>
  struct FixedWidth {
    TemporalDifference& self;

    Episodes& record() { return self.episodes; }
    void apply_mask(int64_t state, const uint8_t* mask) { self.apply_mask(state, mask); }
    int64_t choose(int64_t state) { return self.template choose_as<kWidth>(state); }
    void update(const Step& step) { self.template update_as<kWidth>(step); }
    void forget_episode() { self.committed_action_ = kNoAction; }
  };

  template <int kWidth>
  void run_fixed_width(Copies& copies, Goal goal) {
    if constexpr (kWidth < 2) {
      run_loop(*this, copies, goal);
    } else if (actions == kWidth) {
      run_loop(FixedWidth<kWidth>{*this}, copies, goal);
    } else {
      run_fixed_width<kWidth - 1>(copies, goal);
    }
  }

  template <int kWidth>
  int64_t choose_as(int64_t state) {
    if (kTarget == Target::kChosen && committed_action_ != kNoAction && committed_state_ == state &&
        row<kWidth>(state).values[committed_action_] > kForbidden) {
      return std::exchange(committed_action_, kNoAction);
    }
    return choose_from<kWidth>(row<kWidth>(state));
  }

  template <int kWidth>
  void update_as(const Step& step) {
    const int64_t pair = step.state * width<kWidth>() + step.action;
    const double future = step.terminated ? 0 : discount * next_value<kWidth>(step.next_state);
    double& value = entry(pair);
    const double error = step.reward + future - value, step_size = rate(visits[pair]);
    if (!kWidth && traces_.used()) {
      follow_traces(step, step_size, error);
    } else {
      add(value, step_size * error);
    }
    ++visits[pair];
    if (kTarget == Target::kChosen && step.ended()) committed_action_ = kNoAction;
  }

  template <int kWidth>
  double next_value(int64_t state) {
    if constexpr (kTarget == Target::kBest) return best_score<kWidth>(state);
    if constexpr (kTarget == Target::kExpected) return expected_score(row(state));
    committed_action_ = choose_as<kWidth>(state);
    committed_state_ = state;
    return scores<kWidth>(row<kWidth>(state))[committed_action_];
  }

  [[gnu::noinline]] void follow_traces(const Step step, double step_size, double error) {
    // Watkins: what follows an exploratory action says nothing of the greedy policy.
    if constexpr (kTarget == Target::kBest) {
      const double* here = scores(row(step.state));
      if (here[step.action] < best_value(here, actions)) traces_.clear();
    }
    traces_.update(*this, step.state * actions + step.action, step_size, error);
  }

  Traces traces_;

  // SARSA's target names the next action, which it must then take.
  int64_t committed_state_ = 0, committed_action_ = kNoAction;
};

class DoubleQ final : public ActionValues {
 public:
  DoubleQ(Setup setup, Exploration exploration)
      : ActionValues(std::move(setup), std::move(exploration), 2) {}

  void run(Copies& copies, Goal goal) override { run_loop(*this, copies, goal); }

  int64_t choose(int64_t state) override {
    const double *first = row(state).values, *second = row(states + state).values;
    for (int64_t a = 0; a < actions; ++a) mean_[a] = first[a] / 2 + second[a] / 2;
    return choose_from({mean_.data(), visits_of(state)});
  }

  void update(const Step& step) override {
    const int64_t own = random.below(2) * states, other = states - own;
    double target = step.reward;
    if (!step.terminated) {
      const int64_t* tried = visits_of(step.next_state);
      const double* selecting = scores({row(own + step.next_state).values, tried});
      const int64_t best = std::max_element(selecting, selecting + actions) - selecting;
      target += discount * scores({row(other + step.next_state).values, tried})[best];
    }
    const int64_t i = (own + step.state) * actions + step.action;
    add(entry(i), rate(visits[i]) * (target - entry(i)));
    ++visits[i];
  }

 private:
  const int64_t* visits_of(int64_t state) {
    const int64_t *first = row(state).visits, *second = row(states + state).visits;
    for (int64_t a = 0; a < actions; ++a) both_visits_[a] = first[a] + second[a];
    return both_visits_.data();
  }

  std::vector<double> mean_ = std::vector<double>(actions);
  std::vector<int64_t> both_visits_ = std::vector<int64_t>(actions);
};

}  // namespace

std::unique_ptr<Learner> temporal_difference(Setup setup, Exploration exploration, Target target,
                                             double trace_decay, bool replacing) {
  const Traces traces(trace_decay, replacing);
  switch (target) {
    case Target::kBest:
      return std::make_unique<TemporalDifference<Target::kBest>>(setup, exploration, traces);
    case Target::kChosen:
      return std::make_unique<TemporalDifference<Target::kChosen>>(setup, exploration, traces);
    default:
      return std::make_unique<TemporalDifference<Target::kExpected>>(setup, exploration, traces);
  }
}

std::unique_ptr<Learner> double_q(Setup setup, Exploration exploration) {
  return std::make_unique<DoubleQ>(std::move(setup), std::move(exploration));
}

}  // namespace fastrl::tabular
