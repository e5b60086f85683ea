// N x N matrices side by side, one to each vector lane, with Matrix's operations (see matrix.h).
// Lanes cannot branch apart, so inverse() does not pivot: check what comes of it.

#define FASTRL_EACH_ENTRY(i, j) \
  for (int i = 0; i < N; ++i)   \
    for (int j = 0; j < N; ++j)

template <int N>
struct Lanes {
  // From `count` <= kLanes matrices of rows x cols, `stride` apart (zeros if null), with `padding`
  // on the rest of the diagonal. Spare lanes repeat the last matrix.
  static Lanes from(const double* dense, int64_t stride, int count, int rows, int cols,
                    double padding = 0) {
    Lanes a;
    FASTRL_EACH_ENTRY(i, j) {
      Vec<double> entry = splat(i == j && i >= rows ? padding : 0.0);
      if (dense && i < rows && j < cols) {
        const double* first = dense + i * cols + j;
        for (int lane = 0; lane < kLanes<double>; ++lane) {
          entry[lane] = first[std::min(lane, count - 1) * stride];
        }
      }
      a.at[i][j] = entry;
    }
    return a;
  }

  void copy_to(double* dense, int count, int rows, int cols) const {
    for (int i = 0; i < rows; ++i) {
      for (int j = 0; j < cols; ++j, ++dense) {
        for (int lane = 0; lane < count; ++lane) dense[lane * rows * cols] = at[i][j][lane];
      }
    }
  }

  Vec<double> at[N][N];
};

template <int N>
Lanes<N> operator+(const Lanes<N>& a, const Lanes<N>& b) {
  Lanes<N> c;
  FASTRL_EACH_ENTRY(i, j) c.at[i][j] = a.at[i][j] + b.at[i][j];
  return c;
}

template <int N>
Lanes<N> operator-(const Lanes<N>& a, const Lanes<N>& b) {
  Lanes<N> c;
  FASTRL_EACH_ENTRY(i, j) c.at[i][j] = a.at[i][j] - b.at[i][j];
  return c;
}

template <bool Transposed, int N>
[[gnu::noinline]] Lanes<N> multiply(const Lanes<N>& a, const Lanes<N>& b) {
  Lanes<N> c;
#pragma GCC unroll 1
  for (int i = 0; i < N; ++i) {
    Vec<double> row[N];
    for (int j = 0; j < N; ++j) row[j] = (Transposed ? a.at[0][i] : a.at[i][0]) * b.at[0][j];
    for (int k = 1; k < N; ++k) {
      const Vec<double> factor = Transposed ? a.at[k][i] : a.at[i][k];
      for (int j = 0; j < N; ++j) row[j] = mul_add(factor, b.at[k][j], row[j]);
    }
    for (int j = 0; j < N; ++j) c.at[i][j] = row[j];
  }
  return c;
}

template <int N>
Lanes<N> operator*(const Lanes<N>& a, const Lanes<N>& b) {
  return multiply<false>(a, b);
}

template <int N>
Lanes<N> transposed_times(const Lanes<N>& a, const Lanes<N>& b) {
  return multiply<true>(a, b);
}

template <int N>
Lanes<N> transpose(const Lanes<N>& a) {
  Lanes<N> c;
  FASTRL_EACH_ENTRY(i, j) c.at[i][j] = a.at[j][i];
  return c;
}

template <int N>
Lanes<N> symmetric_part(const Lanes<N>& a) {
  Lanes<N> c;
  FASTRL_EACH_ENTRY(i, j) c.at[i][j] = 0.5 * (a.at[i][j] + a.at[j][i]);
  return c;
}

template <int N>
Lanes<N> plus_identity(const Lanes<N>& a) {
  Lanes<N> c;
  FASTRL_EACH_ENTRY(i, j) c.at[i][j] = i == j ? a.at[i][j] + 1 : a.at[i][j];
  return c;
}

// Gauss-Jordan in place: each eliminated column makes room for a column of the inverse.
template <int N>
[[gnu::noinline]] Lanes<N> inverse(const Lanes<N>& original) {
  Lanes<N> a;
  FASTRL_EACH_ENTRY(i, j) a.at[i][j] = original.at[i][j];
#pragma GCC unroll 8
  for (int k = 0; k < N; ++k) {
    const Vec<double> reciprocal = 1 / a.at[k][k];
    for (int j = 0; j < N; ++j) a.at[k][j] = j == k ? reciprocal : a.at[k][j] * reciprocal;
    for (int i = 0; i < N; ++i) {
      if (i == k) continue;
      const Vec<double> factor = -a.at[i][k];
      for (int j = 0; j < N; ++j) {
        a.at[i][j] = j == k ? factor * reciprocal : mul_add(factor, a.at[k][j], a.at[i][j]);
      }
    }
  }
  return a;
}

template <int N>
Vec<double> sum_of_squares(const Lanes<N>& a) {
  Vec<double> sum{};
  FASTRL_EACH_ENTRY(i, j) sum = mul_add(a.at[i][j], a.at[i][j], sum);
  return sum;
}

template <int N>
[[gnu::noinline]] Vec<double> relative_size(const Lanes<N>& a, const Lanes<N>& scale,
                                            double floor) {
  Vec<double> weights[N], largest{}, total{};
  for (int i = 0; i < N; ++i) {
    Vec<double> root = abs(scale.at[i][i]) + floor;
    for (int lane = 0; lane < kLanes<double>; ++lane) root[lane] = std::sqrt(root[lane]);
    weights[i] = 1 / root;
  }
  FASTRL_EACH_ENTRY(i, j) {
    const Vec<double> size = abs(a.at[i][j]) * weights[i] * weights[j];
    largest = max(largest, size);
    total += size;
  }
  return total == total ? largest : total;
}

#undef FASTRL_EACH_ENTRY
