// Sums and products of rows that are padded by zeros to whole cache lines.

constexpr int kVectors = kLineDoubles / kLanes<double>;

// Calls visit(column, sums) with the sum of weights[r] * rows[r], for r from `first` to `last`, in
// pieces of one or two cache lines. Each piece is an array of vectors that stays in registers.
template <class Visit>
inline void visit_sum(const double* weights, const Array2d& rows, int first, int last,
                      Visit visit) {
  const int64_t stride = rows.stride();
  const auto piece = [&](int64_t c, auto& sums) {
    const double* row = rows[first] + c;
    for (int r = first; r < last; ++r, row += stride) {
      for (size_t v = 0; v < std::size(sums); ++v) {
        sums[v] = mul_add(splat(weights[r]), load(row + v * kLanes<double>), sums[v]);
      }
    }
    visit(c, sums);
  };
  int64_t c = 0;
  for (; c + 2 * kLineDoubles <= stride; c += 2 * kLineDoubles) {
    Vec<double> sums[2 * kVectors] = {};
    piece(c, sums);
  }
  if (c < stride) {
    Vec<double> sums[kVectors] = {};
    piece(c, sums);
  }
}

// out = the sum of weights[r] * rows[r], for the first `count` rows.
inline void sum_rows(const double* weights, const Array2d& rows, int count, double* out) {
  visit_sum(weights, rows, 0, count, [=](int64_t c, const auto& sums) {
    for (size_t v = 0; v < std::size(sums); ++v) store(out + c + v * kLanes<double>, sums[v]);
  });
}

inline void add_multiple(double factor, const double* row, int64_t size, double* to) {
  for (int64_t c = 0; c < size; c += kLanes<double>) {
    store(to + c, mul_add(splat(factor), load(row + c), load(to + c)));
  }
}

inline double dot(const double* a, const double* b, int64_t size) {
  Vec<double> sum{};
  for (int64_t c = 0; c < size; c += kLanes<double>) sum = mul_add(load(a + c), load(b + c), sum);
  return fold<Fold::kSum>(sum);
}
