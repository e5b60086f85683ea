// The product of two blocks of up to kPanel terms, in registers. Terms are added in order, and
// those that are skipped are exact zeros, so neither the shape of a tile nor sparsity changes a
// result.

using nn::kPanel;

inline constexpr int kWidth = kLanes<float>;
inline constexpr int kParts = kPanel / kWidth;  // The vectors in a row of a panel.

#define FASTRL_UNROLLED _Pragma("GCC unroll 16")

// The left factor: entry (r, k) is values[r * row_stride + k * term_stride].
struct Factors {
  const float* values;
  int64_t row_stride, term_stride;
  int terms;
  const uint64_t* nonzero;  // A bit for each term of each row, or null if all count.
};

// The result, (rows, kPanel). Row r starts from the kPanel values at start + r * start_stride.
// Columns from `width` on are padding, which may be left as it is.
struct Sums {
  float* values;
  int64_t rows;
  int width;
  const float* start;
  int64_t start_stride;
};

alignas(kCacheLine) inline constexpr float kZeroRow[kPanel] = {};

// Sums that start from `row` if this is their `first` block of terms, and else go on as they are.
inline Sums sums_from(bool first, const float* row, float* values, int64_t rows, int width) {
  return {values, rows, width, first ? row : values, first ? 0 : kPanel};
}

// The sums of `Rows` rows from `first` on, `Parts` vectors wide from `column` on.
template <int Rows, int Parts>
struct Tile {
  [[gnu::always_inline]] Tile(const Sums& sums, int64_t first, int column) {
    FASTRL_UNROLLED for (int r = 0; r < Rows; ++r) {
      const float* start = sums.start + (first + r) * sums.start_stride + column;
      FASTRL_UNROLLED for (int i = 0; i < Parts; ++i) parts[r][i] = load(start + i * kWidth);
    }
  }

  // Adds one term: each row's factor times a `row` of the right factor.
  [[gnu::always_inline]] void add(const float* factors, int64_t row_stride, const float* row) {
    Vec<float> terms[Parts];
    FASTRL_UNROLLED for (int i = 0; i < Parts; ++i) terms[i] = load(row + i * kWidth);
    FASTRL_UNROLLED for (int r = 0; r < Rows; ++r) {
      const Vec<float> factor = splat(factors[r * row_stride]);
      FASTRL_UNROLLED for (int i = 0; i < Parts; ++i) {
        parts[r][i] = mul_add(factor, terms[i], parts[r][i]);
      }
    }
  }

  [[gnu::always_inline]] void write(const Sums& sums, int64_t first, int column) const {
    FASTRL_UNROLLED for (int r = 0; r < Rows; ++r) {
      float* result = sums.values + (first + r) * kPanel + column;
      FASTRL_UNROLLED for (int i = 0; i < Parts; ++i) store(result + i * kWidth, parts[r][i]);
    }
  }

  Vec<float> parts[Rows][Parts];
};

template <int Rows, int Parts>
[[gnu::always_inline]] inline void dense_rows(const Factors& a, const float* b, const Sums& sums,
                                              int64_t first) {
  if (a.terms < 1) __builtin_unreachable();  // Or GCC would keep a copy of each tile in memory.
  for (int column = 0; column < sums.width; column += Parts * kWidth) {
    Tile<Rows, Parts> tile(sums, first, column);
    const float *factors = a.values + first * a.row_stride, *row = b + column;
    for (int k = 0; k < a.terms; ++k, factors += a.term_stride, row += kPanel) {
      tile.add(factors, a.row_stride, row);
    }
    tile.write(sums, first, column);
  }
}

// Each tile has at least eight sums where it can, which hides the latency of a multiply-add.
template <int Parts>
[[gnu::noinline]] inline void dense_product(const Factors a, const float* b, const Sums sums) {
  int64_t r = 0;
  for (; r + 6 <= sums.rows && r + 8 != sums.rows; r += 6) dense_rows<6, Parts>(a, b, sums, r);
  for (; r + 4 <= sums.rows; r += 4) dense_rows<4, Parts>(a, b, sums, r);
  for (; r < sums.rows; ++r) dense_rows<1, std::min(kParts, 8)>(a, b, sums, r);
}

// The terms that any of `Rows` rows has. Either they or the rows are next to each other in memory.
template <int Rows, int Parts, int TermStride>
[[gnu::always_inline]] inline void sparse_rows(const Factors& a, const float* b, const Sums& sums,
                                               int64_t first) {
  constexpr int kRowStride = kPanel / TermStride;
  const float* factors = a.values + first * kRowStride;
  uint64_t any = 0;
  FASTRL_UNROLLED for (int r = 0; r < Rows; ++r) any |= a.nonzero[first + r];
  for (int column = 0; column < (Parts == kParts ? 1 : sums.width); column += Parts * kWidth) {
    Tile<Rows, Parts> tile(sums, first, column);
    for (uint64_t terms = any; terms; terms &= terms - 1) {
      const uint64_t k = __builtin_ctzll(terms);
      tile.add(factors + k * TermStride, kRowStride, b + k * kPanel + column);
    }
    tile.write(sums, first, column);
  }
}

