// A layer's passes, on the layout of panels.h. A call fills one `Part` of its result.
//
// x and dx are (batch, inputs), and y and dy are (batch, outputs). A hidden layer's w is (inputs,
// outputs). The last layer has few outputs, so its y is a plain matrix, and its w is transposed.

#include "nn/activations_simd.h"
#include "nn/products_simd.h"

using nn::Activation;
using nn::Normalised;
using nn::Panels;
using nn::Part;

// One panel of the rows of `part`, as the left factor of a product.
inline Factors factors(const Panels& x, int64_t panel, Part part) {
  return {x.row(panel, part.begin), kPanel, 1, x.width(panel), x.mask(panel, part.begin)};
}

inline Sums sums_from(bool first, const float* row, const Panels& y, Part part) {
  return sums_from(first, row, y.row(part.panel, part.begin), part.end - part.begin,
                   y.width(part.panel));
}

// y = x w + bias, or y += x w if there is no bias.
inline void multiply(Panels x, Panels w, const float* bias, Panels y, Part part) {
  for (int64_t inner = 0; inner < x.panels(); ++inner) {
    const float* start = bias ? bias + part.panel * kPanel : nullptr;
    product(factors(x, inner, part), w.row(part.panel, inner * kPanel),
            sums_from(start && !inner, start, y, part));
  }
}

// dx = dy w'
inline void multiply_transposed(Panels dy, Panels w, Panels dx, Part part) {
  alignas(kCacheLine) float transposed[kPanel * kPanel];
  for (int64_t inner = 0; inner < dy.panels(); ++inner) {
    transpose(w.row(inner, part.panel * kPanel), kPanel, transposed, kPanel, kPanel, kPanel);
    product(factors(dy, inner, part), transposed, sums_from(!inner, kZeroRow, dx, part));
  }
}

// dx = dy w, where dy is plain.
inline void multiply_plain(const float* dy, Panels w, Panels dx, Part part) {
  for (int64_t first = 0; first < w.rows; first += kPanel) {
    const int terms = std::min<int64_t>(kPanel, w.rows - first);
    product({dy + part.begin * w.rows + first, w.rows, 1, terms, nullptr}, w.row(part.panel, first),
            sums_from(!first, kZeroRow, dx, part));
  }
}

// y = x w' + bias, or y += x w' if there is no bias, where y is plain and w starts at row `first`.
inline void dot_rows_from(int64_t first, Panels x, Panels w, const float* bias, float* y,
                          Part part) {
  const int64_t outputs = w.rows - first, panels = x.panels();
  const int64_t last = std::min(outputs, (part.panel + 1) * kPanel);
  for (int64_t output = part.panel * kPanel; output < last; ++output) {
    for (int64_t r = part.begin; r < part.end; ++r) {
      Vec<float> sums[2] = {};
      for (int64_t inner = 0; inner < panels; ++inner) {
        const float *a = x.row(inner, r), *b = w.row(inner, first + output);
        FASTRL_UNROLLED for (int i = 0; i < kParts; ++i) {
          sums[i % 2] = mul_add(load(a + i * kWidth), load(b + i * kWidth), sums[i % 2]);
        }
      }
      float& result = y[r * outputs + output];
      result = fold<Fold::kSum>(sums[0] + sums[1]) + (bias ? bias[output] : result);
    }
  }
}

inline void dot_rows(Panels x, Panels w, const float* bias, float* y, Part part) {
  dot_rows_from(0, x, w, bias, y, part);
}

// dw = x' dy, over the first `batch` rows. The part is up to kPanel rows, and `dw` is its start.
inline void outer_products(Panels x, Panels dy, int64_t batch, float* dw, Part part) {
  const int64_t panel = part.begin / kPanel;
  for (int64_t first = 0; first < batch; first += kPanel) {
    const int terms = std::min<int64_t>(kPanel, batch - first);
    Factors transposed{x.row(panel, first), 1, kPanel, terms, nullptr};
    uint64_t nonzero[kPanel] = {};
    if (x.nonzero) {
      std::copy_n(x.mask(panel, first), terms, nonzero);
      transpose_bits(nonzero);
      transposed.nonzero = nonzero;
    }
    product(transposed, dy.row(part.panel, first),
            sums_from(!first, kZeroRow, dw, part.end - part.begin, dy.width(part.panel)));
  }
}

