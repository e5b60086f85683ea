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
  [[gnu::noinline]] void update(const Learner& learner, int64_t i, double rate, double error) {
    auto own = std::find_if(traces_.begin(), traces_.end(), [i](auto& t) { return t.entry == i; });
    if (own == traces_.end()) own = traces_.insert(own, {i, 0, 0});
    *own = {i, replacing_ ? 1 : own->size + 1, rate};

    const bool own_rates = learner.rate_by_visits();
    const double fading = learner.discount * decay_;
    auto kept = traces_.begin();
    for (const auto [entry, size, its_rate] : traces_) {
      learner.add(learner.entry(entry), (own_rates ? its_rate : rate) * error * size);
      *kept = {entry, size * fading, its_rate};
      kept += size * fading >= kFaded;
    }
    traces_.erase(kept, traces_.end());
  }

  void save(Fields& fields) const {
    auto& entries = fields.integers["trace_entries"];
    auto &sizes = fields.floats["trace_sizes"], &rates = fields.floats["trace_rates"];
    for (const Trace& trace : traces_) {
      entries.push_back(trace.entry);
      sizes.push_back(trace.size);
      rates.push_back(trace.rate);
    }
  }

  void load(const Fields& fields, int64_t entries) {
    const auto& traced = fields.within("trace_entries", 0, entries);
    const auto& sizes = fields.finite("trace_sizes", traced.size());
    const auto& rates = fields.finite("trace_rates", traced.size());
    for (size_t i = 0; i < traced.size(); ++i) traces_.push_back({traced[i], sizes[i], rates[i]});
  }

 private:
  static constexpr double kFaded = 1e-10;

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
