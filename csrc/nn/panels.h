// The layout of a perceptron's matrices.
//
// Columns come in panels of 64, so that a row's sums fit in registers and 64 rows of a panel fit in
// the first-level cache. Most entries of a one-hot input, of a ReLU layer's values and of their
// gradients are zero. Such a matrix is sparse: a word for each row of a panel marks the entries
// that are not zero, and products skip the rest.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/memory.h"

namespace fastrl::nn {

inline constexpr int kPanel = 64;

// Multiply-adds, zeros included, from which a product gains by threads.
inline constexpr double kSharedWork = 1 << 22;

inline int64_t count_panels(int64_t columns) { return (columns + kPanel - 1) / kPanel; }

// A view of a (panels, rows, kPanel) array. Columns past the last real one hold zeros.
struct Panels {
  float* values;
  uint64_t* nonzero;  // (panels, rows), with a bit per column. Null if the matrix is dense.
  int64_t rows, columns;

  int64_t panels() const { return count_panels(columns); }
  int width(int64_t panel) const { return std::min<int64_t>(kPanel, columns - panel * kPanel); }

  float* row(int64_t panel, int64_t index) const {
    return values + (panel * rows + index) * kPanel;
  }
  uint64_t* mask(int64_t panel, int64_t index) const {
    return nonzero ? nonzero + panel * rows + index : nullptr;
  }
  float& at(int64_t index, int64_t column) const {
    return row(column / kPanel, index)[column % kPanel];
  }

  // Copies a row of a dense matrix from `from`, (columns,).
  template <class T>
  void set_row(int64_t index, const T* from) const {
    for (int64_t p = 0; p < panels(); ++p) std::copy_n(from + p * kPanel, width(p), row(p, index));
  }

  // Zeroes a row of a sparse matrix, in time that grows with its entries and not with its length.
  void clear_row(int64_t index) const {
    for (int64_t p = 0; p < panels(); ++p) {
      for (uint64_t& bits = *mask(p, index); bits; bits &= bits - 1) {
        row(p, index)[__builtin_ctzll(bits)] = 0;
      }
    }
  }

  void set(int64_t index, int64_t column, float value) const {
    at(index, column) = value;
    if (nonzero) *mask(column / kPanel, index) |= uint64_t{1} << column % kPanel;
  }
};

template <class T>
Array<T> zeros(int64_t size) {
  Array<T> array(size);
  std::fill(array.begin(), array.end(), T{});
  return array;
}

// Panels that own their storage, and start as zeros.
class OwnedPanels : public Panels {
 public:
  OwnedPanels(int64_t rows, int64_t columns, bool sparse)
      : Panels{nullptr, nullptr, rows, columns},
        values_(zeros<float>(panels() * rows * kPanel)),
        nonzero_(zeros<uint64_t>(sparse * panels() * rows)) {
    values = values_.data();
    nonzero = sparse ? nonzero_.data() : nullptr;
  }

 private:
  Array<float> values_;
  Array<uint64_t> nonzero_;
};

}  // namespace fastrl::nn
