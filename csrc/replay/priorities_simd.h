// The two costly parts of a prioritized draw: going down the tree, and a power for each priority.

#if FASTRL_VECTOR_BYTES == 64
template <int Lanes>
inline Vec<double> lanes_moved_up(Vec<double> v) {
  return Vec<double>(_mm512_maskz_alignr_epi64(0xff, __m512i(v), __m512i{}, 8 - Lanes));
}
#endif

// Picks the child whose share of the node's sum holds `target`, and makes `target` relative to it.
inline int pick_child(const double* node, double& target) {
#if FASTRL_VECTOR_BYTES == 64
  Vec<double> starts = lanes_moved_up<1>(load(node));
  starts += lanes_moved_up<1>(starts);
  starts += lanes_moved_up<2>(starts);
  starts += lanes_moved_up<4>(starts);
  const int child = 31 - __builtin_clz(_mm512_cmp_pd_mask(starts, splat(target), _CMP_LE_OQ));
  target -= starts[child];
  return child;
#else
  // Three halvings, on pairs so that the choices are masks and not branches.
  using Pair = Vec<double, 2>;
  using Mask = Vec<int64_t, 2>;
  Pair rest = splat<double, 2>(target);
  int64_t child = 0;
  const auto halve = [&](Pair left_sum, int width) {
    const Mask right = rest >= left_sum;
    rest -= Pair(right & Mask(left_sum));
    child += right[0] & width;
  };
  const auto both = [](Pair p) { return p + Pair{p[1], p[0]}; };
  halve(both(load<double, 2>(node) + load<double, 2>(node + 2)), 4);
  halve(both(load<double, 2>(node + child)), 2);
  halve(splat<double, 2>(node[child]), 1);
  target = rest[0];
  return child;
#endif
}

// Moves each index to a child in `level`, no further than `last`, and fetches its node in `below`.
inline void descend_tree_level(const double* level, int64_t last, const double* below,
                               double* targets, int64_t* indices, int count) {
  for (int i = 0; i < count; ++i) {
    const int64_t first = 8 * indices[i];
    indices[i] = min(first + pick_child(level + first, targets[i]), last);
    if (below) __builtin_prefetch(below + 8 * indices[i]);
  }
}

constexpr double kLogTwo = 0.6931471805599453;

// For normal x. With x = 2^e m and m near 1, ln m = 2 atanh((m - 1) / (m + 1)).
inline Vec<double> binary_log(Vec<double> x) {
  using Bits = Vec<uint64_t>;
  constexpr uint64_t kOne = 0x3ff0000000000000, kRootHalf = 0x3fe6a09e667f3bcd;
  const Bits biased = (Bits(x) + (kOne - kRootHalf)) >> 52;
  const auto m = Vec<double>(Bits(x) + kOne - (biased << 52));
  const auto e = Vec<double>(biased | Bits(splat(0x1p52))) - (0x1p52 + 1023);

  const Vec<double> s = (m - 1) / (m + 1), square = s * s;
  Vec<double> series = splat(1.0 / 17);
  for (int k = 15; k > 0; k -= 2) series = mul_add(series, square, splat(1.0 / k));
  return mul_add(series, s * (2 / kLogTwo), e);
}

// For |y| < 1000. Adding 1.5 * 2^52 leaves the nearest integer in the low bits.
inline Vec<double> binary_exp(Vec<double> y) {
  using Bits = Vec<uint64_t>;
  const Vec<double> rounded = y + 0x1.8p52;
  const Vec<double> rest = (y - (rounded - 0x1.8p52)) * kLogTwo;

  double coefficient = 1.0 / 39916800;  // 1 / 11!
  Vec<double> series = splat(coefficient);
  for (int k = 11; k > 0; --k) series = mul_add(series, rest, splat(coefficient *= k));
  return Vec<double>(Bits(series) + (Bits(rounded) << 52));
}

inline void raise_each(double* values, int64_t count, double exponent) {
  using Limits = std::numeric_limits<double>;
  for (int64_t i = 0; i < count; i += kLanes<double>) {
    const int lanes = min<int64_t>(kLanes<double>, count - i);
    const bool whole = lanes == kLanes<double>;
    const Vec<double> x = whole ? load(values + i) : load_first(values + i, lanes, 1.0);
    const Vec<double> y = exponent * binary_log(x);
    const Vec<double> power = binary_exp(y);
    const auto unusual = (x < Limits::min()) | (x > Limits::max()) | (abs(y) >= 1000);
    if (whole && !any(unusual)) {
      store(values + i, power);
      continue;
    }
    for (int lane = 0; lane < lanes; ++lane) {
      values[i + lane] = !unusual[lane] ? power[lane] : x[lane] ? std::pow(x[lane], exponent) : 0;
    }
  }
}
