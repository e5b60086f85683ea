// Turns raw entries, in any units, into a network's input.
#pragma once

#include <algorithm>
#include <limits>
#include <vector>

#include "base/errors.h"
#include "nn/moments.h"
#include "nn/panels.h"

namespace fastrl::nn {

// An entry with a count is a category from 0, which becomes one-hot. One whose count is 0 is a
// quantity, which becomes clip((entry - centre) * scale, -limit, limit).
class Inputs {
 public:
  // Standardised quantities are clipped to this many deviations.
  static constexpr double kMostDeviations = 10;

  // Quantities pass unchanged until `standardise` is called.
  explicit Inputs(std::vector<int64_t> counts_of_entries)
      : counts(std::move(counts_of_entries)),
        centre(counts.size()),
        scale(counts.size(), 1),
        moments(counts.size()) {
    for (const int64_t count : counts) width_ += std::max<int64_t>(count, 1), sparse_ |= count > 0;
  }

  int64_t entries() const { return counts.size(); }
  int64_t width() const { return width_; }
  bool sparse() const { return sparse_; }  // Whether the input that `write` is given must be.

  // Gives quantities a mean of 0 and a deviation of 1, by `moments`. One that has not varied yet
  // has no unit to measure it by, and becomes 0.
  void standardise() {
    centre = moments.mean;
    for (int64_t i = 0; i < entries(); ++i) {
      scale[i] = moments.deviation(i) > 0 ? 1 / moments.deviation(i) : 0;
    }
    limit = kMostDeviations;
  }

  // Writes one row of `input` from `values`, (entries,).
  template <class T>
  void write(const T* values, const Panels& input, int64_t row) const {
    if (sparse_) return write_sparse(values, input, row);
    for (int64_t first = 0; first < width_; first += kPanel) {
      float* to = input.row(first / kPanel, row);
      const int width = input.width(first / kPanel);
      for (int i = 0; i < width; ++i) to[i] = quantity(first + i, values[first + i]);
    }
  }

  std::vector<int64_t> counts;
  std::vector<double> centre, scale;
  double limit = std::numeric_limits<double>::infinity();
  Moments moments;

 private:
  float quantity(int64_t i, double value) const {
    return std::min(std::max((value - centre[i]) * scale[i], -limit), limit);
  }

  // Stored entries may come from a user or a damaged file, so a category is checked before use.
  template <class T>
  void write_sparse(const T* values, const Panels& input, int64_t row) const {
    input.clear_row(row);
    for (int64_t i = 0, column = 0; i < entries(); column += std::max<int64_t>(counts[i++], 1)) {
      if (!counts[i]) {
        input.set(row, column, quantity(i, values[i]));
      } else if (values[i] >= 0 && values[i] < counts[i]) {
        input.set(row, column + int64_t(values[i]), 1);
      } else {
        fail<IndexError>("obs: the state ", values[i], " is out of range for ", counts[i],
                         " values");
      }
    }
  }

  int64_t width_ = 0;
  bool sparse_ = false;
};

}  // namespace fastrl::nn
