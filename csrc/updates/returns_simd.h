// Time is a chain, so vectors run across environments. V is a Vec<double>, or a double for the
// environments left over.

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

// Returns 0 if what it wrote is finite, and else NaN.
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
    int64_t env = begin;
    for (; env + kLanes<double> <= end; env += kLanes<double>) {
      finite &=
          !any(step_back<Kind, Vec<double>>(rollout, options, t, env, &carries[env - begin]) != 0);
    }
    for (; env < end; ++env) {
      finite &= step_back<Kind, double>(rollout, options, t, env, &carries[env - begin]) == 0;
    }
  }
  return finite;
}

// The n-step returns that start in the n steps from `first`, in two passes whatever n is. Each is
// the rest of this block of steps, and then a head of the next block.
template <class V, class T>
inline V sum_windows(const Rollout<T>& rollout, double discount, int64_t first, int64_t n,
                     int64_t env, double* heads) {
  const int64_t count = min(n, rollout.steps - first), last = first + count - 1;
  V sum{}, scale = V{} + 1, faults{};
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
    faults += write(rollout.returns + i, sum + scale * read<V>(heads + k * kWidth<V>));
  }
  return faults;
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
inline bool sum_short_windows(const Rollout<T> rollout, double discount, int64_t n, int64_t begin,
                              int64_t end) {
  Vec<double> faults{};
  for (; begin + kLanes<double> <= end; begin += kLanes<double>) {
    faults += sum_short_window<Vec<double>>(rollout, discount, n, begin);
  }
  for (; begin < end; ++begin) faults += sum_short_window<double>(rollout, discount, n, begin);
  return !any(faults != 0);
}

template <class T>
inline bool scan_windows(const Rollout<T> rollout, const ReturnOptions options, int64_t begin,
                         int64_t end) {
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
    int64_t env = begin;
    for (; env + kLanes<double> <= end; env += kLanes<double>) {
      finite &= !any(
          sum_windows<Vec<double>>(rollout, options.discount, first, n, env, heads.data()) != 0);
    }
    for (; env < end; ++env) {
      finite &= sum_windows<double>(rollout, options.discount, first, n, env, heads.data()) == 0;
    }
  }
  return finite;
}

template <class T>
inline bool estimate_envs(const Rollout<T>& rollout, const ReturnOptions& options, int64_t begin,
                          int64_t end) {
  switch (options.estimator) {
    case Estimator::kDiscounted:
      return scan_back<Estimator::kDiscounted>(rollout, options, begin, end);
    case Estimator::kLambda:
      return scan_back<Estimator::kLambda>(rollout, options, begin, end);
    case Estimator::kGae:
      return scan_back<Estimator::kGae>(rollout, options, begin, end);
    case Estimator::kVTrace:
      return scan_back<Estimator::kVTrace>(rollout, options, begin, end);
    default:
      return scan_windows(rollout, options, begin, end);
  }
}

// NaN if any of the row is.
template <class Q>
inline Q row_max(const Q* row, int64_t count) {
  constexpr Q kLowest = -std::numeric_limits<Q>::infinity();
  const int64_t whole = (count - 1) / kLanes<Q> * kLanes<Q>;
  Vec<Q> best = load_first(row + whole, count - whole, kLowest);
  auto unordered = best != best;
  for (int64_t a = 0; a < whole; a += kLanes<Q>) {
    const Vec<Q> q = load(row + a);
    best = max(best, q);
    unordered |= q != q;
  }
  return any(unordered) ? Q(kNaN) : fold<Fold::kMax>(best);
}

// The first action of the best value, or -1 if that is not finite.
template <class Q>
inline int64_t best_action(const Q* row, int64_t count) {
  const Q best = row_max(row, count);
  if (!std::isfinite(best)) return -1;
  int64_t first = 0;
  while (first + kLanes<Q> < count && !any(load(row + first) == best)) first += kLanes<Q>;
  int64_t action = first;
  for (int64_t a = min(count, first + kLanes<Q>) - 1; a >= first; --a) {
    action = row[a] == best ? a : action;
  }
  return action;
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
    }
    for (int t = 0; t < count; ++t) {
      const int64_t i = begin + t;
      const Q* row = batch.next_q + i * actions;
      const double value = !batch.choosing_q ? row_max(row, actions)
                           : chosen[t] < 0   ? kNaN
                                             : row[chosen[t]];
      const double discount = batch.discounts ? batch.discounts[i] : batch.discount;
      const double target = batch.rewards[i] + discount * (batch.terminated[i] ? 0 : value);
      finite &= (write(batch.targets + i, target) == 0) & (discount >= 0) & (discount <= 1);
    }
  }
  return finite;
}
