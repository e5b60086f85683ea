// The expectation over the next shock, and its sum with a run of rewards.

using Doubles = Vec<double>;
inline constexpr int kDoubles = kLanes<double>;

// A vector holds several shocks of one level. Its spare lanes are written over by the next.
inline void score_shocks(const ShockRows& matrix, Operands operands, RowList rows, double* out) {
  const int64_t shocks = matrix.shocks;
  int64_t shock = rows.begin % shocks;
  const double* values = operands.values + (rows.begin - shock);
  for (int64_t i = 0; i < rows.count;) {
    const double* column = matrix.transposed.data() + shock;
    Doubles even{}, odd{};
    int64_t next = 0;
    for (; next + 2 <= shocks; next += 2, column += 2 * shocks) {
      even = mul_add(splat(values[next]), load(column), even);
      odd = mul_add(splat(values[next + 1]), load(column + shocks), odd);
    }
    if (next < shocks) even = mul_add(splat(values[next]), load(column), even);
    const Doubles future = operands.discount * (even + odd);
    if (i + kDoubles <= rows.count) {
      store(out + i, future);
    } else {
      for (int lane = 0; lane < rows.count - i; ++lane) out[i + lane] = future[lane];
    }
    const int64_t done = min<int64_t>(kDoubles, shocks - shock);
    i += done, shock += done;
    if (shock == shocks) shock = 0, values += shocks;
  }
}

// Adds `future` to the `rewards`, and tells whether any of those was finite, and whether all were
// under +inf, which NaN is not.
inline RewardCheck add_future(double* rewards, const double* future, int64_t count) {
  Vec<int64_t> feasible{}, invalid{};
  int64_t i = 0;
  for (; i + kDoubles <= count; i += kDoubles) {
    const Doubles reward = load(rewards + i);
    feasible |= reward > -INFINITY;
    invalid |= ~(reward < INFINITY);
    store(rewards + i, reward + load(future + i));
  }
  RewardCheck check{any(feasible), !any(invalid)};
  for (; i < count; ++i) {
    check.feasible |= rewards[i] > -INFINITY;
    check.valid &= rewards[i] < INFINITY;
    rewards[i] += future[i];
  }
  return check;
}
