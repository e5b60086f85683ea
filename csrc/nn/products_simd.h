// The products of a perceptron, on the layout of panels.h. Each call fills rows of one panel. Terms
// are added in a fixed order, and those that are skipped are exact zeros.
//
// x and dx are (batch, inputs), and y and dy are (batch, outputs). w is (inputs, outputs), except
// in the last layer, which stores its transpose. `begin` and `end` are rows of the batch.

using deep::kPanel;
using deep::Panels;

#define FASTRL_EACH_PART(i) _Pragma("GCC unroll 16") for (int i = 0; i < Row::kParts; ++i)

// One row of a panel, in registers.
struct Row {
  static constexpr int kWidth = kLanes<float>, kParts = kPanel / kWidth;

  Vec<float> parts[kParts];
};

[[gnu::always_inline]] inline Row load_row(const float* from) {
  Row row;
  FASTRL_EACH_PART(i) row.parts[i] = load(from + i * Row::kWidth);
  return row;
}

[[gnu::always_inline]] inline void store_row(float* to, const Row& row) {
  FASTRL_EACH_PART(i) store(to + i * Row::kWidth, row.parts[i]);
}

alignas(kCacheLine) inline constexpr float kZeroRow[kPanel] = {};

// sums += factors[k * Stride] * (row k of block), for each bit k of `terms`.
template <int Stride>
[[gnu::always_inline]] inline void accumulate(Row& sums, uint64_t terms, const float* factors,
                                              const float* block) {
  for (; terms; terms &= terms - 1) {
    const uint64_t k = __builtin_ctzll(terms);
    const Vec<float> factor = splat(factors[k * Stride]);
    const float* row = block + k * kPanel;
    FASTRL_EACH_PART(i) sums.parts[i] = mul_add(factor, load(row + i * Row::kWidth), sums.parts[i]);
  }
}

// A bit for each lane that is not zero. A NaN counts, so that it reaches the loss.
[[gnu::always_inline]] inline uint64_t nonzero_bits(Vec<float> v) {
#if FASTRL_VECTOR_BYTES == 64
  return _mm512_cmpneq_ps_mask(v, Vec<float>{});
#elif FASTRL_VECTOR_BYTES == 32
  return _mm256_movemask_ps(__m256(v != 0));
#elif defined(__x86_64__)
  return _mm_movemask_ps(__m128(v != 0));
#else
  return fold<Fold::kOr>((v != 0) & Vec<int32_t>{1, 2, 4, 8});
#endif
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
  return __builtin_shufflevector(
      a, b, Index / 4 * 4 + First + Index % 4 / 2 + Index % 2 * Row::kWidth...);
#else
  return __builtin_shuffle(
      a, b, Vec<int32_t>{Index / 4 * 4 + First + Index % 4 / 2 + Index % 2 * Row::kWidth...});
#endif
}

// Transposes kPanel x kPanel floats, in tiles of 4 x 4.
inline void transpose_block(const float* from, float* to) {
  constexpr std::make_index_sequence<Row::kWidth> kIndices;
  for (int j = 0; j < kPanel; j += Row::kWidth) {
    for (int i = 0; i < kPanel; i += 4) {
      const float* tile = from + i * kPanel + j;
      const Vec<float> a = load(tile), b = load(tile + kPanel);
      const Vec<float> c = load(tile + 2 * kPanel), d = load(tile + 3 * kPanel);
      const Vec<float> ac_low = zip<0>(a, c, kIndices), ac_high = zip<2>(a, c, kIndices);
      const Vec<float> bd_low = zip<0>(b, d, kIndices), bd_high = zip<2>(b, d, kIndices);
      const Vec<float> columns[] = {
          zip<0>(ac_low, bd_low, kIndices), zip<2>(ac_low, bd_low, kIndices),
          zip<0>(ac_high, bd_high, kIndices), zip<2>(ac_high, bd_high, kIndices)};
      _Pragma("GCC unroll 16") for (int column = 0; column < Row::kWidth; ++column) {
        const Vec<float> v = columns[column % 4];
        const int lane = column / 4 * 4;
        store(to + (j + column) * kPanel + i,
              Vec<float, 4>{v[lane], v[lane + 1], v[lane + 2], v[lane + 3]});
      }
    }
  }
}

