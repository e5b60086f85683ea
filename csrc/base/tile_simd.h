// An N x N matrix small enough for registers, with Matrix's operations (see matrix.h). Nothing here
// branches on the data, so inverse() does not pivot: check what comes of it.

#define FASTRL_UNROLL _Pragma("GCC unroll 8")
#define FASTRL_EACH_PART(i, p) \
  FASTRL_UNROLL for (int i = 0; i < N; ++i) FASTRL_UNROLL for (int p = 0; p < Tile<N>::kParts; ++p)

template <int N>
struct Tile {
  static constexpr int kWidth = N < kLanes<double> ? N : kLanes<double>;
  static constexpr int kParts = N / kWidth;
  using Part = Vec<double, kWidth>;

  // A rows x cols matrix (zeros if null), with `padding` on the rest of the diagonal.
  static Tile from(const double* dense, int rows, int cols, double padding = 0) {
    Tile a;
    FASTRL_EACH_PART(i, p) {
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

  double at(int i, int j) const { return parts[i][j / kWidth][j % kWidth]; }
  Part spread(int i, int j) const { return splat<double, kWidth>(at(i, j)); }

  Part parts[N][kParts];
};

template <int N>
inline Tile<N> operator+(const Tile<N>& a, const Tile<N>& b) {
  Tile<N> c;
  FASTRL_EACH_PART(i, p) c.parts[i][p] = a.parts[i][p] + b.parts[i][p];
  return c;
}

template <int N>
inline Tile<N> operator-(const Tile<N>& a, const Tile<N>& b) {
  Tile<N> c;
  FASTRL_EACH_PART(i, p) c.parts[i][p] = a.parts[i][p] - b.parts[i][p];
  return c;
}

template <bool Transposed, int N>
inline Tile<N> multiply(const Tile<N>& a, const Tile<N>& b) {
  Tile<N> c;
  FASTRL_EACH_PART(i, p) {
    auto sum = (Transposed ? a.spread(0, i) : a.spread(i, 0)) * b.parts[0][p];
    FASTRL_UNROLL for (int k = 1; k < N; ++k) {
      sum = mul_add(Transposed ? a.spread(k, i) : a.spread(i, k), b.parts[k][p], sum);
    }
    c.parts[i][p] = sum;
  }
  return c;
}

template <int N>
inline Tile<N> operator*(const Tile<N>& a, const Tile<N>& b) {
  return multiply<false>(a, b);
}

template <int N>
inline Tile<N> transposed_times(const Tile<N>& a, const Tile<N>& b) {
  return multiply<true>(a, b);
}

template <int N>
inline Tile<N> transpose(const Tile<N>& a) {
  constexpr int kWidth = Tile<N>::kWidth;
  Tile<N> t;
  FASTRL_EACH_PART(i, p) {
    typename Tile<N>::Part part{};
    FASTRL_UNROLL for (int lane = 0; lane < kWidth; ++lane) part[lane] = a.at(p * kWidth + lane, i);
    t.parts[i][p] = part;
  }
  return t;
}

template <int N>
inline Tile<N> symmetric_part(const Tile<N>& a) {
  Tile<N> c = transpose(a);
  FASTRL_EACH_PART(i, p) c.parts[i][p] = 0.5 * (c.parts[i][p] + a.parts[i][p]);
  return c;
}

template <int N>
inline Tile<N> plus_identity(const Tile<N>& a) {
  Tile<N> c;
  FASTRL_EACH_PART(i, p) c.parts[i][p] = a.parts[i][p] + a.unit(i, p);
  return c;
}

// Gauss-Jordan in place: each eliminated column makes room for a column of the inverse.
template <int N>
inline Tile<N> inverse(const Tile<N>& original) {
  using Part = typename Tile<N>::Part;
  Tile<N> a = original;
  FASTRL_UNROLL for (int k = 0; k < N; ++k) {
    const Part reciprocal = splat<double, Tile<N>::kWidth>(1 / a.at(k, k));
    Part factors[N], pivot[Tile<N>::kParts];
    FASTRL_UNROLL for (int i = 0; i < N; ++i) factors[i] = -a.spread(i, k);
    FASTRL_UNROLL for (int p = 0; p < Tile<N>::kParts; ++p) {
      pivot[p] = (a.unit(k, p) != 0 ? a.unit(k, p) : a.parts[k][p]) * reciprocal;
    }
    FASTRL_EACH_PART(i, p) {
      const Part kept = a.unit(k, p) != 0 ? Part{} : a.parts[i][p];
      a.parts[i][p] = i == k ? pivot[p] : mul_add(factors[i], pivot[p], kept);
    }
  }
  return a;
}

template <int N>
inline double sum_of_squares(const Tile<N>& a) {
  typename Tile<N>::Part sum{};
  FASTRL_EACH_PART(i, p) sum = mul_add(a.parts[i][p], a.parts[i][p], sum);
  return fold<Fold::kSum>(sum);
}

template <int N>
inline double relative_size(const Tile<N>& a, const Tile<N>& scale, double floor) {
  constexpr int kWidth = Tile<N>::kWidth;
  double weights[N];
  for (int i = 0; i < N; ++i) weights[i] = 1 / std::sqrt(std::abs(scale.at(i, i)) + floor);
  typename Tile<N>::Part largest{}, total{};
  FASTRL_EACH_PART(i, p) {
    const auto size = abs(a.parts[i][p]) * weights[i] * load<double, kWidth>(weights + p * kWidth);
    largest = max(largest, size);
    total += size;
  }
  return any(total != total) ? NAN : fold<Fold::kMax>(largest);
}

#undef FASTRL_EACH_PART
#undef FASTRL_UNROLL