template <int Rows, int Parts, int TermStride>
[[gnu::noinline]] inline void sparse_product(const Factors a, const float* b, const Sums sums) {
  int64_t r = 0;
  for (; r + Rows <= sums.rows; r += Rows) sparse_rows<Rows, Parts, TermStride>(a, b, sums, r);
  if constexpr (Rows > 1) {
    for (; r < sums.rows; ++r) sparse_rows<1, kParts, TermStride>(a, b, sums, r);
  }
}

template <int DenseParts, int SparseRows, int SparseParts>
inline void tiled_product(const Factors& a, const float* b, const Sums& sums) {
  if (!a.nonzero) return dense_product<DenseParts>(a, b, sums);
  a.term_stride == 1 ? sparse_product<SparseRows, SparseParts, 1>(a, b, sums)
                     : sparse_product<SparseRows, SparseParts, kPanel>(a, b, sums);
}

// sums += a b, where b is (terms, kPanel). A sparse `a` is a panel, or the transpose of one. Rows
// share a sparse tile only where one of them has too few sums to keep up with its loads.
inline void product(const Factors& a, const float* b, const Sums& sums) {
  if constexpr (kWidth == 16) {
    sums.width <= 32 ? tiled_product<1, 8, 1>(a, b, sums) : tiled_product<4, 4, 4>(a, b, sums);
  } else {
    sums.width <= 16 ? tiled_product<2, 4, 2>(a, b, sums) : tiled_product<2, 1, kParts>(a, b, sums);
  }
}

inline void transpose_bits(uint64_t (&words)[kPanel]) {
  uint64_t low_halves = 0xffffffff;
  _Pragma("GCC unroll 6") for (int half = kPanel / 2; half; half /= 2) {
    for (int start = 0; start < kPanel; start += 2 * half) {
      for (int i = start; i < start + half; ++i) {
        const uint64_t swapped = (words[i] >> half ^ words[i + half]) & low_halves;
        words[i] ^= swapped << half;
        words[i + half] ^= swapped;
      }
    }
    low_halves ^= low_halves << half / 2;
  }
}

// Zips the four lanes from `First` of a with those of b, within each 16 bytes.
template <int First, size_t... Index>
[[gnu::always_inline]] inline Vec<float> zip(Vec<float> a, Vec<float> b,
                                             std::index_sequence<Index...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b,
                                 Index / 4 * 4 + First + Index % 4 / 2 + Index % 2 * kWidth...);
#else
  return __builtin_shuffle(
      a, b, Vec<int32_t>{Index / 4 * 4 + First + Index % 4 / 2 + Index % 2 * kWidth...});
#endif
}

// Four columns of every fourth row, as far as a vector holds them.
[[gnu::always_inline]] inline Vec<float> load_quarters(const float* from,
                                                       [[maybe_unused]] int64_t stride) {
#if FASTRL_VECTOR_BYTES == 64
  const __m256 low = _mm256_loadu2_m128(from + 4 * stride, from);
  const __m256 high = _mm256_loadu2_m128(from + 12 * stride, from + 8 * stride);
  return _mm512_insertf32x8(_mm512_castps256_ps512(low), high, 1);
#elif FASTRL_VECTOR_BYTES == 32
  return _mm256_loadu2_m128(from + 4 * stride, from);
#else
  return load(from);
#endif
}

// `from` is (rows, columns), and `to` is (columns, rows). Each 16 bytes of four vectors hold a tile
// of 4 x 4.
inline void transpose(const float* from, int64_t from_stride, float* to, int64_t to_stride,
                      int rows, int columns) {
  constexpr std::make_index_sequence<kWidth> kIndices;
  const int tiled_rows = rows / kWidth * kWidth, tiled_columns = columns / 4 * 4;
  for (int j = 0; j < tiled_columns; j += 4) {
    for (int i = 0; i < tiled_rows; i += kWidth) {
      Vec<float> v[4];
      FASTRL_UNROLLED for (int k = 0; k < 4; ++k) {
        v[k] = load_quarters(from + (i + k) * from_stride + j, from_stride);
      }
      const Vec<float> ac_low = zip<0>(v[0], v[2], kIndices),
                       ac_high = zip<2>(v[0], v[2], kIndices);
      const Vec<float> bd_low = zip<0>(v[1], v[3], kIndices),
                       bd_high = zip<2>(v[1], v[3], kIndices);
      float* tiles = to + j * to_stride + i;
      store(tiles, zip<0>(ac_low, bd_low, kIndices));
      store(tiles + to_stride, zip<2>(ac_low, bd_low, kIndices));
      store(tiles + 2 * to_stride, zip<0>(ac_high, bd_high, kIndices));
      store(tiles + 3 * to_stride, zip<2>(ac_high, bd_high, kIndices));
    }
  }
  for (int j = 0; j < columns; ++j) {
    for (int i = j < tiled_columns ? tiled_rows : 0; i < rows; ++i) {
      to[j * to_stride + i] = from[i * from_stride + j];
    }
  }
}
