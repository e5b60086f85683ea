// Dyna-Q, prioritised sweeping and active adaptive dynamic programming.

#include "tabular/counted_problem.h"
#include "tabular/loop.h"
#include "tabular/methods.h"
#include "tabular/queue.h"

namespace fastrl::tabular {
namespace {

constexpr int64_t kBackupsBetweenChecks = 1024;

class DynaQ final : public ActionValues {
 public:
  DynaQ(Setup setup, Exploration exploration, int64_t planning_steps)
      : ActionValues(std::move(setup), std::move(exploration)), planning_steps_(planning_steps) {}

  void run(Copies& copies, Goal goal) override { run_loop(*this, copies, goal); }
  void make_room(int64_t steps) override { counts_.make_room(steps); }

  [[gnu::noinline]] void update(const Step& step) override {
    const int64_t pair = step.state * actions + step.action;
    back_up(pair, step.reward, step.terminated ? ~step.next_state : step.next_state, visits[pair]);
    ++visits[pair];
    counts_.add(pair, step);

    const std::vector<int64_t>& tried = counts_.tried();
    for (int64_t done = 1; done <= planning_steps_; ++done) {
      const int64_t replayed = tried[random.below(tried.size())];
      const Counts::Outcome& outcome = draw(replayed);
      back_up(replayed, outcome.reward, outcome.destination, visits[replayed] - 1);
      if (done % kBackupsBetweenChecks == 0) check_interrupt();
    }
  }

  void save_method(Fields& fields) const override { counts_.save(fields); }

  void load_method(const Fields& fields) override { counts_.load(fields); }

 private:
  void back_up(int64_t pair, double reward, int64_t destination, int64_t earlier_visits) {
    const double target = reward + (destination < 0 ? 0 : discount * best_score(destination));
    add(entry(pair), rate(earlier_visits) * (target - entry(pair)));
  }

  // In proportion to the counts. A certain outcome takes no random number.
  const Counts::Outcome& draw(int64_t pair) {
    const Counts::Outcome* outcome = &counts_[counts_.first_of(pair)];
    if (outcome->same_pair == Counts::kNone) return *outcome;
    int64_t left = random.below(visits[pair]);
    while ((left -= outcome->count) >= 0 && outcome->same_pair != Counts::kNone) {
      outcome = &counts_[outcome->same_pair];
    }
    return *outcome;
  }

  const int64_t planning_steps_;
  Counts counts_{states, states * actions};
};

// Each tried pair holds the model's backup of the values that its successors last propagated. A
// state is queued by how far its value has moved since. Propagating that change costs one
// multiplication for each predecessor (the small backups of van Seijen and Sutton, 2013).
class Sweeping final : public ActionValues {
 public:
  Sweeping(Setup setup, Exploration exploration, int64_t planning_steps, double threshold,
           int64_t solve_every)
      : ActionValues(std::move(setup), std::move(exploration)),
        planning_steps_(planning_steps),
        solve_every_(solve_every),
        threshold_(threshold),
        propagated_(states) {}

  void run(Copies& copies, Goal goal) override { run_loop(*this, copies, goal); }
  void make_room(int64_t steps) override { counts_.make_room(steps); }

  [[gnu::noinline]] void update(const Step& step) override {
    if (!step.terminated && !has_predecessor(step.next_state)) propagate(step.next_state);
    const int64_t pair = step.state * actions + step.action;
    scale_ = std::max(scale_, std::abs(step.reward));
    const bool is_new = counts_.add(pair, step);
    ++visits[pair];
    put(entry(pair), backup(pair));
    requeue(step.state);
    if (!step.terminated) requeue(step.next_state);  // It may have come with a new mask.

    // The state just left goes first, so that far larger values elsewhere cannot starve it.
    if (queue_.priorities()[step.state] > 0) propagate(step.state);
    for (int64_t done = 1; done <= planning_steps_ && !queue_.empty(); ++done) {
      propagate(queue_.top());
      if (done % kBackupsBetweenChecks == 0) check_interrupt();
    }

    if (solve_every_ == kSolveAsNeeded) {
      solve_as_needed(is_new);
    } else if (solve_every_ != kNeverSolve && (episodes.steps + 1) % solve_every_ == 0) {
      solve(kLongestHorizon * kWorkPerOutcome * counts_.size());
    }
  }

  void save_method(Fields& fields) const override {
    counts_.save(fields);
    fields.floats["announced"] = propagated_;
    fields.floats["priorities"] = queue_.priorities();
    fields.floats["scale"] = {scale_};
  }

  void load_method(const Fields& fields) override {
    counts_.load(fields);
    propagated_ = fields.finite("announced", states);
    scale_ = fields.finite("scale", 1)[0];
    const auto& priorities = fields.finite("priorities", states);
    for (int64_t state = 0; state < states; ++state) queue_.set(state, priorities[state]);
  }

 private:
  // Work is counted in backups of one outcome.
  static constexpr int64_t kWorkPerStep = 256, kWorkPerOutcome = 4;
  static constexpr int64_t kSmallModel = 1000;  // Outcomes.
  static constexpr int64_t kLongestHorizon = 1000;
  static constexpr double kRounding = 1e-13;

  bool has_predecessor(int64_t state) const { return counts_.first_into(state) != Counts::kNone; }

