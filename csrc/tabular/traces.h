// Eligibility traces, as a list of the entries whose trace has not yet faded.
#pragma once

#include <vector>

#include "tabular/learner.h"

namespace fastrl::tabular {

class Traces {
 public:
  // `decay` is lambda. A visit sets a trace to 1 if `replacing`, and otherwise adds 1 to it.
  Traces(double decay, bool replacing) : decay_(decay), replacing_(replacing) {}

  bool used() const { return decay_ > 0; }
  void clear() { traces_.clear(); }
  void make_room(int64_t steps) { reserve_more(traces_, used() ? steps : 0); }

  // Visits entry `i`, moves every entry by rate * error * trace, and decays the traces. A rate that
  // goes by visits stays with its own entry.
  void update(const Learner& learner, int64_t i, double rate, double error);

  void save(Fields& fields) const;
  void load(const Fields& fields, int64_t entries);

 private:
  struct Trace {
    int64_t entry;
    double size;
    double rate;
  };

  double decay_;
  bool replacing_;
  std::vector<Trace> traces_;
};

}  // namespace fastrl::tabular
