// A convolution's passes, as products of a matrix of patches. That matrix is never whole: a block
// of it at a time is copied to the first-level cache, and goes through the dense layers' product.
//
// x and dx are the patches of the layer's input, and y and dy the pixels of its output, in
// `images`.

#include "nn/activations_simd.h"
#include "nn/products_simd.h"

using nn::count_panels;
using nn::Panels;
using nn::Patches;

// Where up to kPanel consecutive rows of some patches start.
struct Rows {
  Rows(const Patches& patches, int64_t first, int64_t images) {
    const int64_t positions = patches.height * patches.width;
    count = std::min<int64_t>(kPanel, images * positions - first);
    float* image = patches.first + first / positions * patches.image_stride;
    int64_t y = first % positions / patches.width, x = first % patches.width;
    for (int r = 0; r < count; ++r) {
      starts[r] = image + y * patches.y_stride + x * patches.x_stride;
      if (++x < patches.width) continue;
      x = 0;
      if (++y == patches.height) y = 0, image += patches.image_stride;
    }
  }

  float* starts[kPanel];
  int count;
};

// One panel of the patches' columns, cut into pieces that are adjacent in memory and fit a vector.
struct Columns {
  struct Piece {
    int64_t offset;  // From a row's start.
    int column, length;
  };

  Columns(const Patches& patches, int64_t panel)
      : width(std::min<int64_t>(kPanel, patches.columns - panel * kPanel)) {
    int64_t run = panel * kPanel / patches.run, within = panel * kPanel % patches.run;
    for (int column = 0; column < width;) {
      const int length = std::min<int64_t>({kWidth, patches.run - within, width - column});
      pieces[count++] = {run * patches.run_stride + within, column, length};
      column += length, within += length;
      if (within == patches.run) ++run, within = 0;
    }
  }

  const Piece* begin() const { return pieces; }
  const Piece* end() const { return pieces + count; }

  const int width;
  Piece pieces[kPanel];
  int count = 0;
};

// A copy of some rows and columns of the patches, or sums that will go to them.
struct Block {
  void clear() { std::fill(std::begin(values), std::end(values), 0.f); }

  void gather(const Rows& rows, const Columns& columns) {
    if (columns.width == kPanel && columns.count == kParts) return gather<true>(rows, columns);
    gather<false>(rows, columns);
  }

  // A short piece writes zeros after itself, which the next piece or row overwrites.
  template <bool kWholeVectors>
  [[gnu::always_inline]] void gather(const Rows& rows, const Columns& columns) {
    const int pieces = kWholeVectors ? kParts : columns.count, count = rows.count;
    int sum = 0;
    for (int r = 0; r < count; ++r) {
      const float* start = rows.starts[r];
      uint64_t bits = 0;
      for (int i = 0; i < pieces; ++i) {
        const auto [offset, first, length] = columns.pieces[i];
        const int column = kWholeVectors ? i * kWidth : first;
        const Vec<float> piece = kWholeVectors || length == kWidth
                                     ? load(start + offset)
                                     : load_first(start + offset, length, 0.f);
        store(row(r) + column, piece);
        bits |= nonzero_bits(piece) << column;
      }
      sum += __builtin_popcountll(nonzero[r] = bits);
    }
    density = float(sum) / (count * columns.width);
  }

  // Replaces each entry of the patches by combine(entry, ours).
  template <class Combine>
  [[gnu::always_inline]] void scatter(const Rows& rows, const Columns& columns, Combine combine) {
    for (int r = 0; r < rows.count; ++r) {
      for (const auto [offset, column, length] : columns) {
        float *to = rows.starts[r] + offset, *from = row(r) + column;
        if (length == kWidth) {
          store(to, combine(load(to), load(from)));
        } else {
          for (int i = 0; i < length; ++i) to[i] = combine(to[i], from[i]);
        }
      }
    }
  }

  // Whether it pays to skip the zeros, in a product that is `width` wide. A term of a sparse one
  // takes as long as one and a half panels of a dense one.
  bool is_sparse_for(int width) const { return density * 1.5f * kPanel < width; }

  Factors factors(int terms, int width) const {
    return {values, kPanel, 1, terms, is_sparse_for(width) ? nonzero : nullptr};
  }

  float* row(int r) { return values + r * kPanel; }

  alignas(kCacheLine) float values[kPanel * kPanel + kWidth];
  uint64_t nonzero[kPanel];  // For each row that was gathered, as in Panels.
  float density;
};

struct Rectify {
  template <class V>
  V operator()(V, V sum) const {
    return max(V{}, sum);
  }
};

struct Accumulate {
  template <class V>
  V operator()(V total, V more) const {
    return total + more;
  }
};