// dw = dy' x, where dy is plain.
inline void outer_products_plain(const float* dy, Panels x, int64_t batch, Panels dw, Part part) {
  for (int64_t first = 0; first < batch; first += kPanel) {
    const int terms = std::min<int64_t>(kPanel, batch - first);
    product({dy + first * dw.rows + part.begin, 1, dw.rows, terms, nullptr},
            x.row(part.panel, first), sums_from(!first, kZeroRow, dw, part));
  }
}

// The column sums of the first `batch` rows of dy.
inline void sum_rows(Panels dy, int64_t batch, float* bias) {
  for (int64_t panel = 0; panel < dy.panels(); ++panel, bias += kPanel) {
    Vec<float> sums[kParts] = {};
    for (int64_t r = 0; r < batch; ++r) {
      FASTRL_UNROLLED for (int i = 0; i < kParts; ++i) sums[i] +=
          load(dy.row(panel, r) + i * kWidth);
    }
    FASTRL_UNROLLED for (int i = 0; i < kParts; ++i) store(bias + i * kWidth, sums[i]);
  }
}

inline void activate(Activation activation, Panels y, Part part) {
  float *value = y.row(part.panel, part.begin), *const end = y.row(part.panel, part.end);
  if (activation == Activation::kTanh) {
    for (; value < end; value += kWidth) store(value, tanh(load(value)));
  } else if (activation == Activation::kPreciseTanh) {
    for (; value < end; value += kWidth) store(value, precise_tanh(load(value)));
  } else if (activation == Activation::kFourier) {
    for (; value < end; value += kWidth) store(value, sine(load(value)));
  } else if (activation == Activation::kElu) {
    for (; value < end; value += kWidth) store(value, elu(load(value)));
  } else if (activation == Activation::kLeakyRelu) {
    for (; value < end; value += kWidth) store(value, leaky_relu(load(value)));
  } else {
    for (uint64_t* mask = y.mask(part.panel, part.begin); value < end; value += kPanel) {
      uint64_t active = 0;
      FASTRL_UNROLLED for (int i = 0; i < kPanel; i += kWidth) {
        const Vec<float> rectified = max(Vec<float>{}, load(value + i));
        active |= nonzero_bits(rectified) << i;
        store(value + i, rectified);
      }
      *mask++ = active;
    }
  }
}

// The derivative of an activation that is not sparse, where its value is y.
[[gnu::always_inline]] inline Vec<float> derivative(Activation activation, Vec<float> y) {
  if (activation == Activation::kLeakyRelu) return y > 0 ? splat(1.f) : splat(kLeak);
  if (activation == Activation::kElu) return min(Vec<float>{}, y) + 1;
  return mul_add(-y, y, splat(1.f));  // Either tanh.
}

// Multiplies d by the activation's derivative, which follows from its values y.
inline void chain_rule(Activation activation, Panels y, Panels d, Part part) {
  const float* values = y.row(part.panel, part.begin);
  float* slopes = d.row(part.panel, part.begin);
  const int64_t rows = part.end - part.begin;
  if (activation != Activation::kRelu) {
    for (int64_t i = 0; i < rows * kPanel; i += kWidth) {
      store(slopes + i, load(slopes + i) * derivative(activation, load(values + i)));
    }
  } else {
    for (int64_t r = 0; r < rows; ++r, values += kPanel, slopes += kPanel) {
      uint64_t active = 0;
      FASTRL_UNROLLED for (int i = 0; i < kPanel; i += kWidth) {
        const Vec<float> slope = load(values + i) != 0 ? load(slopes + i) : Vec<float>{};
        active |= nonzero_bits(slope) << i;
        store(slopes + i, slope);
      }
      *d.mask(part.panel, part.begin + r) = active;
    }
  }
}

