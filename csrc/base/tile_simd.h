// N x N matrices of a small fixed size, with Matrix's operations (see matrix.h). Each of the
// two types keeps a row in kParts vectors. Nothing here branches on the data, so inverse() does not
// pivot: check what comes of it.

#define FASTRL_UNROLL _Pragma("GCC unroll 12")
#define FASTRL_EACH_PART(M, i, p) \
  FASTRL_UNROLL for (int i = 0; i < M::kSize; ++i) FASTRL_UNROLL for (int p = 0; p < M::kParts; ++p)

// One matrix, with vectors along its rows.
template <int N>
struct Tile {
  static constexpr int kSize = N;
  static constexpr int kWidth = N < kLanes<double> ? N : kLanes<double>;
  static constexpr int kParts = (N + kWidth - 1) / kWidth;  // Lanes past the row's end hold zeros.
  using Part = Vec<double, kWidth>;

  // A rows x cols matrix (zeros if null), with `padding` on the rest of the diagonal.
  [[gnu::noinline]] static Tile from(const double* dense, int rows, int cols, double padding = 0) {
    Tile a;
    FASTRL_EACH_PART(Tile, i, p) {
      a.parts[i][p] = i < rows ? Part{} : unit(i, p) * padding;
      if (!dense || i >= rows || p * kWidth >= cols) continue;
      const int count = std::min(kWidth, cols - p * kWidth);
      const Vec<double> row = load_first(dense + i * cols + p * kWidth, count, 0.0);
      std::memcpy(&a.parts[i][p], &row, sizeof(Part));
    }
    return a;
  }

  void copy_to(double* dense, int rows, int cols) const {
    for (int i = 0; i < rows; ++i) {
      for (int j = 0; j < cols; ++j) dense[i * cols + j] = at(i, j);
    }
  }

  // Part p of row i of the identity.
  static Part unit(int i, int p) {
    Part part{};
    if (i / kWidth == p) part[i % kWidth] = 1;
    return part;
  }

  static double sum(Part part) { return fold<Fold::kSum>(part); }
  static double largest(Part part) { return fold<Fold::kMax>(part); }
  double at(int i, int j) const { return parts[i][j / kWidth][j % kWidth]; }
  Part spread(int i, int j) const { return splat<double, kWidth>(at(i, j)); }

  Part transposed_part(int i, int p) const {
    Part part{};
    FASTRL_UNROLL for (int lane = 0; lane < kWidth; ++lane) {
      if (p * kWidth + lane < N) part[lane] = at(p * kWidth + lane, i);
    }
    return part;
  }

  Part parts[N][kParts];
};

// Matrices side by side, one to each vector lane. A part is one entry of them all.
template <int N>
struct Lanes {
  static constexpr int kSize = N, kParts = N;
  using Part = Vec<double>;

  // From `count` <= kLanes matrices of rows x cols, `stride` apart (zeros if null), with `padding`
  // on the rest of the diagonal. Spare lanes repeat the last matrix.
  [[gnu::noinline]] static Lanes from(const double* dense, int64_t stride, int count, int rows,
                                      int cols, double padding = 0) {
    Lanes a;
    FASTRL_EACH_PART(Lanes, i, j) {
      Vec<double> entry = splat(i == j && i >= rows ? padding : 0.0);
      if (dense && i < rows && j < cols) {
        const double* first = dense + i * cols + j;
        for (int lane = 0; lane < kLanes<double>; ++lane) {
          entry[lane] = first[std::min(lane, count - 1) * stride];
        }
      }
      a.parts[i][j] = entry;
    }
    return a;
  }

  void copy_to(double* dense, int count, int rows, int cols) const {
    for (int i = 0; i < rows; ++i) {
      for (int j = 0; j < cols; ++j, ++dense) {
        for (int lane = 0; lane < count; ++lane) dense[lane * rows * cols] = parts[i][j][lane];
      }
    }
  }

  static Part unit(int i, int j) { return splat(double(i == j)); }
  static Part sum(Part part) { return part; }
  static Part largest(Part part) { return part; }
  Part at(int i, int j) const { return parts[i][j]; }
  Part spread(int i, int j) const { return parts[i][j]; }
  Part transposed_part(int i, int j) const { return parts[j][i]; }

  Part parts[N][N];
};

// An M with parts is a Tile or Lanes. What is a number for a Tile is a vector of them for Lanes.

// A matrix that overflows the registers gains nothing from inlining, and takes long to compile.
template <class M>
inline constexpr bool kInRegisters = M::kSize * M::kParts <= 8;

// The matrix whose part p of row i is part(i, p).
template <class M, class MakePart, std::enable_if_t<kInRegisters<M>, int> = 0>
inline M from_parts(MakePart part) {
  M c;
  FASTRL_EACH_PART(M, i, p) c.parts[i][p] = part(i, p);
  return c;
}

template <class M, class MakePart, std::enable_if_t<!kInRegisters<M>, int> = 0>
[[gnu::noinline]] M from_parts(MakePart part) {
  M c;
  FASTRL_EACH_PART(M, i, p) c.parts[i][p] = part(i, p);
  return c;
}

template <class M, class = typename M::Part>
inline M operator+(const M& a, const M& b) {
  return from_parts<M>([&](int i, int p) { return a.parts[i][p] + b.parts[i][p]; });
}

template <class M, class = typename M::Part>
inline M operator-(const M& a, const M& b) {
  return from_parts<M>([&](int i, int p) { return a.parts[i][p] - b.parts[i][p]; });
}

