// Elimination within a frontal matrix: dense transition probabilities, (width - 1, width) by rows,
// whose last column is the probability of leaving the front. Nothing is ever subtracted.

// Eliminates the pivots from `first` to `last` from one row, in the columns before `end`.
inline void eliminate_in_row(double* front, int64_t width, int64_t row, int first, int last,
                             int64_t end) {
  double* __restrict own = front + row * width;
  for (int k = first; k < last; ++k) {
    if (own[k] == 0) continue;
    const double* __restrict pivot = front + k * width;
    const double share = own[k] /= pivot[k];
    for (int64_t j = k + 1; j < end; ++j) own[j] = mul_add(share, pivot[j], own[j]);
  }
}

// Finishes the rows of the pivots from `first` to `last`.
inline void factor_panel(double* front, int64_t width, int first, int last) {
  for (int k = first; k < last; ++k) {
    eliminate_in_row(front, width, k, first, k, width);
    CompensatedSum leaving;
    for (int64_t j = k + 1; j < width; ++j) leaving.add(front[k * width + j]);
    front[k * width + k] = leaving.total();
  }
}

// Adds the pivots' rows to `Rows` rows, in `Vectors` vectors of `Lanes` columns at a time for as
// long as those fit. Returns the first column that is left.
template <int Rows, int Vectors, int Lanes>
inline int64_t update_tiles(double* front, int64_t width, int64_t row, int first, int last,
                            int64_t column) {
  double* const rows = front + row * width;
  for (; column + Vectors * Lanes <= width; column += Vectors * Lanes) {
    Vec<double, Lanes> sums[Rows][Vectors];
    const auto at = [&](int64_t i, int v) { return i * width + column + v * Lanes; };
    for (int i = 0; i < Rows; ++i) {
      for (int v = 0; v < Vectors; ++v) sums[i][v] = load<double, Lanes>(rows + at(i, v));
    }
    for (int k = first; k < last; ++k) {
      for (int i = 0; i < Rows; ++i) {
        const auto share = splat<double, Lanes>(rows[i * width + k]);
        for (int v = 0; v < Vectors; ++v) {
          sums[i][v] = mul_add(share, load<double, Lanes>(front + at(k, v)), sums[i][v]);
        }
      }
    }
    for (int i = 0; i < Rows; ++i) {
      for (int v = 0; v < Vectors; ++v) store(rows + at(i, v), sums[i][v]);
    }
  }
  return column;
}

// Eliminates a finished panel from the rows from `begin` to `end`.
template <int Rows = 4>
inline void apply_panel(double* front, int64_t width, int first, int last, int64_t begin,
                        int64_t end) {
  for (; begin + Rows <= end; begin += Rows) {
    for (int i = 0; i < Rows; ++i) eliminate_in_row(front, width, begin + i, first, last, last);
    int64_t j = update_tiles<Rows, 3, kLanes<double>>(front, width, begin, first, last, last);
    j = update_tiles<Rows, 1, 2>(front, width, begin, first, last, j);
    for (int i = 0; i < Rows && j < width; ++i) {
      double* const own = front + (begin + i) * width;
      for (int k = first; k < last; ++k) own[j] = mul_add(own[k], front[k * width + j], own[j]);
    }
  }
  if constexpr (Rows > 1) apply_panel<1>(front, width, first, last, begin, end);
}
