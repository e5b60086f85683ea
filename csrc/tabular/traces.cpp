#include "tabular/traces.h"

namespace fastrl::tabular {
namespace {

constexpr double kFaded = 1e-10;

}  // namespace

void Traces::update(const Learner& learner, int64_t i, double rate, double error) {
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

void Traces::save(Fields& fields) const {
  auto& entries = fields.integers["trace_entries"];
  auto &sizes = fields.floats["trace_sizes"], &rates = fields.floats["trace_rates"];
  for (const Trace& trace : traces_) {
    entries.push_back(trace.entry);
    sizes.push_back(trace.size);
    rates.push_back(trace.rate);
  }
}

void Traces::load(const Fields& fields, int64_t entries) {
  const auto& traced = fields.within("trace_entries", 0, entries);
  const auto& sizes = fields.finite("trace_sizes", traced.size());
  const auto& rates = fields.finite("trace_rates", traced.size());
  for (size_t i = 0; i < traced.size(); ++i) traces_.push_back({traced[i], sizes[i], rates[i]});
}

}  // namespace fastrl::tabular
