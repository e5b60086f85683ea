// A layer's passes on weights in PyTorch's layout, (outputs, inputs). Each block of them is put in
// a panel's layout on its way to the first-level cache, where a product would bring it anyway.

#include "nn/layers_simd.h"

// A block whose columns from `width` on are zeros.
struct alignas(kCacheLine) Block {
  Block(int rows, int width) {
    if (width < kPanel) std::fill_n(values, rows * kPanel, 0.0f);
  }

  float values[kPanel * kPanel];
};

inline void copy_columns(const float* from, float* to, int width) {
  int i = 0;
  for (; i + kWidth <= width; i += kWidth) store(to + i, load(from + i));
  std::copy(from + i, from + width, to + i);
}

// y = x w' + bias, as dot products, for a y with too few columns to fill a vector.
inline void dot_borrowed(Panels x, const float* w, const float* bias, Panels y, Part part) {
  for (int64_t output = 0; output < y.columns; ++output) {
    for (int64_t inner = 0; inner < x.panels(); ++inner) {
      alignas(kCacheLine) float weights[kPanel] = {};
      copy_columns(w + output * x.columns + inner * kPanel, weights, x.width(inner));
      for (int64_t r = part.begin; r < part.end; ++r) {
        Vec<float> sum{};
        for (int i = 0; i < kPanel; i += kWidth) {
          sum = mul_add(load(x.row(inner, r) + i), load(weights + i), sum);
        }
        float& result = y.row(0, r)[output];
        result = (inner ? result : bias[output]) + fold<Fold::kSum>(sum);
      }
    }
  }
}

// y = x w' + bias
inline void multiply_borrowed(Panels x, const float* w, const float* bias, Panels y, Part part) {
  if (y.columns <= 2) return dot_borrowed(x, w, bias, y, part);
  const int width = y.width(part.panel);
  alignas(kCacheLine) float start[kPanel] = {};
  copy_columns(bias + part.panel * kPanel, start, width);
  Block block(x.width(0), width);
  w += part.panel * kPanel * x.columns;
  for (int64_t inner = 0; inner < x.panels(); ++inner, w += kPanel) {
    transpose(w, x.columns, block.values, kPanel, width, x.width(inner));
    product(factors(x, inner, part), block.values, sums_from(!inner, start, y, part));
  }
}

// dx = dy w, or dx += dy w unless it is the `first` term. The rows of w are `stride` apart.
inline void multiply_back_borrowed(Panels dy, const float* w, int64_t stride, bool first, Panels dx,
                                   Part part) {
  const int width = dx.width(part.panel);
  Block block(dy.width(0), width);
  w += part.panel * kPanel;
  for (int64_t inner = 0; inner < dy.panels(); ++inner) {
    for (int k = 0; k < dy.width(inner); ++k, w += stride) {
      copy_columns(w, block.values + k * kPanel, width);
    }
    product(factors(dy, inner, part), block.values, sums_from(first && !inner, kZeroRow, dx, part));
  }
}

// dw = dy' x and db = the column sums of dy, over the first `batch` rows and for one panel of dy.
// Returns the sum of the squares of those.
inline double gradient_borrowed(Panels x, Panels dy, int64_t batch, int64_t panel, float* dw,
                                float* db) {
  const int64_t first = panel * kPanel, outputs = dy.width(panel);
  alignas(kCacheLine) float sums[kPanel];
  sum_rows({dy.row(panel, 0), nullptr, dy.rows, outputs}, batch, sums);
  copy_columns(sums, db + first, outputs);
  double squares = dot(sums, sums, kPanel);

  for (int64_t inner = 0; inner < x.panels(); ++inner) {
    Block block(outputs, x.width(inner));
    outer_products(dy, x, batch, block.values, {inner, first, first + outputs});
    for (int64_t r = 0; r < outputs; ++r) {
      float* row = dw + (first + r) * x.columns + inner * kPanel;
      copy_columns(block.values + r * kPanel, row, x.width(inner));
    }
    squares += dot(block.values, block.values, outputs * kPanel);
  }
  return squares;
}
