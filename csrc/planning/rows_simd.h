// Products of rows with a vector of values.

using Doubles = Vec<double>;
inline constexpr int kDoubles = kLanes<double>;

// The sum of term(k, partial sum) over whole vectors, in four independent chains.
template <class Term>
inline Doubles accumulate(int64_t vectors, Term term) {
  Doubles a{}, b{}, c{}, d{};
  int64_t i = 0;
  for (; i + 4 <= vectors; i += 4) {
    a = term(i * kDoubles, a);
    b = term((i + 1) * kDoubles, b);
    c = term((i + 2) * kDoubles, c);
    d = term((i + 3) * kDoubles, d);
  }
  for (; i < vectors; ++i) a = term(i * kDoubles, a);
  return (a + b) + (c + d);
}

struct ContiguousTerm {
  const double* probability;
  const double* values;

  Doubles operator()(int64_t k, Doubles sum) const {
    return mul_add(load(probability + k), load(values + k), sum);
  }
};

// Plain loads, because gather instructions are slower on AMD and on patched Intel processors.
struct ScatteredTerm {
  const double* probability;
  const int32_t* next;
  const double* values;

  template <size_t... I>
  Doubles gather(int64_t k, std::index_sequence<I...>) const {
    return Doubles{values[next[k + I]]...};
  }

  Doubles operator()(int64_t k, Doubles sum) const {
    return mul_add(load(probability + k), gather(k, std::make_index_sequence<kDoubles>{}), sum);
  }
};

inline double contiguous_dot(const double* probability, const double* values, int64_t length) {
  const int64_t whole = length / kDoubles * kDoubles;
  const Doubles sum = accumulate(length / kDoubles, ContiguousTerm{probability, values});
  return fold<Fold::kSum>(mul_add(load_first(probability + whole, length - whole, 0.0),
                                  load_first(values + whole, length - whole, 0.0), sum));
}

inline double short_dot(const double* probability, const int32_t* next, const double* values,
                        int64_t length) {
  double even = 0, odd = 0;
  int64_t k = 0;
  for (; k + 2 <= length; k += 2) {
    even = mul_add(probability[k], values[next[k]], even);
    odd = mul_add(probability[k + 1], values[next[k + 1]], odd);
  }
  if (k < length) even = mul_add(probability[k], values[next[k]], even);
  return even + odd;
}

inline double sparse_dot(const double* probability, const int32_t* next, const double* values,
                         int64_t length) {
  if (length < kLongRow) return short_dot(probability, next, values, length);
  if (next[length - 1] - next[0] == length - 1) {  // A band, which needs no indices.
    return contiguous_dot(probability, values + next[0], length);
  }
  const int64_t whole = length / kDoubles * kDoubles;
  return fold<Fold::kSum>(accumulate(length / kDoubles, ScatteredTerm{probability, next, values})) +
         short_dot(probability + whole, next + whole, values, length - whole);
}

// A run of rows that are all `Width` long.
template <int Width>
void score_narrow(const SparseRows& matrix, Operands operands, RowList rows, double* out) {
  const double* probability = matrix.probability.data() + rows.begin * Width;
  const int32_t* next = matrix.next.data() + rows.begin * Width;
  for (int64_t i = 0; i < rows.count; ++i, probability += Width, next += Width) {
    __builtin_prefetch(probability + kEntriesAhead);
    __builtin_prefetch(next + kEntriesAhead);
    double sum = probability[0] * operands.values[next[0]];
    for (int k = 1; k < Width; ++k) sum = mul_add(probability[k], operands.values[next[k]], sum);
    const double reward = operands.rewards ? operands.rewards[rows.begin + i] : 0;
    out[i] = mul_add(operands.discount, sum, reward);
  }
}

inline void score_sparse(const SparseRows& matrix, Operands operands, RowList rows, double* out) {
  if (!rows.listed) {
    if (matrix.width == 1) return score_narrow<1>(matrix, operands, rows, out);
    if (matrix.width == 2) return score_narrow<2>(matrix, operands, rows, out);
    if (matrix.width == 3) return score_narrow<3>(matrix, operands, rows, out);
    if (matrix.width == 4) return score_narrow<4>(matrix, operands, rows, out);
  }
  constexpr int64_t kRowsAhead = 12;
  const double* probability = matrix.probability.data();
  const int32_t* next = matrix.next.data();
  for (int64_t i = 0; i < rows.count; ++i) {
    const int64_t row = rows[i], begin = matrix.begin(row), length = matrix.end(row) - begin;
    const int64_t ahead = rows.listed ? matrix.begin(rows[min(i + kRowsAhead, rows.count - 1)])
                                      : begin + kEntriesAhead;
    __builtin_prefetch(probability + ahead);
    __builtin_prefetch(probability + ahead + 8);
    __builtin_prefetch(next + ahead);
    const double sum = sparse_dot(probability + begin, next + begin, operands.values, length);
    out[i] = mul_add(operands.discount, sum, operands.rewards ? operands.rewards[row] : 0);
  }
}

// A dense row's products with the values and with the probe. Null values stand for ones, and then
// its least entry is found too.
template <bool kAdopting>
inline DenseSums dense_sums(const double* probability, const double* values, const double* probe,
                            int64_t length) {
  Doubles product[4] = {}, fingerprint[4] = {}, least{};
  int64_t k = 0;
  for (; k + 4 * kDoubles <= length; k += 4 * kDoubles) {
    for (int part = 0; part < 4; ++part) {
      const int64_t at = k + part * kDoubles;
      if (part * kDoubles % 8 == 0) __builtin_prefetch(probability + at + kEntriesAhead);
      const Doubles p = load(probability + at);
      product[part] = kAdopting ? product[part] + p : mul_add(p, load(values + at), product[part]);
      fingerprint[part] = mul_add(p, load(probe + at), fingerprint[part]);
      if (kAdopting) least = min(least, p);
    }
  }
  Doubles products = (product[0] + product[1]) + (product[2] + product[3]);
  Doubles fingerprints = (fingerprint[0] + fingerprint[1]) + (fingerprint[2] + fingerprint[3]);
  for (; k < length; k += kDoubles) {
    const int count = min<int64_t>(kDoubles, length - k);
    const Doubles p = load_first(probability + k, count, 0.0);
    products = kAdopting ? products + p : mul_add(p, load_first(values + k, count, 0.0), products);
    fingerprints = mul_add(p, load_first(probe + k, count, 0.0), fingerprints);
    least = min(least, p);
  }
  return {fold<Fold::kSum>(products), fold<Fold::kSum>(fingerprints), fold<Fold::kMin>(least)};
}

// Returns false if a row is not as it was adopted.
inline bool score_dense(const DenseRows& matrix, Operands operands, RowList rows, double* out) {
  const double noise = 4 * kRoundoff * (summation_depth(matrix.columns) + 1);
  for (int64_t i = 0; i < rows.count; ++i) {
    const DenseRows::Row& row = matrix.rows[rows[i]];
    double product;
    if (matrix.borrowed) {
      const DenseSums sums =
          dense_sums<false>(row.probability, operands.values, matrix.probe->data(), matrix.columns);
      if (!(abs(sums.fingerprint - row.fingerprint) <= noise)) return false;
      product = sums.product;
    } else {
      product = contiguous_dot(row.probability, operands.values, matrix.columns);
    }
    const double reward = operands.rewards ? operands.rewards[rows[i]] : 0;
    out[i] = mul_add(operands.discount, product * row.scale, reward);
  }
  return true;
}
