// The dual active-set method. Multipliers stay within their limits and keep the active bounds
// exact, while the worst of the others is brought in.

#include "control/mpc/rows_simd.h"

using namespace mpc;
using Ending = Condensed::Ending;

class DualMethod {
 public:
  explicit DualMethod(Condensed& condensed)
      : qp_(condensed),
        root_(qp_.inverse_root),
        coupling_(qp_.by_active[0]),
        projected_(qp_.by_active[1]),
        direction_(qp_.direction) {
    for (int a = 0; a < count(); ++a) std::fill_n(root_[a], root_.stride(), 0);
    qp_.active.clear();
    qp_.by_active.clear();
  }

  Ending run(const std::vector<Hold>& guess) {
    start_from(guess);
    for (int additions = 0; additions < 2 * Condensed::kMostActive && !is_full(); ++additions) {
      update_values();
      qp_.entering = find_worst();
      if (qp_.entering >= 0) {
        if (!enforce(qp_.entering)) return Ending::kConflict;
        continue;
      }
      correct_multipliers(qp_.values);  // Removes the rounding that the steps have gathered.
      for (int a = 0; a < count(); ++a) qp_.multipliers[a] = std::max(qp_.multipliers[a], 0.0);
      return Ending::kMinimum;
    }
    return Ending::kAbandoned;
  }

 private:
  int count() const { return qp_.active.size(); }
  bool is_full() const { return count() + 1 >= Condensed::kMostActive; }
  double excess(int at, const double* values) const {
    return at % 2 ? values[at / 2] - qp_.upper[at / 2] : qp_.lower[at / 2] - values[at / 2];
  }
  double most_force(int at) const { return qp_.most_forces[at / 2]; }

  // Takes what is independent of the guess, and then drops bounds until no multiplier is wrong.
  void start_from(const std::vector<Hold>& guess) {
    for (int at = 0; at < 2 * qp_.quantities && !is_full(); ++at) {
      if (guess[at] == Hold::kOff || std::isinf(qp_.bounds.limits[at])) continue;
      if (guess[at] == Hold::kYielding && std::isfinite(most_force(at))) {
        yield(at);
      } else if (const double freedom = project(at); freedom > 0) {
        add(at, freedom);
      }
    }
    for (bool dropped = true; dropped;) {
      std::fill_n(qp_.multipliers, count(), 0);
      correct_multipliers(qp_.unforced);
      dropped = false;
      for (int a = count() - 1; a >= 0; --a) {
        const int at = qp_.active[a];
        const double multiplier = qp_.multipliers[a];
        if (multiplier >= 0 && multiplier <= most_force(at)) continue;
        drop(a), dropped = true;
        if (multiplier > most_force(at)) yield(at);
      }
    }
  }

  // Makes the most force of a bound that is not active part of the unforced path.
  void yield(int at) {
    const int j = at / 2, side = qp_.yields[j] += Bounds::sign(at);
    add_multiple(-Bounds::sign(at) * most_force(at), qp_.compliance(j), qp_.quantities,
                 qp_.unforced);
    const double ends[] = {-INFINITY, qp_.bounds.limits[2 * j], qp_.bounds.limits[2 * j + 1],
                           INFINITY};
    qp_.lower[j] = ends[side + 1], qp_.upper[j] = ends[side + 2];
  }

  // out = the sum of weights[a] times row a of J, in the columns that are in use.
  void sum_root_rows(const double* weights, double* out) const {
    for (int c = 0; c < count(); c += kLineDoubles) {
      Vec<double> sums[kVectors] = {};
      for (int a = 0; a < count(); ++a) {
        for (int v = 0; v < kVectors; ++v) {
          sums[v] = mul_add(splat(weights[a]), load(root_[a] + c + v * kLanes<double>), sums[v]);
        }
      }
      for (int v = 0; v < kVectors; ++v) store(out + c + v * kLanes<double>, sums[v]);
    }
  }

  // Sets the direction to J'J times the coupling, and returns the square of J times it.
  double apply_inverse() {
    for (int a = 0; a < count(); ++a) projected_[a] = dot(root_[a], coupling_, count());
    sum_root_rows(projected_, direction_);
    double squares = 0;
    for (int a = 0; a < count(); ++a) squares += projected_[a] * projected_[a];
    return squares;
  }

  // Sets the direction in which the active multipliers fall as that of bound `at` rises. Returns
  // how fast its excess then falls, which is 0 if the active bounds leave it no freedom.
  double project(int at) {
    const double* compliance = qp_.compliance(at / 2);
    for (int a = 0; a < count(); ++a) {
      const int other = qp_.active[a];
      coupling_[a] = Bounds::sign(at) * Bounds::sign(other) * compliance[other / 2];
    }
    const double freedom = compliance[at / 2] - apply_inverse();
    return freedom > 1e-12 * compliance[at / 2] ? freedom : 0;
  }

