// The kernels of returns and Q targets. Each step depends on the next, so vectors run across
// environments. V is a Vec<double>, or a double for the environments left over.

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr int64_t kStepsPerCheck = 1 << 12;

// Up to this n, summing each n-step window by itself beats sharing the sums.
constexpr int64_t kShortWindow = 8;

// The processor's own prefetcher stops at the end of each page.
constexpr int64_t kBytesAhead = 2048;

template <class V>
inline constexpr int kWidth = sizeof(V) / sizeof(double);

template <class V, class T>
inline V read(const T* from) {
  if constexpr (kWidth<V> == 1) {
    return *from;
  } else {
    return __builtin_convertvector(load<T, kWidth<V>>(from), V);
  }
}

// Returns 0 if what it wrote is finite, and else NaN, so that a sum of the results checks them all.
template <class V, class T>
inline V write(T* to, V value) {
  if constexpr (kWidth<V> == 1) {
    return (*to = value) * 0.0;
  } else {
    const auto rounded = __builtin_convertvector(value, Vec<T, kWidth<V>>);
    store(to, rounded);
    return __builtin_convertvector(rounded, V) * 0.0;
  }
}

// A byte for each lane.
template <class V>
inline int64_t read_flags(const uint8_t* from) {
  int64_t flags = 0;
  std::memcpy(&flags, from, kWidth<V>);
  return flags;
}

// Selects and never multiplies, so that a NaN on the other side does not spread.
template <class V>
inline V where(int64_t flags, V set, V clear) {
  if (!flags) return clear;
  if constexpr (kWidth<V> == 1) {
    return set;
  } else {
    Vec<uint64_t> bytes;
    for (int lane = 0; lane < kWidth<V>; ++lane) bytes[lane] = uint64_t{0xff} << 8 * lane;
    return (bytes & uint64_t(flags)) != 0 ? set : clear;
  }
}

// Calls body(V{}, i) on a vector's worth of the range at a time, and then on each i that is left.
// The body returns as `write` does, and this whether all that it wrote is finite.
template <class Body>
[[gnu::always_inline]] inline bool across(int64_t begin, int64_t end, Body body) {
  Vec<double> nan_if_bad{};
  for (; begin + kLanes<double> <= end; begin += kLanes<double>) {
    nan_if_bad += body(Vec<double>{}, begin);
  }
  bool finite = !any(nan_if_bad != 0);
  for (; begin < end; ++begin) finite &= body(0.0, begin) == 0;
  return finite;
}

template <class V>
struct Step {
  int64_t index;
  int64_t ended;  // The rollout's last step ends every trace, as a truncation would.
  V reward;
  V next_value;  // 0 if terminated
};

template <class V, class T>
inline Step<V> read_step(const Rollout<T>& rollout, int64_t t, int64_t env) {
  const int64_t i = t * rollout.envs + env, terminated = read_flags<V>(rollout.terminated + i);
  return {i, t + 1 == rollout.steps ? -1 : terminated | read_flags<V>(rollout.truncated + i),
          read<V>(rollout.rewards + i), where(terminated, V{}, read<V>(rollout.next_values + i))};
}

// Writes step t, and replaces `carry`, which step t + 1 left. Returns as `write` does.
template <Estimator Kind, class V, class T>
inline V step_back(const Rollout<T>& rollout, const ReturnOptions& options, int64_t t, int64_t env,
                   double* carry) {
  const auto [i, ended, reward, next_value] = read_step<V>(rollout, t, env);
  const double discount = options.discount, decay = options.trace_decay;
  V later = read<V>(carry);
  if constexpr (Kind == Estimator::kDiscounted || Kind == Estimator::kLambda) {
    if (Kind == Estimator::kLambda) later = (1 - decay) * next_value + decay * later;
    const V total = reward + discount * where(ended, next_value, later);
    write(carry, total);
    return write(rollout.returns + i, total);
  } else {
    const V value = read<V>(rollout.values + i), error = reward + discount * next_value - value;
    const V trace = discount * decay * where(ended, V{}, later);
    if constexpr (Kind == Estimator::kGae) {
      write(carry, error + trace);
      return write(rollout.advantages + i, error + trace);
    } else {
      V ratio = read<V>(rollout.ratios + i);
      ratio = ratio >= 0 ? ratio : V{} + kNaN;
      const V weight = min(V{} + options.max_ratio, ratio);
      const V correction = weight * error + min(V{} + options.max_trace_ratio, ratio) * trace;
      write(carry, correction);
      return write(rollout.returns + i, value + correction) +
             write(rollout.advantages + i, weight * (error + trace));
    }
  }
}