// The mean of row r of a, times b entry by entry if there is one.
inline float row_mean(const Panels& a, const Panels* b, int64_t r) {
  Vec<float> sums[2] = {};
  for (int64_t panel = 0; panel < a.panels(); ++panel) {
    FASTRL_UNROLLED for (int i = 0; i < kParts; ++i) {
      const Vec<float> factor = b ? load(b->row(panel, r) + i * kWidth) : splat(1.f);
      sums[i % 2] = mul_add(load(a.row(panel, r) + i * kWidth), factor, sums[i % 2]);
    }
  }
  return fold<Fold::kSum>(sums[0] + sums[1]) / a.columns;
}

inline void normalise_and_activate(Activation activation, Panels y, Normalised& kept, int64_t begin,
                                   int64_t end) {
  constexpr float kEpsilon = 1e-5f;  // As in PyTorch.
  for (int64_t r = begin; r < end; ++r) {
    const float mean = row_mean(y, nullptr, r);
    for (int64_t panel = 0; panel < y.panels(); ++panel) {
      float* row = y.row(panel, r);
      for (int i = 0, width = y.width(panel); i < width; ++i) row[i] -= mean;
    }
    const float scale = kept.scales[r] = 1 / std::sqrt(row_mean(y, &y, r) + kEpsilon);
    for (int64_t panel = 0; panel < y.panels(); ++panel) {
      float *row = y.row(panel, r), *copy = kept.values.row(panel, r);
      for (int i = 0; i < kPanel; ++i) copy[i] = row[i] *= scale;
      activate(activation, y, {panel, r, r + 1});
    }
  }
}

// A shift or a stretch of a row would be undone, so those parts of its slopes drop out.
inline void chain_rule_of_norm(const Normalised& kept, Panels d, int64_t begin, int64_t end) {
  for (int64_t r = begin; r < end; ++r) {
    const float shift = row_mean(d, nullptr, r), stretch = row_mean(d, &kept.values, r);
    const float scale = kept.scales[r];
    for (int64_t panel = 0; panel < d.panels(); ++panel) {
      const int width = d.width(panel);
      float *row = d.row(panel, r), *values = kept.values.row(panel, r);
      for (int i = 0; i < width; ++i) row[i] = scale * (row[i] - shift - stretch * values[i]);
      if (d.nonzero && (shift || stretch)) *d.mask(panel, r) = ~uint64_t{0} >> (kPanel - width);
    }
  }
}

// `size` is a multiple of kPanel.
inline double dot(const float* a, const float* b, int64_t size) {
  constexpr int64_t kRun = 64 * kPanel;  // Longer sums are kept in double precision.
  double total = 0;
  for (int64_t first = 0; first < size; first += kRun) {
    Vec<float> sums[kParts] = {};
    for (int64_t j = first; j < std::min(size, first + kRun); j += kPanel) {
      FASTRL_UNROLLED for (int i = 0; i < kParts; ++i) {
        sums[i] = mul_add(load(a + j + i * kWidth), load(b + j + i * kWidth), sums[i]);
      }
    }
    FASTRL_UNROLLED for (int i = 1; i < kParts; ++i) sums[0] += sums[i];
    total += fold<Fold::kSum>(sums[0]);
  }
  return total;
}

inline void mix(float own_factor, float* own, float factor, const float* other, int64_t size) {
  int64_t i = 0;
  for (; i + kWidth <= size; i += kWidth) {
    store(own + i, mul_add(splat(factor), load(other + i), own_factor * load(own + i)));
  }
  for (; i < size; ++i) own[i] = mul_add(factor, other[i], own_factor * own[i]);
}

#undef FASTRL_UNROLLED
