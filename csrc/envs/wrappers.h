// Environments that run another one and convert its observations.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/errors.h"
#include "envs/copies.h"

namespace fastrl {

// Runs the inner environment, and then `Derived::convert(rows, count)`. An integer is as wide as a
// double, so the conversion needs no buffer: the inner observations are packed at the start of the
// rows that the converted ones will fill.
template <class Derived>
class ObservationWrapper : public Environment {
 protected:
  explicit ObservationWrapper(std::shared_ptr<const Environment> inner)
      : Environment(*inner), inner_(std::move(inner)) {
    reset = method_callback<&ObservationWrapper::forward<&Environment::reset>>(this);
    step = method_callback<&ObservationWrapper::forward<&Environment::step>>(this);
    if (restart)
      restart = method_callback<&ObservationWrapper::forward<&Environment::restart>>(this);
  }

  const std::shared_ptr<const Environment> inner_;

 private:
  template <Callback<CopyArrays> Environment::* kFunction>
  [[gnu::flatten]] void forward(CopyArrays& copies, int64_t begin, int64_t end) const {
    double* rows = static_cast<double*>(copies.observation) + begin * layout.observation_size;
    CopyArrays inside = copies;
    inside.observation = rows - begin * inner_->layout.observation_size;
    (*inner_.*kFunction)(inside, begin, end);
    copies.masked = inside.masked;
    static_cast<const Derived&>(*this).convert(rows, end - begin);
  }
};

// Replaces each entry of a vector observation by the number of its bin. `edges` has, for each
// entry, the increasing values at which one bin gives way to the next.
class Discretized : public ObservationWrapper<Discretized> {
 public:
  Discretized(std::shared_ptr<const Environment> inner, std::vector<std::vector<double>> edges)
      : ObservationWrapper(std::move(inner)), edges_(std::move(edges)) {
    if (!layout.observation_counts.empty() || int64_t(edges_.size()) != layout.observation_size) {
      fail<ValueError>("bins: must have an entry for each entry of a vector observation");
    }
    for (const auto& entry : edges_) layout.observation_counts.push_back(entry.size() + 1);
  }

  void convert(void* rows, int64_t count) const {
    const int64_t size = edges_.size();
    auto* entry = static_cast<int64_t*>(rows);
    for (int64_t row = 0; row < count; ++row) {
      for (int64_t i = 0; i < size; ++i, ++entry) {
        double value;
        std::memcpy(&value, entry, sizeof value);
        if (!std::isfinite(value)) fail<BadOutput>("entry ", i, " of the observation is ", value);
        *entry = bin(edges_[i], value);
      }
    }
  }

 private:
  // How many edges are at or below `value`, by a bisection with no branch to mispredict.
  static int64_t bin(const std::vector<double>& edges, double value) {
    if (edges.empty()) return 0;
    const double* first = edges.data();
    for (size_t count = edges.size(); count > 1; count -= count / 2) {
      first += (first[count / 2] <= value) * (count / 2);
    }
    return first - edges.data() + (*first <= value);
  }

  std::vector<std::vector<double>> edges_;
};

// Turns a discrete observation into a vector for a network. `quantities` has a flag for each entry:
// a flagged entry becomes its own value, and any other becomes one-hot.
class Features : public ObservationWrapper<Features> {
 public:
  Features(std::shared_ptr<const Environment> inner, std::vector<bool> quantities)
      : ObservationWrapper(std::move(inner)), quantities_(std::move(quantities)) {
    const auto& counts = inner_->layout.observation_counts;
    if (counts.empty() || quantities_.size() != counts.size()) {
      fail<ValueError>("quantities: must have a flag for each entry of a discrete observation");
    }
    layout.observation_size = 0;
    for (size_t i = 0; i < counts.size(); ++i) {
      layout.observation_size += quantities_[i] ? 1 : counts[i];
    }
    layout.observation_counts.clear();
    layout.observation_starts.clear();
  }

  // The rows grow, so they are converted from the last entry back.
  void convert(double* rows, int64_t count) const {
    const Layout& given = inner_->layout;
    double* feature = rows + count * layout.observation_size;
    for (int64_t row = count; row-- > 0;) {
      for (int64_t i = given.observation_size; i-- > 0;) {
        int64_t value;
        std::memcpy(&value, rows + row * given.observation_size + i, sizeof value);
        if (quantities_[i]) {
          *--feature = given.own_value(i, value);
          continue;
        }
        require_in_range(given, i, value);
        feature -= given.observation_counts[i];
        std::fill_n(feature, given.observation_counts[i], 0.0);
        feature[value] = 1;
      }
    }
  }

 private:
  std::vector<bool> quantities_;
};

}  // namespace fastrl
