// WideMatrix's operations, from the error-free sums and products of Knuth and Dekker.

struct Wide {
  Doubles high;
  Doubles low;
};

inline Wide exact_sum(Doubles a, Doubles b) {
  const Doubles sum = a + b, from_b = sum - a;
  return {sum, (a - (sum - from_b)) + (b - from_b)};
}

// Two halves of 26 bits, whose products are exact.
inline Wide split(Doubles a) {
  const Doubles spread = a * (0x1p27 + 1), high = spread - (spread - a);
  return {high, a - high};
}

inline Wide exact_product(Doubles a, Doubles b) {
  const Doubles product = a * b;
  if constexpr (kFusedMulAdd) return {product, mul_add(a, b, -product)};
  const Wide x = split(a), y = split(b);
  return {product, x.high * y.high - product + x.high * y.low + x.low * y.high + x.low * y.low};
}

// a * b + c, with the low part left to grow until normalised() is called.
inline Wide accumulate(Wide a, Wide b, Wide c) {
  const Wide product = exact_product(a.high, b.high), sum = exact_sum(c.high, product.high);
  const Doubles small = mul_add(a.high, b.low, mul_add(a.low, b.high, product.low));
  return {sum.high, c.low + (sum.low + small)};
}

inline Wide normalised(Wide a) { return exact_sum(a.high, a.low); }

inline Wide reciprocal(Wide a) {
  const Doubles guess = 1 / a.high;
  const Wide miss = accumulate(a, {-guess, Doubles{}}, {splat(1.0), Doubles{}});
  return exact_sum(guess, guess * (miss.high + miss.low));
}

inline Wide wide_load(const WideMatrix& a, int i, int j) {
  return {load(a.high[i] + j), load(a.low[i] + j)};
}

inline Wide wide_splat(const WideMatrix& a, int i, int j) {
  return {splat(a.high[i][j]), splat(a.low[i][j])};
}

inline void wide_store(WideMatrix& a, int i, int j, Wide value) {
  value = normalised(value);
  store(a.high[i] + j, value.high);
  store(a.low[i] + j, value.low);
}

inline void wide_add_signed(WideMatrix& a, double sign, const WideMatrix& b) {
  for (int i = 0; i < a.high.rows(); ++i) {
    for (int j = 0; j < a.high.cols(); j += kWidth) {
      const Wide x = wide_load(a, i, j), y = wide_load(b, i, j);
      const Wide sum = exact_sum(x.high, sign * y.high);
      wide_store(a, i, j, {sum.high, sum.low + (x.low + sign * y.low)});
    }
  }
}

// Rows `begin` to `end` of c = ab, two at a time.
inline void wide_multiply(const WideMatrix& a, const WideMatrix& b, int begin, int end,
                          WideMatrix& c) {
  for (int j = 0; j < b.high.cols(); j += kWidth) {
    for (int i = begin; i < end; i += 2) {
      const int next = std::min(i + 1, end - 1);
      Wide upper{}, lower{};
      for (int k = 0; k < b.high.rows(); ++k) {
        const Wide right = wide_load(b, k, j);
        upper = accumulate(wide_splat(a, i, k), right, upper);
        lower = accumulate(wide_splat(a, next, k), right, lower);
      }
      wide_store(c, i, j, upper);
      wide_store(c, next, j, lower);
    }
  }
}

// Gauss-Jordan in place.
inline void wide_invert(WideMatrix& a) {
  const int n = a.high.rows();
  std::vector<std::pair<int, int>> swaps;
  for (int k = 0; k < n; ++k) {
    check_interrupt_if_large(n, n);
    if (const int best = pivot_row(a.high, k, k); best != k) {
      swap_rows(a.high, k, best);
      swap_rows(a.low, k, best);
      swaps.emplace_back(k, best);
    }
    const Wide scale = reciprocal(wide_splat(a, k, k));
    a.high[k][k] = 1;
    a.low[k][k] = 0;
    for (int j = 0; j < n; j += kWidth)
      wide_store(a, k, j, accumulate(scale, wide_load(a, k, j), Wide{}));
    for (int i = 0; i < n; ++i) {
      if (i == k) continue;
      const Wide factor{splat(-a.high[i][k]), splat(-a.low[i][k])};
      a.high[i][k] = a.low[i][k] = 0;
      for (int j = 0; j < n; j += kWidth) {
        wide_store(a, i, j, accumulate(factor, wide_load(a, k, j), wide_load(a, i, j)));
      }
    }
  }
  undo_swaps(a.high, swaps);
  undo_swaps(a.low, swaps);
}
