// Turns raw entries, in any units, into a network's input.
#pragma once

#include <algorithm>
#include <array>
#include <limits>
#include <vector>

#include "base/errors.h"
#include "nn/moments.h"
#include "nn/perceptron.h"

namespace fastrl::nn {

// An entry with a count is a category from 0, which becomes one-hot. One whose count is 0 is a
// quantity, which becomes clip((entry - centre) * scale, -limit, limit). The pixels of
// one channel of an image share their centre and scale, as a filter takes them all alike.
class Inputs {
 public:
  // Standardised quantities are clipped to this many deviations. Only an event that is rarer than
  // one in its square can lie further out, so the usual 10 would confuse the sizes of rare ones.
  static constexpr double kMostDeviations = 100;

  // Quantities pass unchanged until `standardise` is called.
  explicit Inputs(std::vector<int64_t> counts_of_entries, Convolutions convolutions = {})
      : counts(std::move(counts_of_entries)),
        centre(counts.size()),
        scale(counts.size(), 1),
        moments(counts.size()),
        convolutions_(std::move(convolutions)) {
    for (const int64_t count : counts) width_ += std::max<int64_t>(count, 1), sparse_ |= count > 0;
  }

  int64_t entries() const { return counts.size(); }
  int64_t width() const { return width_; }
  bool sparse() const { return sparse_; }  // Whether the input that `write` is given must be.

  // Gives quantities a mean of 0 and a deviation of 1, by `moments`. One that has not varied yet
  // has no unit to measure it by, and becomes 0.
  void standardise() {
    if (convolutions_.count()) return standardise_channels();
    limit = kMostDeviations;
    centre = moments.mean;
    for (int64_t i = 0; i < entries(); ++i) scale[i] = moments.scale(i);
  }

  // Adds rows of finite entries to `moments`, and standardises. Outliers count only as far as the
  // edge of the plausible range, or one faulty reading would squash all the others for good.
  template <class T>
  void observe(const std::vector<const T*>& rows) {
    if (rows.empty()) return;
    std::vector<std::array<double, 2>> ranges(entries());
    for (int64_t i = 0; i < entries(); ++i) ranges[i] = plausible_range(i, rows);
    std::vector<double> kept(entries());
    for (const T* row : rows) {
      for (int64_t i = 0; i < entries(); ++i) {
        kept[i] = std::clamp<double>(row[i], ranges[i][0], ranges[i][1]);
      }
      moments.add(kept.data());
    }
    standardise();
  }

  // Zeroes the weights of quantities that have not varied while others have. They have had no
  // gradient, so the first change would otherwise throw the network's outputs anywhere.
  void mute_constants(Perceptron& network) const {
    if (!sparse_ && std::count(scale.begin(), scale.end(), 0) == entries()) return;
    for (int64_t i = 0, column = 0; i < entries(); column += std::max<int64_t>(counts[i++], 1)) {
      if (!counts[i] && scale[i] == 0) network.mute_input(column);
    }
  }

  // Writes one row of a network's input from `values`, (entries,).
  template <class T>
  void write(const T* values, Activations& activations, int64_t row) const {
    const Images& images = activations.images();
    if (images.empty()) return write(values, activations.input(), row);
    if constexpr (std::is_same_v<T, uint8_t>) {
      write_bytes(values, images, row);
    } else {
      images.each_input(row, [&](float& to, int64_t i) { to = quantity(i, values[i]); });
    }
  }

  // Writes the start of one row of `input` from `values`, (entries,).
  template <class T>
  void write(const T* values, const Panels& input, int64_t row) const {
    if (sparse_) return write_sparse(values, input, row);
    for (int64_t first = 0; first < width_; first += kPanel) {
      float* to = input.row(first / kPanel, row);
      const int width = std::min<int64_t>(kPanel, width_ - first);
      for (int i = 0; i < width; ++i) to[i] = quantity(first + i, values[first + i]);
    }
  }

  std::vector<int64_t> counts;
  std::vector<double> centre, scale;
  double limit = std::numeric_limits<double>::infinity();
  Moments moments;

 private:
  void standardise_channels() {
    const int64_t apart = convolutions_.pixel_stride(), pixels = convolutions_.input.pixels();
    limit = kMostDeviations * std::sqrt(pixels);  // An event may light just one of them.
    for (int64_t channel = 0; channel < convolutions_.input.channels; ++channel) {
      const int64_t first = channel * convolutions_.channel_stride(), end = first + pixels * apart;
      Moments pooled(1);
      for (int64_t i = first; i < end && moments.count; i += apart) {
        pooled.merge(moments.count, &moments.mean[i], &moments.spread[i]);
      }
      const double mean = pooled.mean[0], factor = pooled.scale(0);
      for (int64_t i = first; i < end; i += apart) centre[i] = mean, scale[i] = factor;
    }
  }

  // In float32, which holds every byte, and with one centre and scale for each channel.
  void write_bytes(const uint8_t* values, const Images& images, int64_t row) const {
    images.each_channel(row, [&](int64_t first_entry) {
      const float middle = centre[first_entry], factor = scale[first_entry], most = limit;
      return [=](float& to, int64_t i) {
        to = std::min(std::max((values[i] - middle) * factor, -most), most);
      };
    });
  }

  // The range that the network tells apart. An entry that has no scale yet gets three times that of
  // its middle 99%. If what that leaves out recurs, the range soon widens to hold it.
  template <class T>
  std::array<double, 2> plausible_range(int64_t i, const std::vector<const T*>& rows) const {
    if (moments.count && scale[i] > 0) {
      return {centre[i] - limit / scale[i], centre[i] + limit / scale[i]};
    }
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    const int64_t tail = rows.size() / 200;
    if (!tail) return {-kInfinity, kInfinity};
    std::vector<double> column;
    for (const T* row : rows) column.push_back(row[i]);
    const auto ranked = [&](int64_t rank) {
      std::nth_element(column.begin(), column.begin() + rank, column.end());
      return column[rank];
    };
    const double low = ranked(tail), high = ranked(rows.size() - 1 - tail);
    const double margin = high > low ? high - low : kInfinity;
    return {low - margin, high + margin};
  }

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

  Convolutions convolutions_;
  int64_t width_ = 0;
  bool sparse_ = false;
};

}  // namespace fastrl::nn
