// A model learned by counting. It takes 8 bytes for each pair, and more for each outcome seen.
#pragma once

#include <vector>

#include "tabular/learner.h"

namespace fastrl::tabular {

class Counts {
 public:
  static constexpr int64_t kNone = -1;

  struct Outcome {
    int64_t pair;         // state * actions + action
    int64_t destination;  // The next state, or its complement if the step terminated.
    int64_t count;
    double reward;             // The mean.
    int64_t same_pair;         // The next outcome of this pair, in the order first seen.
    int64_t same_destination;  // Another outcome that goes on to this state.

    bool terminated() const { return destination < 0; }
  };

  Counts(int64_t states, int64_t pairs) : of_pair_(pairs, kNone), into_state_(states, kNone) {}

  void make_room(int64_t steps) {
    reserve_more(outcomes_, steps);
    reserve_more(tried_, steps);
  }

  // Returns whether the outcome is new. Call `make_room` first: a failure to allocate here would
  // leave a dangling link.
  bool add(int64_t pair, const Step& step);

  const Outcome& operator[](int64_t i) const { return outcomes_[i]; }
  int64_t size() const { return outcomes_.size(); }
  int64_t states() const { return into_state_.size(); }
  int64_t first_of(int64_t pair) const { return of_pair_[pair]; }
  int64_t first_into(int64_t state) const { return into_state_[state]; }
  const std::vector<int64_t>& tried() const { return tried_; }

  template <class Visit>
  void for_each_outcome(int64_t pair, const Visit& visit) const {
    for (int64_t i = of_pair_[pair]; i != kNone; i = outcomes_[i].same_pair) visit(outcomes_[i]);
  }

  void save(Fields& fields) const;
  void load(const Fields& fields);

 private:
  Outcome& find(int64_t pair, int64_t destination);

  std::vector<Outcome> outcomes_;
  std::vector<int64_t> of_pair_, into_state_, tried_;
};

}  // namespace fastrl::tabular