  // Frequencies settle as the square root of the data, so it is enough to solve when the steps have
  // grown by a few percent. Solving at each count with two significant digits does that, and leaves
  // the model solved after a round number of steps. Each new outcome in between gets bounded work,
  // or else the time would grow as the square of the model's size.
  void solve_as_needed(bool is_new) {
    const int64_t steps = episodes.steps + 1;
    int64_t interval = 1;
    while (steps > 100 * interval) interval *= 10;
    if (steps % interval == 0) {
      solve(kWorkPerStep * (256 + 8 * interval));
    } else if (is_new && counts_.size() <= kSmallModel) {
      solve(kWorkPerStep * 64);
    } else if (is_new) {
      sweep(kWorkPerStep);
    }
  }

  // Sweeping suits a change that stays local, and the planner one that spreads. At discount 1 a
  // model from few steps may have a loop with no way out, and so no solution: `work` ends the
  // search.
  void solve(int64_t work) {
    sweep(4 * kWorkPerStep + counts_.size());
    if (!queue_.empty() && discount < 1) plan();
    sweep(work);
  }

  // What it leaves undone stays queued.
  void sweep(int64_t work) {
    for (int64_t done = 1; work > 0 && !queue_.empty(); ++done) {
      work -= propagate(queue_.top());
      if (done % kBackupsBetweenChecks == 0) check_interrupt();
    }
  }

  // The planner takes each score as a linear function of its value, which is exact for optimism and
  // for a bonus. Whatever that misses of another exploration function is queued.
  void plan() {
    CountedProblem problem(counts_);
    std::vector<double> values, now(actions), raised(actions);
    for (const int64_t state : problem.states()) {
      const Row own = row(state);
      std::copy_n(scores(own), actions, now.begin());
      for (int64_t a = 0; a < actions; ++a) {
        raised[a] = own.values[a] + (now[a] == kForbidden ? 0 : 1 + std::abs(own.values[a]));
      }
      const double* later = scores({raised.data(), own.visits});
      for (int64_t a = 0; a < actions; ++a) {
        if (own.values[a] == kForbidden) continue;
        const int64_t pair = state * actions + a;
        const double slope = (later[a] - now[a]) / (raised[a] - own.values[a]);
        if (!std::isfinite(slope)) fail_not_finite(episodes.steps);
        const double weight = own.visits[a] ? std::clamp(slope, 0.0, 1.0) : 0;
        problem.add_action(pair, now[a] - weight * own.values[a], weight);
      }
      problem.end_state();
      values.push_back(propagated_[state]);
    }
    problem.solve(discount, values);

    for (size_t i = 0; i < values.size(); ++i) put(propagated_[problem.states()[i]], values[i]);
    for (const int64_t pair : counts_.tried()) put(entry(pair), backup(pair));
    for (const int64_t state : problem.states()) requeue(state);
  }

  double probability(const Counts::Outcome& outcome) const {
    return double(outcome.count) / visits[outcome.pair];
  }

  double backup(int64_t pair) const {
    double value = 0;
    counts_.for_each_outcome(pair, [&](const Counts::Outcome& outcome) {
      const double future = outcome.terminated() ? 0 : discount * propagated_[outcome.destination];
      value += probability(outcome) * (outcome.reward + future);
    });
    return value;
  }

  // Passes the change in a state's value on to its predecessors, and returns the work done.
  int64_t propagate(int64_t state) {
    const double value = best_score(state), change = discount * (value - propagated_[state]);
    if (!std::isfinite(change)) fail_not_finite(episodes.steps);
    propagated_[state] = value;
    queue_.set(state, 0);
    int64_t work = 0;
    for (int64_t i = counts_.first_into(state); i != Counts::kNone;
         i = counts_[i].same_destination) {
      const int64_t pair = counts_[i].pair;
      add(entry(pair), probability(counts_[i]) * change);
      requeue(pair / actions);
      ++work;
    }
    return work;
  }

  // A move is measured against the state's own reward per step, so one huge reward hides no other.
  void requeue(int64_t state) {
    if (!has_predecessor(state)) return;
    const double value = best_score(state), moved = std::abs(value - propagated_[state]);
    const double per_step = std::abs(value) * std::max(1 - discount, 1.0 / kLongestHorizon);
    const double negligible =
        std::max(threshold_ * std::min(per_step, scale_), kRounding * std::abs(value));
    queue_.set(state, moved > negligible ? moved : 0);
  }

  const int64_t planning_steps_, solve_every_;
  const double threshold_;
  Counts counts_{states, states * actions};
  Queue queue_{states};
  std::vector<double> propagated_;
  double scale_ = 0;  // The largest magnitude of a reward.
};

}  // namespace

std::unique_ptr<Learner> dyna_q(Setup setup, Exploration exploration, int64_t planning_steps) {
  return std::make_unique<DynaQ>(std::move(setup), std::move(exploration), planning_steps);
}

std::unique_ptr<Learner> sweeping(Setup setup, Exploration exploration, int64_t planning_steps,
                                  double threshold, int64_t solve_every) {
  return std::make_unique<Sweeping>(std::move(setup), std::move(exploration), planning_steps,
                                    threshold, solve_every);
}

}  // namespace fastrl::tabular
