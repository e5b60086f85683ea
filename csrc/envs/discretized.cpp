#include "envs/discretized.h"

#include <cmath>
#include <cstring>

#include "base/errors.h"

namespace fastrl {
namespace {

// How many edges are at or below `value`, by a bisection with no branch to mispredict.
int64_t bin(const std::vector<double>& edges, double value) {
  if (edges.empty()) return 0;
  const double* first = edges.data();
  for (size_t count = edges.size(); count > 1; count -= count / 2) {
    first += (first[count / 2] <= value) * (count / 2);
  }
  return first - edges.data() + (*first <= value);
}

class Discretized : public Environment {
 public:
  Discretized(std::shared_ptr<const Environment> inner, std::vector<std::vector<double>> edges)
      : Environment(*inner), inner_(std::move(inner)), edges_(std::move(edges)) {
    if (!layout.observation_counts.empty() || int64_t(edges_.size()) != layout.observation_size) {
      fail<ValueError>("bins: must have an entry for each entry of a vector observation");
    }
    for (const auto& entry : edges_) layout.observation_counts.push_back(entry.size() + 1);
    context = this;
    reset = forward<&Environment::reset>;
    step = forward<&Environment::step>;
  }

  void rethrow() const override { inner_->rethrow(); }

 private:
  // A bin number is as wide as the double that it replaces, so the observations convert in place.
  template <Function Environment::* Part>
  static int32_t forward(Lanes* copies, int64_t begin, int64_t end) {
    const auto& self = *static_cast<const Discretized*>(copies->context);
    Lanes inside = *copies;
    inside.context = self.inner_->context;
    if (!((*self.inner_).*Part)(&inside, begin, end)) return 0;
    copies->masked = inside.masked;

    const int64_t size = self.edges_.size();
    int64_t* entry = static_cast<int64_t*>(copies->observation) + begin * size;
    for (int64_t copy = begin; copy < end; ++copy) {
      for (int64_t i = 0; i < size; ++i, ++entry) {
        double value;
        std::memcpy(&value, entry, sizeof value);
        if (!std::isfinite(value)) fail<BadOutput>("entry ", i, " of the observation is ", value);
        *entry = bin(self.edges_[i], value);
      }
    }
    return 1;
  }

  std::shared_ptr<const Environment> inner_;
  std::vector<std::vector<double>> edges_;
};

}  // namespace

std::shared_ptr<Environment> discretize(std::shared_ptr<const Environment> inner,
                                        std::vector<std::vector<double>> edges) {
  return std::make_shared<Discretized>(std::move(inner), std::move(edges));
}

}  // namespace fastrl
