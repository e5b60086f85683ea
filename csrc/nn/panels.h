// The layout of a perceptron's matrices.
//
// Most of a ReLU layer's outputs are zero, and so are their gradients, so every product in training
// has one sparse factor. Columns come in panels of 64. One word then marks where a row of a panel
// is not zero, a row's sums fit in registers, and 64 rows of a panel fit in the first-level cache.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/memory.h"

namespace fastrl::deep {

inline constexpr int kPanel = 64;

inline int64_t count_panels(int64_t columns) { return (columns + kPanel - 1) / kPanel; }

// A view of a (panels, rows, kPanel) array. Columns past the last real one hold zeros.
struct Panels {
  float* values;
  uint64_t* nonzero;  // (panels, rows), with a bit per column. Weights have none.
  int64_t rows;
  int64_t panels;

  float* row(int64_t panel, int64_t index) const {
    return values + (panel * rows + index) * kPanel;
  }
  uint64_t& mask(int64_t panel, int64_t index) const { return nonzero[panel * rows + index]; }
  float& at(int64_t index, int64_t column) const {
    return row(column / kPanel, index)[column % kPanel];
  }

  void clear() const {
    std::fill_n(values, panels * rows * kPanel, 0.0f);
    std::fill_n(nonzero, panels * rows, 0);
  }

  // Sets an entry that has been zero since `clear`.
  void set(int64_t index, int64_t column, float value) const {
    at(index, column) = value;
    mask(column / kPanel, index) |= uint64_t{value != 0} << column % kPanel;
  }

  // Copies a whole row from `from`, (columns,).
  void set_row(int64_t index, const float* from, int64_t columns) const {
    for (int64_t panel = 0; panel < panels; ++panel, from += kPanel, columns -= kPanel) {
      float* to = row(panel, index);
      uint64_t bits = 0;
      for (int64_t i = 0; i < std::min<int64_t>(columns, kPanel); ++i) {
        bits |= uint64_t{(to[i] = from[i]) != 0} << i;
      }
      mask(panel, index) = bits;
    }
  }

  // Copies every row from `from`, (rows, columns).
  void set_rows(const float* from, int64_t columns) const {
    for (int64_t r = 0; r < rows; ++r) set_row(r, from + r * columns, columns);
  }
};

// Panels that own their storage, and start as zeros.
class OwnedPanels : public Panels {
 public:
  OwnedPanels(int64_t rows, int64_t columns)
      : Panels{nullptr, nullptr, rows, count_panels(columns)},
        values_(panels * rows * kPanel),
        nonzero_(panels * rows) {
    values = values_.data();
    nonzero = nonzero_.data();
    clear();
  }

 private:
  Array<float> values_;
  Array<uint64_t> nonzero_;
};

}  // namespace fastrl::deep
