// Cholesky's operations, in bands of rows, so that most of the work is in products.

// Row `to` takes on a multiple of row `from`, in the columns from `first` on.
inline void add_row(Matrix& a, int to, double factor, int from, int first = 0) {
  double* __restrict const sum = a[to];
  const double* __restrict const term = a[from];
  for (int j = first, end = a.cols(); j < end; ++j) sum[j] += factor * term[j];
}

// Factors rows `begin` to `end`, which have taken on all the rows above. Returns false at a pivot
// that is not positive.
inline bool factor_rows(Matrix& a, int begin, int end) {
  const int n = a.rows(), rows = end - begin;
  if (rows > kLineDoubles) {
    constexpr int kTallestBand = 64;  // A product spends half of a band's square on nothing.
    const int middle = begin + (max(rows / 2, rows - kTallestBand) + 7) / 8 * 8;
    if (!factor_rows(a, begin, middle)) return false;
    multiply({a[middle] + middle, a.stride(), a[middle] + begin, a.stride(), 1, a[begin] + middle,
              a.stride(), end - middle, middle - begin, n - middle, true});
    check_interrupt_if_large(end - middle, n - middle);
    return factor_rows(a, middle, end);
  }
  for (int k = begin; k < end; ++k) {
    if (!(a[k][k] > 0)) return false;
    const double factor = -1 / a[k][k];
    for (int i = k + 1; i < n; ++i) a[i][k] = factor * a[k][i];
    for (int i = k + 1; i < end; ++i) add_row(a, i, a[i][k], k, i);
  }
  return true;
}

// Multiplies `b` by the inverses of L, D and L' in turn.
inline void substitute(const Matrix& factors, Matrix& b) {
  const int n = b.rows();
  const int64_t stride = factors.stride();
  for (int begin = 0; begin < n; begin += kLineDoubles) {
    const int end = min(n, begin + kLineDoubles);
    multiply({b[begin], b.stride(), factors[begin], stride, 1, b[0], b.stride(), end - begin, begin,
              b.cols(), true});
    for (int k = begin; k < end; ++k) {
      for (int i = k + 1; i < end; ++i) add_row(b, i, factors[i][k], k);
    }
    check_interrupt_if_large(begin, b.cols());
  }
  for (int i = 0; i < n; ++i) {
    for (int j = 0; j < b.cols(); j += kWidth) store(b[i] + j, load(b[i] + j) / factors[i][i]);
  }
  for (int end = n; end > 0; end -= kLineDoubles) {
    const int begin = max(0, end - kLineDoubles);
    for (int k = end - 1; k > begin; --k) {
      for (int i = begin; i < k; ++i) add_row(b, i, factors[k][i], k);
    }
    multiply({b[0], b.stride(), factors[begin], 1, stride, b[begin], b.stride(), begin, end - begin,
              b.cols(), true});
    check_interrupt_if_large(begin, b.cols());
  }
}