template <class Number, class M, class = typename M::Part,
          class = std::enable_if_t<!std::is_class_v<Number>>>
inline M operator*(Number factor, const M& a) {
  return from_parts<M>([&](int i, int p) { return factor * a.parts[i][p]; });
}

// So many rows of c = ab, or of a'b, from row `first` on.
template <bool Transposed, int Rows, class M>
inline void multiply_rows(const M& a, const M& b, int first, M& c) {
  typename M::Part sums[Rows][M::kParts];
  FASTRL_UNROLL for (int k = 0; k < M::kSize; ++k) {
    FASTRL_UNROLL for (int i = 0; i < Rows; ++i) {
      const auto factor = Transposed ? a.spread(k, first + i) : a.spread(first + i, k);
      FASTRL_UNROLL for (int p = 0; p < M::kParts; ++p) {
        sums[i][p] = k == 0 ? factor * b.parts[k][p] : mul_add(factor, b.parts[k][p], sums[i][p]);
      }
    }
  }
  FASTRL_UNROLL for (int i = 0; i < Rows; ++i) {
    FASTRL_UNROLL for (int p = 0; p < M::kParts; ++p) c.parts[first + i][p] = sums[i][p];
  }
}

// Rows that are summed together share their loads of b, for as many sums as the registers hold.
template <bool Transposed, class M>
[[gnu::noinline]] M multiply_in_memory(const M& a, const M& b) {
  constexpr int kRows = M::kParts <= 3 && M::kSize % 4 == 0 ? 4 : 1;
  M c;
#pragma GCC unroll 1
  for (int i = 0; i < M::kSize; i += kRows) multiply_rows<Transposed, kRows>(a, b, i, c);
  return c;
}

template <bool Transposed, class M>
inline M multiply(const M& a, const M& b) {
  if constexpr (kInRegisters<M>) {
    M c;
    multiply_rows<Transposed, M::kSize>(a, b, 0, c);
    return c;
  } else {
    return multiply_in_memory<Transposed>(a, b);
  }
}

template <class M, class = typename M::Part>
inline M operator*(const M& a, const M& b) {
  return multiply<false>(a, b);
}

template <class M, class = typename M::Part>
inline M transposed_times(const M& a, const M& b) {
  return multiply<true>(a, b);
}

template <class M, class = typename M::Part>
inline M transpose(const M& a) {
  return from_parts<M>([&](int i, int p) { return a.transposed_part(i, p); });
}

template <class M, class = typename M::Part>
inline M symmetric_part(const M& a) {
  return 0.5 * (transpose(a) + a);
}

template <class M, class = typename M::Part>
inline M plus_identity(const M& a) {
  return from_parts<M>([&](int i, int p) { return a.parts[i][p] + a.unit(i, p); });
}

// Gauss-Jordan in place: each eliminated column makes room for a column of the inverse.
template <class M, class Part = typename M::Part>
inline M inverse(const M& original) {
  M a = original;
  FASTRL_UNROLL for (int k = 0; k < M::kSize; ++k) {
    const Part reciprocal = 1 / a.at(k, k) - Part{};  // In every lane, from one division.
    Part factors[M::kSize], pivot[M::kParts];
    FASTRL_UNROLL for (int i = 0; i < M::kSize; ++i) factors[i] = -a.spread(i, k);
    FASTRL_UNROLL for (int p = 0; p < M::kParts; ++p) {
      pivot[p] = (a.unit(k, p) != 0 ? a.unit(k, p) : a.parts[k][p]) * reciprocal;
    }
    FASTRL_EACH_PART(M, i, p) {
      const Part kept = a.unit(k, p) != 0 ? Part{} : a.parts[i][p];
      a.parts[i][p] = i == k ? pivot[p] : mul_add(factors[i], pivot[p], kept);
    }
  }
  return a;
}

template <class M, class Part = typename M::Part>
inline auto sum_of_squares(const M& a) {
  Part sum{};
  FASTRL_EACH_PART(M, i, p) sum = mul_add(a.parts[i][p], a.parts[i][p], sum);
  return M::sum(sum);
}

template <class M, class Part = typename M::Part>
inline auto overlap(const M& a, const M& b) {
  Part sum{};
  FASTRL_EACH_PART(M, i, p) sum += abs(a.parts[i][p] * b.parts[i][p]);
  return M::sum(sum);
}

inline double root_of_size(double x, double floor) { return std::sqrt(std::abs(x) + floor); }

inline Vec<double> root_of_size(Vec<double> x, double floor) {
  for (int lane = 0; lane < kLanes<double>; ++lane) x[lane] = root_of_size(x[lane], floor);
  return x;
}

template <class M, class Part = typename M::Part>
inline auto relative_size(const M& a, const M& scale, double floor) {
  decltype(a.at(0, 0)) weights[M::kSize];
  for (int i = 0; i < M::kSize; ++i) weights[i] = 1 / root_of_size(scale.at(i, i), floor);
  Part weights_in_parts[M::kParts] = {}, largest{}, total{};
  std::memcpy(weights_in_parts, weights, sizeof weights);
  FASTRL_EACH_PART(M, i, p) {
    const Part size = abs(a.parts[i][p]) * weights[i] * weights_in_parts[p];
    largest = max(largest, size);
    total += size;
  }
  const auto sum = M::sum(total);  // Unlike the maximum, it keeps a NaN.
  return sum == sum ? M::largest(largest) : sum;
}

#undef FASTRL_EACH_PART
#undef FASTRL_UNROLL