template <Estimator Kind, class T>
inline bool scan_back(const Rollout<T> rollout, const ReturnOptions options, int64_t begin,
                      int64_t end) {
  std::vector<double> carries(end - begin);
  bool finite = true;
  for (int64_t t = rollout.steps - 1; t >= 0; --t) {
    if (t % kStepsPerCheck == kStepsPerCheck - 1) check_interrupt();
    finite &= across(begin, end, [&](auto zero, int64_t env) {
      return step_back<Kind, decltype(zero)>(rollout, options, t, env, &carries[env - begin]);
    });
  }
  return finite;
}

// The n-step returns that start in the n steps from `first`, in two passes whatever n is. Each is
// the rest of this block of steps, and then a head of the next block.
template <class V, class T>
inline V sum_windows(const Rollout<T>& rollout, double discount, int64_t first, int64_t n,
                     int64_t env, double* heads) {
  const int64_t count = min(n, rollout.steps - first), last = first + count - 1;
  V sum{}, scale = V{} + 1, nan_if_bad{};
  for (int64_t k = 0; k < count; ++k) {
    if (k % kStepsPerCheck == kStepsPerCheck - 1) check_interrupt();
    V head = sum;
    if (last + k < rollout.steps) {
      const auto [i, ended, reward, next_value] = read_step<V>(rollout, last + k, env);
      if (k) sum += scale * reward, scale *= discount;
      head = sum + scale * next_value;
      sum = where(ended, head, sum);
      scale = where(ended, V{}, scale);
    }
    write(heads + k * kWidth<V>, head);
  }

  sum = V{}, scale = V{} + 1;
  for (int64_t k = count - 1; k >= 0; --k) {
    if (k % kStepsPerCheck == kStepsPerCheck - 1) check_interrupt();
    const auto [i, ended, reward, next_value] = read_step<V>(rollout, first + k, env);
    sum = reward + discount * where(ended, next_value, sum);
    scale = where(ended, V{}, discount * scale);
    nan_if_bad += write(rollout.returns + i, sum + scale * read<V>(heads + k * kWidth<V>));
  }
  return nan_if_bad;
}

// The return at flat index i, whose window stops short of the rollout's last step.
template <class V, class T>
inline V sum_short_window(const Rollout<T>& rollout, double discount, int64_t n, int64_t i) {
  V sum{};
  for (int64_t k = n - 1; k >= 0; --k) {
    const Step<V> step = read_step<V>(rollout, k, i);
    sum = step.reward +
          discount * (k == n - 1 ? step.next_value : where(step.ended, step.next_value, sum));
  }
  return write(rollout.returns + i, sum);
}

// Summed one by one, windows are independent, so that vectors can run along time too.
template <class T>
[[gnu::noinline, gnu::flatten]] bool sum_short_windows(const Rollout<T> rollout, double discount,
                                                       int64_t n, int64_t begin, int64_t end) {
  return across(begin, end, [&](auto zero, int64_t i) {
    return sum_short_window<decltype(zero)>(rollout, discount, n, i);
  });
}

template <class T>
[[gnu::flatten]] inline bool scan_windows(const Rollout<T> rollout, const ReturnOptions options,
                                          int64_t begin, int64_t end) {
  const int64_t n = min(options.n_step, rollout.steps), envs = rollout.envs;
  const int64_t short_steps = n <= kShortWindow ? rollout.steps - n : 0;
  const int64_t adjoining = end - begin == envs ? kStepsPerCheck : 1;
  bool finite = true;
  for (int64_t t = 0; t < short_steps; t += adjoining) {
    if (t && t % kStepsPerCheck == 0) check_interrupt();
    const int64_t last = min(t + adjoining, short_steps) - 1;
    finite &= sum_short_windows(rollout, options.discount, n, t * envs + begin, last * envs + end);
  }

  Array<double> heads(n * min<int64_t>(kLanes<double>, end - begin));
  for (int64_t first = short_steps; first < rollout.steps; first += n) {
    if (first % kStepsPerCheck < n) check_interrupt();
    finite &= across(begin, end, [&](auto zero, int64_t env) {
      return sum_windows<decltype(zero)>(rollout, options.discount, first, n, env, heads.data());
    });
  }
  return finite;
}

// The kernel of each Estimator, in their order.
template <class T>
inline constexpr decltype(&scan_windows<T>) kEstimators[] = {
    scan_back<Estimator::kDiscounted, T>, scan_windows<T>, scan_back<Estimator::kLambda, T>,
    scan_back<Estimator::kGae, T>, scan_back<Estimator::kVTrace, T>};

// A long row is read in stretches of four vectors, whose maxima do not wait for each other.
template <class Q>
inline constexpr int kStretch = 4 * kLanes<Q>;

template <class Q>
struct Peak {
  Q value;          // NaN if any of the row is.
  int64_t stretch;  // Where the first stretch that holds it begins.
};

