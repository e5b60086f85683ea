// What every tabular learner has: a table, its visit counts, and two ways to be driven.
#pragma once

#include <cmath>
#include <limits>
#include <map>
#include <optional>
#include <string>

#include "base/callback.h"
#include "base/memory.h"
#include "envs/copies.h"
#include "learning/schedule.h"

namespace fastrl::tabular {

inline constexpr double kForbidden = -std::numeric_limits<double>::infinity();

// The index at which the running sum of `weights`, (size,), passes `draw`. It has no branch to
// mispredict, and never gives an index whose weight is 0.
inline int64_t pick_by_weight(const double* weights, int64_t size, double draw) {
  int64_t chosen = 0;
  for (int64_t i = 0; i < size; ++i) {
    chosen = ((weights[i] > 0) & (draw >= 0)) ? i : chosen;
    draw -= weights[i];
  }
  return chosen;
}

struct Step {
  int64_t state;
  int64_t action;
  double reward;
  int64_t next_state;
  bool terminated;
  bool truncated;

  bool ended() const { return terminated | truncated; }
};

// The three arrays are row-major, of one shape, and outlive the learner. That shape is (states,
// actions) for action values, (2, states, actions) for double Q-learning, and (states) for the
// values of a policy. A user may write anything to `table`.
struct Setup {
  int64_t states;
  int64_t actions;
  double* table;
  double* masked_values;  // An entry's value, while a mask has put kForbidden in `table`.
  int64_t* visits;
  double discount;
  Schedule learning_rate;
};

// A user's compiled functions. fastrl/tabular/_formulas.py lists the same fields.
struct Formulas {
  struct Arguments : Frame {
    const double* values;
    int64_t step;  // Parts the two pointers, which GCC would copy with one wide load that stalls.
    const int64_t* visits;
    double* out;
  };

  Callback<Arguments> learning_rate;  // Its one row is the visit's number. It only writes out[0].
  Callback<Arguments> exploration;    // Each array has a row for each action.
};

// The named columns in which a learner saves what its tables do not hold.
struct Fields {
  static constexpr int64_t kAnySize = -1;

  std::map<std::string, std::vector<int64_t>> integers;
  std::map<std::string, std::vector<double>> floats;

  // These readers check every item, as the columns may come from a file. `end` is excluded.
  const std::vector<int64_t>& within(const char* name, int64_t begin, int64_t end,
                                     int64_t size = kAnySize) const {
    const auto& column = find(integers, name, size);
    for (const int64_t item : column) {
      if (item < begin || item >= end) fail<ValueError>(name, ": holds ", item);
    }
    return column;
  }

  const std::vector<double>& finite(const char* name, int64_t size) const {
    const auto& column = find(floats, name, size);
    for (const double item : column) {
      if (!std::isfinite(item)) fail<ValueError>(name, ": holds ", item);
    }
    return column;
  }

 private:
  template <class T>
  static const std::vector<T>& find(const std::map<std::string, std::vector<T>>& columns,
                                    const char* name, int64_t size) {
    const auto found = columns.find(name);
    if (found == columns.end() || (size != kAnySize && int64_t(found->second.size()) != size)) {
      fail<ValueError>(name, ": is missing, or has the wrong size");
    }
    return found->second;
  }
};

class Learner : public Setup {
 public:
  static constexpr int64_t kNoAction = -1;

  explicit Learner(Setup setup) : Setup(std::move(setup)) {}
  virtual ~Learner() = default;

  // Steps the first of `copies`. After a failure, the next call starts a new episode.
  void learn(Copies& copies, Goal goal);

  // One step at a time, for a user's own loop. These check their arguments. A mask is `actions`
  // flags, true where the action is allowed, or is null.
  int64_t act(int64_t state, const uint8_t* mask, bool greedy);
  void observe(const Step& step, const uint8_t* next_mask, std::optional<int64_t> next_action);

  // All that changes, except the three arrays of Setup, `episodes` and `random`.
  void save(Fields& fields) const;
  void load(const Fields& fields);

  // A method implements the rest. tabular/loop.h calls it on the final class, so that it inlines.
  virtual void run(Copies& copies, Goal goal) = 0;
  // Allocates what so many steps may need, so that no step is left half done for lack of memory.
  virtual void make_room(int64_t /*steps*/) {}
  virtual void apply_mask(int64_t state, const uint8_t* mask) = 0;
  virtual bool forbids(int64_t /*state*/, int64_t /*action*/) const { return false; }
  virtual int64_t choose(int64_t state) = 0;
  virtual int64_t choose_greedily(int64_t state, const uint8_t* mask) const = 0;
  // Fixes the action that the next `choose` in this state returns. Only SARSA needs it.
  virtual void commit(int64_t /*state*/, int64_t /*action*/) {}
  virtual void update(const Step& step) = 0;
  // Called when the next step does not follow from the last one.
  virtual void forget_episode() {}
  // What the method keeps beside the table, such as traces or counts.
  virtual void save_method(Fields& /*fields*/) const {}
  virtual void load_method(const Fields& /*fields*/) {}

  Episodes& record() { return episodes; }

  // The value at flat index `i`, whether or not a mask hides it.
  double& entry(int64_t i) const {
    if (__builtin_expect(table[i] <= kForbidden, 0)) return masked_values[i];
    return table[i];
  }

  // The only way that entries change, so that they stay finite.
  void add(double& entry, double change) const { put(entry, entry + change); }
  void put(double& entry, double value) const {
    if (!std::isfinite(value)) fail_not_finite(episodes.steps);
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
  [[noreturn, gnu::cold]] static void fail_not_finite(int64_t steps);

  Formulas formulas_;

 private:
  static constexpr int64_t kBetweenEpisodes = -1, kDrivenByLearn = -2;

  double changing_rate(int64_t earlier) const;

  double steady_rate_ = learning_rate.constant() ? learning_rate.values[0] : -1;
  // The state at which `observe` left its episode, or one of the two constants above.
  int64_t observed_ = kDrivenByLearn;
};

}  // namespace fastrl::tabular
