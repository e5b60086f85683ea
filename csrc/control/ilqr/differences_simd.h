// The loops over all the points of a run of probes. They are plain, and the compiler vectorises
// them.

using namespace ilqr;

// Adds a share of second differences over probe n of axes a and b. Leaves out what rounding can
// have made, and the NaN of a corner outside the function's domain. Returns whether any is left.
bool add_entry(Probes& p, int a, int b, int n, double share, const double* differences,
               const Array2d* weights, Expansion& expansion) {
  double sums[kMostPoints];
  bool any = false;
  const int64_t first_weight = p.first + (p.function.role == Function::kDynamics);
  for (int j = 0; j < p.function.outputs; ++j) {
    const double *row = differences + j * p.count, *values = p.values() + j * p.count;
    const auto excess = [&](int k) {
      return std::abs(row[k]) - 4 * DBL_EPSILON * std::abs(values[k]);
    };
    if (none_exceeds(p.count, excess)) continue;
    if (!std::exchange(any, true)) std::fill_n(sums, p.count, 0.0);
    for (int k = 0; k < p.count; ++k) {
      const double difference = row[k], shown = excess(k) > 0 ? difference : 0;
      sums[k] += weights ? (*weights)[first_weight + k][j] * shown : shown;
    }
  }
  if (!any) return false;
  const auto offset = [&](int i, int k) {
    return p.steps(i)[k] * p.multiple(n, p.one_sided(i)[k]);
  };
  for (int k = 0; k < p.count; ++k) sums[k] *= share / (offset(a, k) * offset(b, k));
  for (int k = 0; k < p.count; ++k) {
    expansion.hessian(p.first + k, b, a) = expansion.hessian(p.first + k, a, b) += sums[k];
  }
  return true;
}

// Functions couple few axes. Moving along all at once, and then leaving out one after another,
// shows at every point which are coupled to an earlier one.
std::vector<int> find_coupled(Probes& p) {
  double *const apart = p.scratch(0), *const sizes = p.scratch(1);
  double *with = p.scratch(2), *without = p.scratch(3);
  for (int at = 0; at < p.size; ++at) apart[at] = 0, sizes[at] = std::abs(p.values()[at]);
  for (int i = 0; i < p.function.axes; ++i) {
    if (*p.steps(i) == 0) continue;
    // An output that sums large terms rounds as they do. Far from 0 they mostly cancel exactly.
    const double term = 1 + std::min(p.axes[i].largest / std::abs(*p.steps(i)), 4096.0);
    const double* alone = p.changes(i, 0);
    for (int at = 0; at < p.size; ++at)
      apart[at] += alone[at], sizes[at] += term * std::abs(alone[at]);
    p.move(i, 0, p.count, 0);
  }
  const auto differ = [&](const double* a, const double* b) {
    return !none_exceeds(
        p.size, [&](int at) { return std::abs(a[at] - b[at]) - 8 * DBL_EPSILON * sizes[at]; });
  };

  std::vector<int> coupled;
  p.evaluate(0, p.count, with);
  for (int i = p.function.axes - 1; i > 0 && differ(with, apart); --i) {
    if (*p.steps(i) == 0) continue;
    p.move_back(i, 0, p.count), p.evaluate(0, p.count, without);
    const double* alone = p.changes(i, 0);
    for (int at = 0; at < p.size; ++at) with[at] -= alone[at], apart[at] -= alone[at];
    if (differ(with, without)) coupled.push_back(i);
    std::swap(with, without);
  }
  for (int i = 0; i < p.function.axes; ++i) p.move_back(i, 0, p.count);
  return coupled;
}

[[gnu::flatten]] void take_slopes(Probes& p, int i, double step, bool two, Expansion& expansion) {
  p.set_steps(i, 0, p.count, step, 0, 1);
  if (step == 0) return;
  two ? p.take(i, 0, p.count, {0, 1}) : p.take(i, 0, p.count, {0});
  const double *near = p.changes(i, 0), *far = p.changes(i, two), inverse = 1 / step;
  double* const slopes = p.scratch(0);
  for (int at = 0; at < p.size;) {
    for (int k = 0; k < p.count; ++k, ++at) {
      const double rise =
          two ? (0.5 + 1.5 * p.one_sided(i)[k]) * near[at] - 0.5 * far[at] : near[at];
      slopes[at] = rise * std::copysign(inverse, p.steps(i)[k]);
    }
  }
  p.write_slopes(i, slopes, expansion);
}

[[gnu::flatten]] void take_hessian(Probes& p, const Array2d* weights, Expansion& expansion) {
  double* const second = p.scratch(0);
  for (int i = 0; i < p.function.axes; ++i) {
    if (*p.steps(i) == 0) continue;
    const double *near = p.changes(i, 0), *far = p.changes(i, 1), *sided = p.one_sided(i);
    for (int at = 0; at < p.size;) {
      for (int k = 0; k < p.count; ++k, ++at)
        second[at] = far[at] - p.multiple(1, sided[k]) * near[at];
    }
    add_entry(p, i, i, 0, 1, second, weights, expansion);
  }

  // A cross term is what two moves together add to their separate effects, at two corners.
  for (const int a : find_coupled(p)) {
    for (int b = 0; b < a; ++b) {
      for (int n = 0; n < 2 && *p.steps(b) != 0; ++n) {
        p.move(a, 0, p.count, n), p.move(b, 0, p.count, n), p.evaluate(0, p.count, second);
        for (int at = 0; at < p.size; ++at) second[at] -= p.changes(a, n)[at] + p.changes(b, n)[at];
        if (!add_entry(p, a, b, n, 0.5, second, weights, expansion)) break;
      }
      p.move_back(b, 0, p.count);
    }
    p.move_back(a, 0, p.count);
  }
}
