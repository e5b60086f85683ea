// Dyna-Q, prioritised sweeping and active adaptive dynamic programming.

#include "tabular/counts.h"
#include "tabular/loop.h"
#include "tabular/methods.h"
#include "tabular/queue.h"

namespace fastrl::tabular {
namespace {

constexpr int64_t kBackupsBetweenChecks = 1024;

class DynaQ final : public ActionValues {
 public:
  DynaQ(Setup setup, Exploration exploration, int64_t planning_steps)
      : ActionValues(std::move(setup), std::move(exploration)),
        planning_steps_(planning_steps),
        counts_(states, states * actions) {}

  void run(Batch& batch, Goal goal) override { run_loop(*this, batch, goal); }

  [[gnu::noinline]] void update(const Step& step) override {
    const int64_t pair = step.state * actions + step.action;
    back_up(pair, step.reward, step.terminated ? ~step.next_state : step.next_state, visits[pair]);
    ++visits[pair];
    counts_.add(pair, step);

    const std::vector<int64_t>& tried = counts_.tried();
    for (int64_t done = 1; done <= planning_steps_; ++done) {
      const int64_t replayed = tried[random.below(tried.size())];
      const Counts::Outcome& outcome = draw(replayed);
      back_up(replayed, outcome.reward, outcome.landing, visits[replayed] - 1);
      if (done % kBackupsBetweenChecks == 0) check_interrupt();
    }
  }

  void save(Fields& fields) const override {
    Learner::save(fields);
    counts_.save(fields);
  }

  void load(const Fields& fields) override {
    Learner::load(fields);
    counts_.load(fields);
  }

 private:
  void back_up(int64_t pair, double reward, int64_t landing, int64_t earlier_visits) {
    const double target = reward + (landing < 0 ? 0 : discount * best_score(landing));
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
  Counts counts_;
};

// Each tried pair holds the model's backup of the values that its successors last announced. A
// state is queued by how far it has moved since, and announcing costs a multiplication for each
// predecessor (the small backups of van Seijen and Sutton, 2013).
class Sweeping final : public ActionValues {
 public:
  Sweeping(Setup setup, Exploration exploration, int64_t planning_steps, double threshold,
           int64_t solve_every)
      : ActionValues(std::move(setup), std::move(exploration)),
        planning_steps_(planning_steps),
        solve_every_(solve_every),
        threshold_(threshold),
        counts_(states, states * actions),
        queue_(states),
        announced_(states) {}

  void run(Batch& batch, Goal goal) override { run_loop(*this, batch, goal); }

  [[gnu::noinline]] void update(const Step& step) override {
    if (!step.terminated && !has_predecessor(step.next_state)) announce(step.next_state);
    const int64_t pair = step.state * actions + step.action;
    scale_ = std::max(scale_, std::abs(step.reward));
    const bool news = counts_.add(pair, step);
    ++visits[pair];
    put(entry(pair), backup(pair));
    requeue(step.state);
    if (!step.terminated) requeue(step.next_state);  // It may have come with a new mask.

    const int64_t budget = is_time_to_solve(news) ? kMostSweeps * counts_.tried().size() : 0;
    for (int64_t done = 1; done <= std::max(budget, planning_steps_) && !queue_.empty(); ++done) {
      announce(queue_.top());
      if (done % kBackupsBetweenChecks == 0) check_interrupt();
    }
  }

  void save(Fields& fields) const override {
    Learner::save(fields);
    counts_.save(fields);
    fields.floats["announced"] = announced_;
    fields.floats["priorities"] = queue_.priorities();
    fields.floats["scale"] = {scale_};
  }

  void load(const Fields& fields) override {
    Learner::load(fields);
    counts_.load(fields);
    announced_ = fields.finite("announced", states);
    scale_ = fields.finite("scale", 1)[0];
    const auto& priorities = fields.finite("priorities", states);
    for (int64_t state = 0; state < states; ++state) queue_.set(state, priorities[state]);
  }

 private:
  // At discount 1 a young model may have a loop with no way out, and so no values to converge to.
  // Whatever a solve leaves undone stays queued.
  static constexpr int64_t kMostSweeps = 1000;
  static constexpr double kRounding = 1e-13;

  bool has_predecessor(int64_t state) const { return counts_.first_into(state) != Counts::kNone; }

  // Frequencies settle as the square root of the data, so with no new outcome it is enough to solve
  // when the steps have grown by a few percent: when they have at most five significant bits.
  bool is_time_to_solve(bool news) const {
    const int64_t steps = episodes.steps + 1;
    if (solve_every_ == kSolveOnNews) return news || steps >> __builtin_ctzll(steps) < 32;
    return solve_every_ != kNeverSolve && steps % solve_every_ == 0;
  }

  double chance(const Counts::Outcome& outcome) const {
    return double(outcome.count) / visits[outcome.pair];
  }

  double backup(int64_t pair) const {
    double value = 0;
    for (int64_t i = counts_.first_of(pair); i != Counts::kNone; i = counts_[i].same_pair) {
      const Counts::Outcome& outcome = counts_[i];
      const double future = outcome.terminated() ? 0 : discount * announced_[outcome.landing];
      value += chance(outcome) * (outcome.reward + future);
    }
    return value;
  }

  void announce(int64_t state) {
    const double value = best_score(state), change = discount * (value - announced_[state]);
    if (!std::isfinite(change)) refuse_value(episodes.steps);
    announced_[state] = value;
    queue_.set(state, 0);
    for (int64_t i = counts_.first_into(state); i != Counts::kNone; i = counts_[i].same_place) {
      const int64_t pair = counts_[i].pair;
      add(entry(pair), chance(counts_[i]) * change);
      requeue(pair / actions);
    }
  }

  void requeue(int64_t state) {
    if (!has_predecessor(state)) return;
    const double value = best_score(state), moved = std::abs(value - announced_[state]);
    const double negligible = std::max(threshold_ * scale_, kRounding * std::abs(value));
    queue_.set(state, moved > negligible ? moved : 0);
  }

  const int64_t planning_steps_, solve_every_;
  const double threshold_;
  Counts counts_;
  Queue queue_;
  std::vector<double> announced_;
  double scale_ = 0;  // The largest magnitude of a reward, so that the threshold has no units.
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