template <class Q>
inline Peak<Q> short_peak(const Q* row, int64_t count) {
  constexpr Q kLowest = -std::numeric_limits<Q>::infinity();
  const int64_t whole = (count - 1) / kLanes<Q> * kLanes<Q>;
  Vec<Q> best = load_first(row + whole, count - whole, kLowest);
  auto unordered = best != best;
  for (int64_t a = 0; a < whole; a += kLanes<Q>) {
    const Vec<Q> q = load(row + a);
    best = max(best, q);
    unordered |= q != q;
  }
  return {any(unordered) ? Q(kNaN) : fold<Fold::kMax>(best), 0};
}

// The last stretch overlaps the one before. A sum is the cheapest way to notice a NaN, though an
// overflow can make one too.
template <class Q>
[[gnu::always_inline]] inline Peak<Q> find_peak(const Q* row, int64_t count) {
  if (count <= kStretch<Q>) return short_peak(row, count);
  using Place = Lane<decltype(Vec<Q>{} > 0)>;
  Vec<Q> best = splat(-std::numeric_limits<Q>::infinity()), sum{};
  Vec<Place> found{};
  const auto take = [&](int64_t first) {
    const Q* from = row + first;
    for (size_t line = 0; line < sizeof(Q) * kStretch<Q>; line += kCacheLine) {
      __builtin_prefetch(from + (kBytesAhead + line) / sizeof(Q));
    }
    const Vec<Q> a = load(from), b = load(from + kLanes<Q>);
    const Vec<Q> c = load(from + 2 * kLanes<Q>), d = load(from + 3 * kLanes<Q>);
    const Vec<Q> most = max(max(a, b), max(c, d));
    found = most > best ? splat(Place(first)) : found;
    best = max(most, best);
    sum += (a + b) + (c + d);
  };
  const int64_t last = count - kStretch<Q>;
  for (int64_t first = 0; first < last; first += kStretch<Q>) take(first);
  take(last);
  const Q top = any(sum != sum) ? short_peak(row, count).value : fold<Fold::kMax>(best);
  return {top, fold<Fold::kMin>(best == top ? found : splat(Place(last)))};
}

// A bit for each lane that equals `value`.
template <class Q>
inline uint64_t equal_lanes(Vec<Q> q, Q value) {
#if FASTRL_VECTOR_BYTES == 64
  if constexpr (sizeof(Q) == 4) return _mm512_cmpeq_ps_mask(q, splat(value));
  if constexpr (sizeof(Q) == 8) return _mm512_cmpeq_pd_mask(q, splat(value));
#elif FASTRL_VECTOR_BYTES == 32
  if constexpr (sizeof(Q) == 4) return _mm256_movemask_ps(__m256(q == value));
  if constexpr (sizeof(Q) == 8) return _mm256_movemask_pd(__m256d(q == value));
#else
  uint64_t bits = 0;
  for (int lane = 0; lane < kLanes<Q>; ++lane) bits |= (q[lane] == value) << lane;
  return bits;
#endif
}

// The first action of the best value, or -1 if that is not finite.
template <class Q>
inline int64_t best_action(const Q* row, int64_t count) {
  const auto [best, first] = find_peak(row, count);
  const int size = min<int64_t>(count, kStretch<Q>), whole = (size - 1) / kLanes<Q> * kLanes<Q>;
  uint64_t bits = equal_lanes(load_first(row + first + whole, size - whole, best), best) << whole;
  for (int a = 0; a < whole; a += kLanes<Q>) bits |= equal_lanes(load(row + first + a), best) << a;

  // Even if another thread has changed the row meanwhile, the action is in range.
  return std::isfinite(best) ? first + __builtin_ctzll(bits | uint64_t{1} << (size - 1)) : -1;
}

// Chooses for a tile of rows first, so that the chosen values come from memory together.
template <class T, class Q>
inline bool target_rows(const TargetBatch<T, Q> batch, int64_t begin, int64_t end) {
  constexpr int kTile = 32;
  const int64_t actions = batch.actions;
  bool finite = true;
  for (; begin < end; begin += kTile) {
    const int count = min<int64_t>(kTile, end - begin);
    int64_t chosen[kTile];
    for (int t = 0; batch.choosing_q && t < count; ++t) {
      chosen[t] = best_action(batch.choosing_q + (begin + t) * actions, actions);
      __builtin_prefetch(batch.next_q + (begin + t) * actions + chosen[t]);
    }
    for (int t = 0; t < count; ++t) {
      const int64_t i = begin + t;
      const Q* row = batch.next_q + i * actions;
      const double value = !batch.choosing_q ? find_peak(row, actions).value
                           : chosen[t] < 0   ? kNaN
                                             : row[chosen[t]];
      const double discount = batch.discounts ? batch.discounts[i] : batch.discount;
      const double target = batch.rewards[i] + discount * (batch.terminated[i] ? 0 : value);
      finite &= (write(batch.targets + i, target) == 0) & (discount >= 0) & (discount <= 1);
    }
  }
  return finite;
}
