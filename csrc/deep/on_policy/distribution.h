// A stochastic policy's distribution over actions, and its derivatives.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <vector>

#include "base/random.h"

namespace fastrl::deep {

// An action is some choices, and then some real amounts. A network's outputs are the logits of each
// choice's values, end to end, and then the means of the amounts. A mask has a flag for each logit.
struct ActionSpace {
  std::vector<int64_t> counts;  // The values of each choice.
  // The centre, unit, low and high of each: an environment gets clip(centre + unit * amount).
  std::vector<std::array<double, 4>> amounts;

  int64_t logits() const { return std::accumulate(counts.begin(), counts.end(), int64_t{0}); }
  int64_t outputs() const { return logits() + amounts.size(); }
  int64_t size() const { return counts.size() + amounts.size(); }
};

// Independent softmaxes over the allowed values of each choice, and a Gaussian for each amount.
// An `action` is (size,), and a choice in it counts from 0.
class Distribution {
 public:
  // `log_deviations` are those of the amounts.
  Distribution(const ActionSpace& space, const float* log_deviations)
      : counts_(space.counts),
        choices_(counts_.size()),
        logits_(space.logits()),
        amounts_(space.amounts.size()),
        log_deviations_(log_deviations),
        values_(logits_),
        precisions_(amounts_) {
    for (int64_t i = 0; i < amounts_; ++i) {
      precisions_[i] = std::exp(-log_deviations[i]);
      log_normaliser_ += log_deviations[i] + kHalfLogTwoPi;
    }
  }

  // Becomes the distribution for these outputs, which must stay as they are while it is used.
  void set(const float* outputs, const uint8_t* mask) {
    means_ = outputs + logits_;
    each_choice([&](int64_t, int64_t begin, int64_t end) {
      float most = -INFINITY, total = 0;
      for (int64_t j = begin; j < end; ++j) most = std::max(most, mask[j] ? outputs[j] : -INFINITY);
      for (int64_t j = begin; j < end; ++j) {
        const float logit = mask[j] ? outputs[j] - most : 0;
        values_[j] = {!mask[j] || logit < kLeastLogit ? 0 : std::exp(logit), logit};
        total += values_[j].probability;
      }
      const float share = 1 / total, log_total = std::log(total);
      for (int64_t j = begin; j < end; ++j) {
        values_[j].probability *= share;
        values_[j].log -= log_total;
      }
    });
  }

  void sample(Random& random, float* action) const {
    each_choice([&](int64_t choice, int64_t begin, int64_t end) {
      // If rounding leaves some of the draw over, the last possible value takes it.
      double rest = random.uniform();
      action[choice] = 0;
      for (int64_t j = begin; j < end && rest >= 0; rest -= values_[j++].probability) {
        if (values_[j].probability > 0) action[choice] = j - begin;
      }
    });
    for (int64_t i = 0; i < amounts_; ++i) {
      double normal;
      random.fill_normal(&normal, 1);
      action[choices_ + i] = means_[i] + normal / precisions_[i];
    }
  }

  // The most probable action. Ties go to the first.
  void mode(float* action) const {
    each_choice([&](int64_t choice, int64_t begin, int64_t end) {
      const auto rank = [&](int64_t j) {
        return values_[j].probability ? values_[j].log : -INFINITY;
      };
      int64_t best = begin;
      for (int64_t j = begin; j < end; ++j) best = rank(j) > rank(best) ? j : best;
      action[choice] = best - begin;
    });
    std::copy_n(means_, amounts_, action + choices_);
  }

  float log_probability(const float* action) const {
    float total = -log_normaliser_;
    each_choice([&](int64_t choice, int64_t begin, int64_t) {
      total += values_[begin + int64_t(action[choice])].log;
    });
    for (int64_t i = 0; i < amounts_; ++i) total -= square(z_score(action, i)) / 2;
    return total;
  }

  float entropy() const { return entropy_of(0, logits_) + log_normaliser_ + amounts_ * 0.5f; }

  // The Kullback-Leibler divergence KL(this || other).
  float divergence(const Distribution& other) const {
    float total = 0;
    for (int64_t j = 0; j < logits_; ++j) {
      total += values_[j].probability * (values_[j].log - other.values_[j].log);
    }
    for (int64_t i = 0; i < amounts_; ++i) {
      const float gap = (means_[i] - other.means_[i]) * other.precisions_[i];
      const float log_ratio = log_deviations_[i] - other.log_deviations_[i];
      total += (square(other.precisions_[i] / precisions_[i]) + square(gap) - 1) / 2 - log_ratio;
    }
    return total;
  }

  // The gradient of `weight` * log_probability(action) + `entropy_weight` * entropy(). That for the
  // outputs is written to `slopes`, and that for the log deviations is added to `deviation_slopes`.
  void gradient(const float* action, float weight, float entropy_weight, float* slopes,
                float* deviation_slopes) const {
    each_choice([&](int64_t choice, int64_t begin, int64_t end) {
      const float entropy = entropy_of(begin, end);
      for (int64_t j = begin; j < end; ++j) {
        slopes[j] =
            -values_[j].probability * (weight + entropy_weight * (values_[j].log + entropy));
      }
      slopes[begin + int64_t(action[choice])] += weight;
    });
    for (int64_t i = 0; i < amounts_; ++i) {
      const float z = z_score(action, i);
      slopes[logits_ + i] = weight * z * precisions_[i];
      deviation_slopes[i] += weight * (z * z - 1) + entropy_weight;
    }
  }

  // Multiplies a change of the outputs, in place, by `weight` times their Fisher information. That
  // of each log deviation is the constant kDeviationInformation.
  void apply_fisher(float weight, float* change) const {
    each_choice([&](int64_t, int64_t begin, int64_t end) {
      float mean = 0;
      for (int64_t j = begin; j < end; ++j) mean += values_[j].probability * change[j];
      for (int64_t j = begin; j < end; ++j) {
        change[j] = weight * values_[j].probability * (change[j] - mean);
      }
    });
    for (int64_t i = 0; i < amounts_; ++i) change[logits_ + i] *= weight * square(precisions_[i]);
  }

  static constexpr float kDeviationInformation = 2;

 private:
  static constexpr float kHalfLogTwoPi = 0.918938533f;
  // A less probable value counts as impossible, as its slopes would be denormals, which are slow.
  static constexpr float kLeastLogit = -50;

  // One value of a choice. The logarithm is finite even where the probability is 0.
  struct Value {
    float probability, log;
  };

  static float square(float x) { return x * x; }

  // Calls visit(choice, begin, end) with the range of each choice's logits.
  template <class Visit>
  void each_choice(Visit visit) const {
    for (int64_t choice = 0, begin = 0; choice < choices_; begin += counts_[choice++]) {
      visit(choice, begin, begin + counts_[choice]);
    }
  }

  float entropy_of(int64_t begin, int64_t end) const {
    float total = 0;
    for (int64_t j = begin; j < end; ++j) total -= values_[j].probability * values_[j].log;
    return total;
  }

  float z_score(const float* action, int64_t i) const {
    return (action[choices_ + i] - means_[i]) * precisions_[i];
  }

  const std::vector<int64_t>& counts_;
  const int64_t choices_, logits_, amounts_;
  const float *log_deviations_, *means_ = nullptr;
  float log_normaliser_ = 0;
  std::vector<Value> values_;
  std::vector<float> precisions_;  // One over each deviation.
};

}  // namespace fastrl::deep