  void correct_multipliers(const double* values) {
    for (int a = 0; a < count(); ++a) coupling_[a] = excess(qp_.active[a], values);
    apply_inverse();
    for (int a = 0; a < count(); ++a) qp_.multipliers[a] += direction_[a];
  }

  // Takes what project() found.
  void add(int at, double freedom) {
    const double scale = 1 / std::sqrt(freedom);
    double* row = root_[count()];
    for (int a = 0; a < count(); ++a) row[a] = -scale * direction_[a];
    row[count()] = scale;
    qp_.active.push_back(at);
    qp_.inverse_units[at / 2] *= -1;
  }

  // A reflection gathers column `gone` of J into the last row, and both are then left out.
  void drop(int gone) {
    const int last = count() - 1;
    double *v = projected_, squares = 0;
    for (int a = 0; a <= last; ++a) v[a] = root_[a][gone], squares += v[a] * v[a];
    const double norm = std::copysign(std::sqrt(squares), v[last]);
    v[last] += norm;
    sum_root_rows(v, direction_);
    const double factor = -1 / (norm * v[last]);
    for (int a = 0; a < last; ++a) add_multiple(factor * v[a], direction_, count(), root_[a]);
    for (int a = 0; a < last; ++a) root_[a][gone] = root_[a][last], root_[a][last] = 0;
    std::fill_n(root_[last], root_.stride(), 0);

    qp_.inverse_units[qp_.active[gone] / 2] *= -1;
    qp_.active[gone] = qp_.active[last], qp_.multipliers[gone] = qp_.multipliers[last];
    qp_.active.pop_back();
  }

  void update_values() {
    const double* compliances[Condensed::kMostActive];
    for (int a = 0; a < count(); ++a) {
      compliances[a] = qp_.compliance(qp_.active[a] / 2);
      projected_[a] = -Bounds::sign(qp_.active[a]) * qp_.multipliers[a];
    }
    for (int j = 0; j < qp_.quantities; j += kLineDoubles) {
      Vec<double> sums[kVectors];
      for (int v = 0; v < kVectors; ++v) sums[v] = load(qp_.unforced + j + v * kLanes<double>);
      for (int a = 0; a < count(); ++a) {
        for (int v = 0; v < kVectors; ++v) {
          const Vec<double> response = load(compliances[a] + j + v * kLanes<double>);
          sums[v] = mul_add(splat(projected_[a]), response, sums[v]);
        }
      }
      for (int v = 0; v < kVectors; ++v) store(qp_.values + j + v * kLanes<double>, sums[v]);
    }
  }

  // The bound with the largest excess in its unit, or -1 if none is exceeded by more than rounding.
  int find_worst() const {
    double* scores = qp_.by_quantity[0];
    Vec<double> most{};
    for (int j = 0; j < qp_.quantities; j += kLanes<double>) {
      const Vec<double> value = load(qp_.values + j);
      const Vec<double> beyond = max(value - load(qp_.upper + j), load(qp_.lower + j) - value);
      const Vec<double> noise = 1e-14 * (abs(value) + abs(load(qp_.unforced + j)));
      const Vec<double> score = max(beyond - noise, Vec<double>{}) * load(qp_.inverse_units + j);
      store(scores + j, score);
      most = max(score, most);
    }
    const double worst = fold<Fold::kMax>(most);
    const int j = std::find(scores, scores + qp_.quantities, worst) - scores;
    return worst > 0 && j < qp_.quantities ? 2 * j + (qp_.values[j] > qp_.upper[j]) : -1;
  }

  // Raises the multiplier of bound `at` until that holds or yields, and drops each active bound
  // whose own meets a limit on the way. Returns false if nothing seems able to end that.
  bool enforce(int at) {
    for (double left = excess(at, qp_.values), multiplier = 0;;) {
      const double freedom = project(at), until_yield = most_force(at) - multiplier;
      double length = std::min(freedom > 0 ? left / freedom : INFINITY, until_yield);
      int blocking = -1;
      for (int a = 0; a < count(); ++a) {
        const double now = qp_.multipliers[a], speed = std::abs(direction_[a]);
        const double room = direction_[a] > 0 ? now : most_force(qp_.active[a]) - now;
        if (speed > 0 && room < length * speed) length = room / speed, blocking = a;
      }
      if (!std::isfinite(length)) return false;
      for (int a = 0; a < count(); ++a) qp_.multipliers[a] -= length * direction_[a];
      multiplier += length, left -= length * freedom;
      if (blocking < 0) {
        qp_.multipliers[count()] = multiplier;
        return length == until_yield ? yield(at) : add(at, freedom), true;
      }
      if (direction_[blocking] < 0) yield(qp_.active[blocking]);
      drop(blocking);
    }
  }

  Condensed& qp_;
  Array2d& root_;  // It is 0 outside the rows and columns in use.
  double *const coupling_, *const projected_, *const direction_;
};

inline Ending minimise_dual(Condensed& condensed, const std::vector<Hold>& guess) {
  return DualMethod(condensed).run(guess);
}
