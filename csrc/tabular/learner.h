// What every tabular learner has: a table, its visit counts, and two ways to be driven.
#pragma once

#include <cmath>
#include <limits>
#include <memory>
#include <optional>

#include "base/memory.h"
#include "envs/copies.h"
#include "learning/schedule.h"
#include "tabular/fields.h"

namespace fastrl::tabular {

inline constexpr double kForbidden = -std::numeric_limits<double>::infinity();

struct Step {
  int64_t state;
  int64_t action;
  double reward;
  int64_t next_state;
  bool terminated;
  bool truncated;

  bool ended() const { return terminated | truncated; }
};

// The three arrays have one shape, and outlive the learner. A user may write anything to `table`.
struct Setup {
  int64_t states;
  int64_t actions;
  double* table;
  double* shelved;  // What an entry is worth while a mask has put kForbidden in its place.
  int64_t* visits;
  double discount;
  Schedule learning_rate;
};

// A user's compiled functions, which map `count` values and their visits to `out`.
struct Formulas {
  using Function = int32_t (*)(void* failure, const void* params, const double* values,
                               const int64_t* visits, int64_t count, int64_t step, double* out);

  // The reason is at `failure`.
  struct Failed : std::exception {};

  Function learning_rate = nullptr;
  Function exploration = nullptr;
  const void* params = nullptr;
  void* failure = nullptr;
};

class Learner : public Setup {
 public:
  static constexpr int64_t kNoAction = -1;

  explicit Learner(Setup setup) : Setup(std::move(setup)) {}
  virtual ~Learner() = default;

  // Steps the first copy of `batch`. After a failure, the next call starts a new episode.
  void learn(Copies& batch, Goal goal);

  // One percept at a time, with checks. A mask has a flag per action, or is null.
  int64_t act(int64_t state, const uint8_t* mask, bool greedy);
  void observe(const Step& step, const uint8_t* next_mask, std::optional<int64_t> next_action);

  virtual void save(Fields& fields) const;
  virtual void load(const Fields& fields);

  // The rest is what a method is made of. tabular/loop.h calls it on the final class.
  virtual void run(Copies& batch, Goal goal) = 0;
  // Takes the memory that so many steps may need, so that running out of it tears none of them.
  virtual void make_room(int64_t /*steps*/) {}
  virtual void restrict(int64_t state, const uint8_t* mask) = 0;
  virtual bool forbids(int64_t /*state*/, int64_t /*action*/) const { return false; }
  virtual int64_t choose(int64_t state) = 0;
  virtual int64_t choose_greedily(int64_t state, const uint8_t* mask) const = 0;
  virtual void commit(int64_t /*state*/, int64_t /*action*/) {}  // The user's own next action.
  virtual void update(const Step& step) = 0;
  virtual void forget_episode() {}  // It broke off, so the next step does not follow the last.

  Episodes& record() { return episodes; }

  double& entry(int64_t i) const {
    if (__builtin_expect(table[i] <= kForbidden, 0)) return shelved[i];
    return table[i];
  }

  // The only way that entries change, so that they stay finite.
  void add(double& entry, double change) const { put(entry, entry + change); }
  void put(double& entry, double value) const {
    if (!std::isfinite(value)) refuse_value(episodes.steps);
    entry = value;
  }

  // The learning rate after so many earlier visits.
  double rate(int64_t earlier) const {
    return __builtin_expect(steady_rate_ >= 0, 1) ? steady_rate_ : changing_rate(earlier);
  }
  bool rate_by_visits() const { return formulas_.learning_rate || learning_rate.by_visits(); }

  void set_formulas(const Formulas& formulas);

  Episodes episodes;
  Random random{{1}};

 protected:
  [[noreturn, gnu::cold]] static void refuse_value(int64_t steps);

  Formulas formulas_;

 private:
  static constexpr int64_t kBetweenEpisodes = -1, kInOwnLoop = -2;

  double changing_rate(int64_t earlier) const;

  double steady_rate_ = learning_rate.constant() ? learning_rate.values[0] : -1;
  int64_t observed_ = kInOwnLoop;  // The state at which `observe` left its episode.
};

}  // namespace fastrl::tabular
