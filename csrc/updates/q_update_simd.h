// The update itself, and the loop that keeps many cache misses in flight ahead of it.

// The largest value in a row of at least `Lanes` values, or NaN if it holds one. The last vector
// overlaps the one before, which a maximum does not mind; a masked load would touch one more line.
template <int Lanes, class T>
inline T row_max(const T* row, int64_t actions) {
  if constexpr (Lanes == 1) {
    T best = row[0];
    for (int64_t a = 1; a < actions; ++a) {
      if (std::isnan(row[a])) return NAN;
      best = max(row[a], best);
    }
    return best;
  } else {
    const auto first = load<T, Lanes>(row), last = load<T, Lanes>(row + actions - Lanes);
    auto best = max(first, last);
    auto unordered = (first != first) | (last != last);
    if constexpr (Lanes == kLanes<T>) {
      for (int64_t a = Lanes; a < actions - Lanes; a += Lanes) {
        const auto values = load(row + a);
        best = max(best, values);
        unordered |= values != values;
      }
    }
    return any(unordered) ? NAN : fold<Fold::kMax>(best);
  }
}

// The value of the next `state` in the rule's target, or NaN if a value that it depends on is NaN.
template <int Lanes, fastrl_rule Kind, class T>
inline double next_value(const Rule<T>& rule, int64_t state, int64_t next_action) {
  const T* row = rule.row(state);
  if constexpr (Kind == FASTRL_SARSA) return row[next_action];
  const double best = row_max<Lanes>(row, rule.actions);
  if constexpr (Kind == FASTRL_EXPECTED_SARSA) {
    double sum = 0;
    int64_t allowed = 0;
    for (int64_t a = 0; a < rule.actions; ++a) {
      if (row[a] != -INFINITY) sum += row[a], ++allowed;
    }
    return (1 - rule.target.epsilon) * best + rule.target.epsilon * (sum / allowed);
  } else if constexpr (Kind == FASTRL_DOUBLE_Q) {
    int64_t first = 0;
    for (int64_t a = rule.actions; a--;) first = row[a] >= best ? a : first;
    const T* other = static_cast<const T*>(rule.target.other) + state * rule.actions;
    return std::isfinite(best) ? other[first] : best;
  }
  return best;
}

// Applies transitions `begin` to `end`. Stops at the first that is out of range or whose result is
// not finite, and returns its index.
template <int Lanes, class T, fastrl_rule Kind = FASTRL_Q_LEARNING>
int64_t update_rows(const Rule<T>& given, const fastrl_transitions& columns, int64_t begin,
                    int64_t end, T* overwritten, double* errors) {
  const Rule<T> rule = given;  // Copies, which no store to the table can alias.
  const fastrl_transitions batch = columns;
  constexpr int64_t kAhead = 24;
  const int64_t prefetch_end = rule.bytes() > kCachedBytes ? batch.count - kAhead : 0;
  for (int64_t i = begin; i < end; ++i) {
    if (i < prefetch_end) {
      rule.prefetch_row(batch.next_state[i + kAhead]);
      rule.prefetch(batch.state[i + kAhead], batch.action[i + kAhead]);
    }
    const fastrl_transition step = transition(batch, i);
    const int64_t next_action = Kind == FASTRL_SARSA ? rule.target.next_action[i] : 0;
    if (!rule.contains(step.state, step.action) || !rule.contains(step.next_state, next_action)) {
      return i;
    }
    const double future = next_value<Lanes, Kind>(rule, step.next_state, next_action);
    T& value = rule.row(step.state)[step.action];
    const T before = value;
    const double error = step.reward + (step.terminated ? 0.0 : rule.discount * future) - before;
    const T after = before + rule.learning_rate * error;
    if (!std::isfinite(after)) return i;
    value = after;
    overwritten[i] = before;
    if (errors) errors[i] = error;
  }
  return end;
}

// update_rows on the widest vector that a row fills.
template <class T, int Lanes = kLanes<T>>
int64_t update_range(const Rule<T>& rule, const fastrl_transitions& batch, int64_t begin,
                     int64_t end, T* overwritten, double* errors) {
  if constexpr (Lanes * sizeof(T) < 16) {
    return update_rows<1>(rule, batch, begin, end, overwritten, errors);
  } else if (rule.actions < Lanes) {
    return update_range<T, Lanes / 2>(rule, batch, begin, end, overwritten, errors);
  } else {
    return update_rows<Lanes>(rule, batch, begin, end, overwritten, errors);
  }
}
