#include "envs/features.h"

#include <algorithm>
#include <cstring>

#include "base/errors.h"
#include "envs/copies.h"

namespace fastrl {
namespace {

class Features : public Environment {
 public:
  Features(std::shared_ptr<const Environment> inner, std::vector<bool> quantities)
      : Environment(*inner), inner_(std::move(inner)), quantities_(std::move(quantities)) {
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
    context = this;
    reset = forward<&Environment::reset>;
    step = forward<&Environment::step>;
  }

  void rethrow() const override { inner_->rethrow(); }

 private:
  // The entries land at the front of the copies' rows, and widen in place from the last one back.
  template <Function Environment::* Part>
  static int32_t forward(Lanes* copies, int64_t begin, int64_t end) {
    const auto& self = *static_cast<const Features*>(copies->context);
    const Layout& given = self.inner_->layout;
    const int64_t size = given.observation_size, width = self.layout.observation_size;
    double* entries = static_cast<double*>(copies->observation) + begin * (width - size);
    Lanes inside = *copies;
    inside.context = self.inner_->context;
    inside.observation = entries;
    if (!((*self.inner_).*Part)(&inside, begin, end)) return 0;
    copies->masked = inside.masked;

    double* feature = static_cast<double*>(copies->observation) + end * width;
    for (int64_t copy = end; copy-- > begin;) {
      for (int64_t i = size; i-- > 0;) {
        int64_t value;
        std::memcpy(&value, entries + copy * size + i, sizeof value);
        if (self.quantities_[i]) {
          *--feature = given.own_value(i, value);
          continue;
        }
        require_in_range(given, i, value);
        feature -= given.observation_counts[i];
        std::fill_n(feature, given.observation_counts[i], 0.0);
        feature[value] = 1;
      }
    }
    return 1;
  }

  std::shared_ptr<const Environment> inner_;
  std::vector<bool> quantities_;
};

}  // namespace

std::shared_ptr<Environment> as_features(std::shared_ptr<const Environment> inner,
                                         std::vector<bool> quantities) {
  return std::make_shared<Features>(std::move(inner), std::move(quantities));
}

}  // namespace fastrl
