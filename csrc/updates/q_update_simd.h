// The update itself, and the loop that keeps many cache misses in flight ahead of it.

// The largest value in a row, or NaN if it holds one.
template <class T>
inline T row_max(const T* row, int64_t actions) {
  constexpr T kLowest = -std::numeric_limits<T>::infinity();
  if (actions <= kLanes<T>) {
    const Vec<T> values = load_first(row, actions, kLowest);
    return any(values != values) ? NAN : fold<Fold::kMax>(values);
  }
  // The last vector overlaps the one before, which a maximum does not mind.
  Vec<T> best = load(row + actions - kLanes<T>);
  auto unordered = best != best;
  for (int64_t a = 0; a < actions - kLanes<T>; a += kLanes<T>) {
    const Vec<T> values = load(row + a);
    best = max(best, values);
    unordered |= values != values;
  }
  return any(unordered) ? NAN : fold<Fold::kMax>(best);
}

// Returns false, having written nothing, if the step is out of range or its result is not finite.
template <class T>
inline bool try_update(const Rule<T>& rule, const fastrl_transition& step, T& before,
                       double& error) {
  if (!rule.contains(step.state, step.action) || !rule.contains(step.next_state, 0)) return false;
  const double best = row_max(rule.row(step.next_state), rule.actions);
  T& value = rule.row(step.state)[step.action];
  before = value;
  error = step.reward + (step.terminated ? 0.0 : rule.discount * best) - before;
  const T after = before + rule.learning_rate * error;
  if (!std::isfinite(after)) return false;
  value = after;
  return true;
}

// Applies transitions `begin` to `end`, and returns the index of the first that it could not.
template <class T>
int64_t update_range(const Rule<T> rule, const fastrl_transitions batch, int64_t begin, int64_t end,
                     T* overwritten, double* errors) {
  constexpr int64_t kAhead = 24;
  for (int64_t i = begin; i < end; ++i) {
    if (i + kAhead < batch.count) {
      rule.prefetch(batch.next_state[i + kAhead], 0);
      rule.prefetch(batch.next_state[i + kAhead], rule.actions - 1);
      rule.prefetch(batch.state[i + kAhead], batch.action[i + kAhead]);
    }
    double error;
    if (!try_update(rule, transition(batch, i), overwritten[i], error)) return i;
    if (errors) errors[i] = error;
  }
  return end;
}
