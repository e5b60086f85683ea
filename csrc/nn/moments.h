// The running mean and deviation of each entry of a vector.
#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

namespace fastrl::nn {

// An entry that has never varied has a deviation of exactly zero.
struct Moments {
  explicit Moments(int64_t size) : mean(size), spread(size) {}

  // Takes in one vector, (size,), by Welford's formulas.
  template <class T>
  void add(const T* entries) {
    const double share = 1 / ++count;
    for (size_t i = 0; i < mean.size(); ++i) {
      const double gap = entries[i] - mean[i];
      mean[i] += share * gap;
      spread[i] += gap * (entries[i] - mean[i]);
    }
  }

  // Takes in the moments of `more` vectors, by Chan, Golub and LeVeque's formulas.
  void merge(double more, const double* their_mean, const double* their_spread) {
    const double share = more / (count + more);
    for (size_t i = 0; i < mean.size(); ++i) {
      const double gap = their_mean[i] - mean[i];
      mean[i] += share * gap;
      spread[i] += their_spread[i] + gap * gap * (count * share);
    }
    count += more;
  }

  // Makes all that has been taken in count for this share of what it did.
  void fade(double share) {
    count *= share;
    for (double& sum : spread) sum *= share;
  }

  // One over the deviation, or 0 if the entry has varied by no more than rounding.
  double scale(int64_t i) const {
    const double unit = deviation(i);
    return unit > 1e-12 * std::abs(mean[i]) ? 1 / unit : 0;
  }

  double deviation(int64_t i) const { return count ? std::sqrt(spread[i] / count) : 0; }

  double count = 0;
  std::vector<double> mean;
  std::vector<double> spread;  // The sums of squared distances from the mean.
};

}  // namespace fastrl::nn
