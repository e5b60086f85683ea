// The learners that evaluate a fixed policy.

#include <utility>

#include "tabular/counts.h"
#include "tabular/loop.h"
#include "tabular/methods.h"
#include "tabular/traces.h"

namespace fastrl::tabular {
namespace {

class Passive : public Learner {
 public:
  Passive(Setup setup, Policy policy) : Learner(std::move(setup)), policy_(std::move(policy)) {}

  [[gnu::noinline]] void apply_mask(int64_t state, const uint8_t* mask) final {
    for (int64_t a = 0; a < actions; ++a) {
      if (mask[a] || !(deterministic() ? a == policy_.actions[state] : probabilities(state)[a] > 0))
        continue;
      fail<ValueError>("policy: takes action ", a, " in state ", state, ", whose mask forbids it");
    }
  }

  int64_t choose(int64_t state) final {
    if (deterministic()) return policy_.actions[state];
    return pick_by_weight(probabilities(state), actions, random.uniform());
  }

  int64_t choose_greedily(int64_t state, const uint8_t* mask) const final {
    const int64_t action = deterministic()
                               ? policy_.actions[state]
                               : std::max_element(probabilities(state), probabilities(state + 1)) -
                                     probabilities(state);
    if (mask && !mask[action]) fail<ValueError>("mask: forbids the policy's action ", action);
    return action;
  }

 private:
  bool deterministic() const { return policy_.probabilities.empty(); }
  const double* probabilities(int64_t state) const {
    return policy_.probabilities.data() + state * actions;
  }

  const Policy policy_;
};

class PassiveTd final : public Passive {
 public:
  PassiveTd(Setup setup, Policy policy, Traces traces)
      : Passive(std::move(setup), std::move(policy)), traces_(std::move(traces)) {}

  void run(Copies& copies, Goal goal) override { run_loop(*this, copies, goal); }
  void make_room(int64_t steps) override { traces_.make_room(steps); }
  void forget_episode() override { traces_.clear(); }

  void update(const Step& step) override {
    const double target = step.reward + (step.terminated ? 0 : discount * table[step.next_state]);
    const double before = table[step.state], step_size = rate(visits[step.state]);
    if (traces_.used()) {
      traces_.update(*this, step.state, step_size, target - before);
    } else {
      add(table[step.state], step_size * (target - before));
    }
    ++visits[step.state];
  }

  void save_method(Fields& fields) const override { traces_.save(fields); }

  void load_method(const Fields& fields) override { traces_.load(fields, states); }

 private:
  Traces traces_;
};

class MonteCarlo final : public Passive {
 public:
  MonteCarlo(Setup setup, Policy policy, bool first_visit)
      : Passive(std::move(setup), std::move(policy)), counted_(first_visit ? states : 0) {}

  void run(Copies& copies, Goal goal) override { run_loop(*this, copies, goal); }

  void make_room(int64_t steps) override {
    reserve_more(path_, steps);
    reserve_more(rewards_, steps);
  }

  void forget_episode() override {
    if (!counted_.empty()) {
      for (const int64_t state : path_) counted_[state] = false;
    }
    path_.clear();
    rewards_.clear();
  }

  [[gnu::noinline]] void update(const Step& step) override {
    path_.push_back(step.state);
    rewards_.push_back(step.reward);
    if (!step.ended()) return;

    // The rewards become returns, and what a truncation cut off is estimated.
    double following = step.terminated ? 0 : table[step.next_state];
    for (size_t t = rewards_.size(); t--;) following = rewards_[t] += discount * following;
    for (size_t t = 0; t < path_.size(); ++t) {
      const int64_t state = path_[t];
      if (!counted_.empty() && std::exchange(counted_[state], true)) continue;
      add(table[state], rate(visits[state]) * (rewards_[t] - table[state]));
      ++visits[state];
    }
    forget_episode();
  }

  void save_method(Fields& fields) const override {
    fields.integers["path"] = path_;
    fields.floats["path_rewards"] = rewards_;
  }

  void load_method(const Fields& fields) override {
    path_ = fields.within("path", 0, states);
    rewards_ = fields.finite("path_rewards", path_.size());
  }

 private:
  std::vector<int64_t> path_;
  std::vector<double> rewards_;
  std::vector<uint8_t> counted_;  // In this episode. Empty if every visit counts.
};

// Counts the chain that the policy makes. The planner evaluates it when asked.
class PassiveCounting final : public Passive {
 public:
  using Passive::Passive;

  void run(Copies& copies, Goal goal) override { run_loop(*this, copies, goal); }
  void make_room(int64_t steps) override { counts_.make_room(steps); }

  void update(const Step& step) override {
    counts_.add(step.state, step);
    ++visits[step.state];
  }

  void save_method(Fields& fields) const override { counts_.save(fields); }

  void load_method(const Fields& fields) override { counts_.load(fields); }

 private:
  Counts counts_{states, states};
};

}  // namespace

std::unique_ptr<Learner> passive_td(Setup setup, Policy policy, double trace_decay,
                                    bool replacing) {
  return std::make_unique<PassiveTd>(std::move(setup), std::move(policy),
                                     Traces(trace_decay, replacing));
}

std::unique_ptr<Learner> monte_carlo(Setup setup, Policy policy, bool first_visit) {
  return std::make_unique<MonteCarlo>(std::move(setup), std::move(policy), first_visit);
}

std::unique_ptr<Learner> passive_counting(Setup setup, Policy policy) {
  return std::make_unique<PassiveCounting>(std::move(setup), std::move(policy));
}

}  // namespace fastrl::tabular