// y = max(0, x w + bias)
inline void convolve(const Patches& x, Panels w, const float* bias, const Patches& y,
                     int64_t images) {
  Block patches, sums;
  sums.clear();
  for (int64_t panel = 0; panel < w.panels(); ++panel) {
    const Columns filters(y, panel);
    for (int64_t first = 0; first < images * y.height * y.width; first += kPanel) {
      const Rows rows(x, first, images);
      for (int64_t inner = 0; inner < count_panels(x.columns); ++inner) {
        const Columns terms(x, inner);
        patches.gather(rows, terms);
        product(patches.factors(terms.width, filters.width), w.row(panel, inner * kPanel),
                sums_from(!inner, bias + panel * kPanel, sums.values, rows.count, filters.width));
      }
      sums.scatter(Rows(y, first, images), filters, Rectify{});
    }
  }
}

// dx += dy w'. Patches overlap, and the order in which a pixel gets their parts is the same in any
// image, wherever the blocks begin.
inline void convolve_transposed(const Patches& dy, Panels w, const Patches& dx, int64_t images) {
  Block transposed, slopes, sums;
  transposed.clear();
  for (int64_t panel = 0; panel < count_panels(dx.columns); ++panel) {
    const Columns terms(dx, panel);
    for (int64_t inner = 0; inner < w.panels(); ++inner) {
      const Columns filters(dy, inner);
      transpose(w.row(inner, panel * kPanel), kPanel, transposed.values, kPanel, terms.width,
                filters.width);
      for (int64_t first = 0; first < images * dy.height * dy.width; first += kPanel) {
        const Rows rows(dy, first, images);
        slopes.gather(rows, filters);
        product(slopes.factors(filters.width, terms.width), transposed.values,
                sums_from(true, kZeroRow, sums.values, rows.count, terms.width));
        sums.scatter(Rows(dx, first, images), terms, Accumulate{});
      }
    }
  }
}

// One block of dw = x' dy. The first block of each panel of filters also sums dy for their biases.
inline void correlate(const Patches& x, const Patches& dy, int64_t images, int64_t term_panel,
                      int64_t filter_panel, Panels dw, float* bias) {
  const Columns terms(x, term_panel), filters(dy, filter_panel);
  Block patches, slopes;
  slopes.clear();  // So that the padding of dw stays zero.
  Vec<float> totals[kParts] = {};
  for (int64_t first = 0; first < images * dy.height * dy.width; first += kPanel) {
    const Rows rows(x, first, images);
    patches.gather(rows, terms);
    slopes.gather(Rows(dy, first, images), filters);
    const bool sparse = patches.is_sparse_for(filters.width);
    if (sparse) {
      std::fill(patches.nonzero + rows.count, patches.nonzero + kPanel, 0);
      transpose_bits(patches.nonzero);
    }
    product({patches.values, 1, kPanel, rows.count, sparse ? patches.nonzero : nullptr},
            slopes.values,
            sums_from(!first, kZeroRow, dw.row(filter_panel, term_panel * kPanel), terms.width,
                      filters.width));
    for (int r = 0; r < rows.count && !term_panel; ++r) {
      FASTRL_UNROLLED for (int i = 0; i < kParts; ++i) totals[i] +=
          load(slopes.row(r) + i * kWidth);
    }
  }
  if (!term_panel) std::memcpy(bias + filter_panel * kPanel, totals, sizeof totals);
}

// Copies an image with no border to one row of a sparse matrix.
inline void flatten(const float* image, Panels flat, int64_t r) {
  for (int64_t panel = 0; panel < flat.panels(); ++panel, image += kPanel) {
    const int width = flat.width(panel);
    uint64_t bits = 0;
    FASTRL_UNROLLED for (int i = 0; i < kPanel; i += kWidth) {
      if (i >= width) break;
      const Vec<float> values =
          i + kWidth <= width ? load(image + i) : load_first(image + i, width - i, 0.f);
      store(flat.row(panel, r) + i, values);
      bits |= nonzero_bits(values) << i;
    }
    *flat.mask(panel, r) = bits;
  }
}

inline void unflatten(Panels flat, int64_t r, float* image) {
  for (int64_t panel = 0; panel < flat.panels(); ++panel) {
    std::copy_n(flat.row(panel, r), flat.width(panel), image + panel * kPanel);
  }
}

// The chain rule through ReLU. It also clears the border, whose values are zeros.
inline void zero_inactive(const float* __restrict values, int64_t size, float* __restrict slopes) {
  for (int64_t i = 0; i < size; ++i) slopes[i] = values[i] != 0 ? slopes[i] : 0;
}

#undef FASTRL_UNROLLED