// y = relu(x w + bias)
inline void forward_hidden(Panels x, Panels w, const float* bias, Panels y, int64_t panel,
                           int64_t begin, int64_t end) {
  for (int64_t inner = 0; inner < x.panels; ++inner) {
    const float* block = w.row(panel, inner * kPanel);
    for (int64_t r = begin; r < end; ++r) {
      Row sums = load_row(inner ? y.row(panel, r) : bias + panel * kPanel);
      accumulate<1>(sums, x.mask(inner, r), x.row(inner, r), block);
      if (inner == x.panels - 1) {
        uint64_t active = 0;
        FASTRL_EACH_PART(i) {
          sums.parts[i] = max(Vec<float>{}, sums.parts[i]);
          active |= nonzero_bits(sums.parts[i]) << i * Row::kWidth;
        }
        y.mask(panel, r) = active;
      }
      store_row(y.row(panel, r), sums);
    }
  }
}

// y = x w' + bias. Outputs are few, so each is a dot product and w has a row for each.
inline void forward_output(Panels x, Panels w, const float* bias, Panels y, int64_t panel,
                           int64_t begin, int64_t end) {
  const int64_t last = std::min(w.rows, (panel + 1) * kPanel);
  for (int64_t r = begin; r < end; ++r) {
    for (int64_t output = panel * kPanel; output < last; ++output) {
      Vec<float> sums[2] = {};
      for (int64_t inner = 0; inner < x.panels; ++inner) {
        const float *a = x.row(inner, r), *b = w.row(inner, output);
        FASTRL_EACH_PART(i) {
          sums[i % 2] = mul_add(load(a + i * Row::kWidth), load(b + i * Row::kWidth), sums[i % 2]);
        }
      }
      y.row(panel, r)[output % kPanel] = fold<Fold::kSum>(sums[0] + sums[1]) + bias[output];
    }
  }
}

// dx = dy w, or dy w' if `transpose`, where the ReLU's output x is not zero.
inline void backward_input(Panels dy, Panels w, bool transpose, Panels x, Panels dx, int64_t panel,
                           int64_t begin, int64_t end) {
  alignas(kCacheLine) float transposed[kPanel * kPanel];
  for (int64_t inner = 0; inner < dy.panels; ++inner) {
    if (transpose) transpose_block(w.row(inner, panel * kPanel), transposed);
    const float* block = transpose ? transposed : w.row(panel, inner * kPanel);
    for (int64_t r = begin; r < end; ++r) {
      Row sums = load_row(inner ? dx.row(panel, r) : kZeroRow);
      accumulate<1>(sums, dy.mask(inner, r), dy.row(inner, r), block);
      if (inner == dy.panels - 1) {
        const float* output = x.row(panel, r);
        FASTRL_EACH_PART(i) {
          sums.parts[i] = load(output + i * Row::kWidth) != 0 ? sums.parts[i] : Vec<float>{};
        }
        dx.mask(panel, r) = x.mask(panel, r);
      }
      store_row(dx.row(panel, r), sums);
    }
  }
}

[[gnu::always_inline]] inline Vec<float> squares(const Row& row) {
  Vec<float> sum{};
  FASTRL_EACH_PART(i) sum = mul_add(row.parts[i], row.parts[i], sum);
  return sum;
}

// dw = a' b, in the rows that belong to panel `block` of a. Returns their sum of squares.
inline float backward_weights(Panels a, Panels b, Panels dw, int64_t panel, int64_t block) {
  const int64_t rows = std::min<int64_t>(kPanel, dw.rows - block * kPanel);
  Vec<float> total{};
  for (int64_t first = 0; first < a.rows; first += kPanel) {
    uint64_t terms[kPanel] = {};
    std::copy_n(&a.mask(block, first), std::min<int64_t>(kPanel, a.rows - first), terms);
    transpose_bits(terms);
    for (int64_t k = 0; k < rows; ++k) {
      float* result = dw.row(panel, block * kPanel + k);
      Row sums = load_row(first ? result : kZeroRow);
      accumulate<kPanel>(sums, terms[k], a.row(block, first) + k, b.row(panel, first));
      if (first + kPanel >= a.rows) total += squares(sums);
      store_row(result, sums);
    }
  }
  return fold<Fold::kSum>(total);
}

// The column sums of dy. Returns their sum of squares.
inline float backward_bias(Panels dy, float* bias, int64_t panel) {
  Row sums = load_row(kZeroRow);
  for (int64_t r = 0; r < dy.rows; ++r) {
    FASTRL_EACH_PART(i) sums.parts[i] += load(dy.row(panel, r) + i * Row::kWidth);
  }
  store_row(bias + panel * kPanel, sums);
  return fold<Fold::kSum>(squares(sums));
}

#undef FASTRL_EACH_PART
