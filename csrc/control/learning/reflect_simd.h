// Householder reflections that fold a block of rows into a triangular factor. The block is stored
// by columns, `rows` apart, so that vectors run along the data.

struct Reflection {
  const double* pivot;  // The column of the block that it zeroes.
  double diagonal;      // The factor's entry above that column, before.
  double inverse_norm;  // Of both together.
  double inverse_head;  // 1 / (diagonal + norm)
};

// Applies one reflection to `Count` columns of the block, and to their entries in the factor's row.
template <int Count>
inline void reflect(Reflection reflection, double* columns, int rows, double* entries) {
  const auto [pivot, diagonal, inverse_norm, inverse_head] = reflection;
  Vec<double> dots[Count] = {}, shares[Count];
  for (int i = 0; i < rows; i += kLanes<double>) {
    const auto along = load(pivot + i);
    for (int c = 0; c < Count; ++c) dots[c] = mul_add(along, load(columns + c * rows + i), dots[c]);
  }
  for (int c = 0; c < Count; ++c) {
    const double entry = (diagonal * entries[c] + fold<Fold::kSum>(dots[c])) * inverse_norm;
    shares[c] = splat(-(entries[c] + entry) * inverse_head);
    entries[c] = entry;
  }
  for (int i = 0; i < rows; i += kLanes<double>) {
    const auto along = load(pivot + i);
    for (int c = 0; c < Count; ++c) {
      store(columns + c * rows + i, mul_add(shares[c], along, load(columns + c * rows + i)));
    }
  }
}

// For a lone row, Givens rotations with vectors along the factor's rows. The row is overwritten.
inline void fold_row(double* __restrict values, int size, double* __restrict factor) {
  for (int j = 0; j < size; ++j, factor += size) {
    if (values[j] * values[j] == 0) continue;
    const double norm = std::sqrt(factor[j] * factor[j] + values[j] * values[j]);
    const double cos = factor[j] / norm, sin = values[j] / norm;
    factor[j] = norm;
    for (int c = j + 1; c < size; ++c) {
      const double entry = factor[c];
      factor[c] = mul_add(cos, entry, sin * values[c]);
      values[c] = mul_add(cos, values[c], -sin * entry);
    }
  }
}

// `factor` is (size, size). `block` is (size, rows) and is overwritten. 8 must divide `rows`.
inline void fold_block(double* block, int64_t rows, int64_t size, double* factor) {
  for (int j = 0; j < size; ++j) {
    const double* pivot = block + j * rows;
    Vec<double> squares[8 / kLanes<double>] = {}, total = {};
    for (int i = 0; i < rows;) {
      for (auto& sum : squares) {
        sum = mul_add(load(pivot + i), load(pivot + i), sum);
        i += kLanes<double>;
      }
    }
    for (const auto& sum : squares) total += sum;
    const double added = fold<Fold::kSum>(total);
    if (added == 0) continue;

    double* row = factor + j * size;
    const double diagonal = row[j], norm = row[j] = std::sqrt(diagonal * diagonal + added);
    const Reflection reflection{pivot, diagonal, 1 / norm, 1 / (diagonal + norm)};
    int c = j + 1;
    for (; c + 6 <= size; c += 6) reflect<6>(reflection, block + c * rows, rows, row + c);
    for (; c + 3 <= size; c += 3) reflect<3>(reflection, block + c * rows, rows, row + c);
    for (; c < size; ++c) reflect<1>(reflection, block + c * rows, rows, row + c);
  }
}
