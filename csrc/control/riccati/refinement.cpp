// The third stage of a Riccati solve, for a problem whose answer from doubling failed its check.
//
// The plant is rescaled and put in discrete time (sampled.h), and Newton's method refines X with a
// residual in double-double arithmetic (iterations.h). If that finds no stabilising solution,
// doubling restarts from other guesses, a solution with poles on the unit circle is sought
// (marginal.h), and last the basis is changed.

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "control/riccati/marginal.h"

namespace fastrl::riccati {
namespace {

struct Solution {
  Matrix X, gain;
  bool stable;
};

// 1 or -1 if the symmetric `weights` times that, plus `margin` on the diagonal, are positive
// definite. Otherwise 0.
int definite_sign(const Matrix& weights, double margin) {
  for (const int sign : {1, -1}) {
    if (least_pivot(sign * weights + margin * Matrix::identity(weights.rows())) > 0) return sign;
  }
  return 0;
}

Matrix joint_weights(const WidePlant& plant) {
  const int n = plant.B.high.rows(), m = plant.B.high.cols();
  Matrix joint(n + m, n + m);
  for (int i = 0; i < n; ++i) {
    std::copy_n(plant.Q.high[i], n, joint[i]);
    for (int j = 0; j < m; ++j) joint[i][n + j] = joint[n + j][i] = plant.N.high[i][j];
  }
  for (int j = 0; j < m; ++j) std::copy_n(plant.R.high[j], m, joint[n + j] + n);
  return joint;
}

// Looks for the stabilising solution and for a marginal one, by ever more costly means, until one
// of them is certain to be the answer.
class Search {
 public:
  Search(Time time, const Plant<Matrix>& plant)
      : problem_(time, time == Time::kDiscrete ? plant : slowed_down(plant)) {}

  std::optional<Solution> run(const Matrix& guess) {
    find_candidates(WideMatrix(scaling_.convert_cost(guess)));
    const bool significant = stabilising_ && stabilising_is_significant();
    if (!significant && marginal_) return finish(marginal_->X, false);
    if (!significant || !stabilising_->exact) {
      if (auto solution = solve_on_staircase()) return solution;
    }
    return significant ? finish(stabilising_->X, true) : std::nullopt;
  }

  // Says why run() found nothing. With unit weights, a solution exists just if (A, B) is
  // stabilisable, which tells a fault of the plant from a fault of the weights.
  Status diagnose() const {
    if (overflowed_ || sum_of_squares(plant_.A) > 1e100) return Status::kIllConditioned;
    const Matrix weights = joint_weights(given_);
    if (inputs() == 0 || definite_sign(weights, -kDefinite)) return Status::kUnstabilisable;
    const Plant<Matrix> plain{given_.A.high, given_.B.high, Matrix::identity(states()),
                              Matrix::identity(inputs()), Matrix(states(), inputs())};
    if (!Search(problem_.time, plain).run(NAN * plain.Q)) return Status::kUnstabilisable;
    if (singular(greedy(plant_, starts().front()))) return Status::kSingular;
    if (!definite_sign(weights, kDefinite)) return Status::kNoSolution;
    const bool has_free_input = discrete() && !definite_sign(plant_.R.high, -kDefinite);
    return has_free_input ? Status::kSingular : Status::kIllConditioned;
  }

 private:
  static constexpr double kDefinite = 1e-13;  // The margin in tests of definiteness.
  // Rounding in the data moves a solution about as far as rounding in doubling moved the guess. So
  // a guess with this relative error shows that the solution is well conditioned.
  static constexpr double kAccurateGuess = 1e-6;
  // A positive start forces every pole inside, even one that belongs on the circle, so must be
  // closer to show the same.
  static constexpr double kAccurateStart = 1e-11;
  // A closed loop that decays within this many squarings has no pole near the circle.
  static constexpr int kClearOfCircle = 14;
  // One that decays within this many has no pole within kStabilityMargin of it.
  static constexpr int kClearOfMargin = 28;
  // Relative distances, below which two answers are one solution, and above which they are two.
  static constexpr double kSameSolution = 1e-12;
  static constexpr double kOtherSolution = 1e-6;

  bool discrete() const { return problem_.time == Time::kDiscrete; }
  int states() const { return plant_.B.high.rows(); }
  int inputs() const { return plant_.B.high.cols(); }

  static bool singular(const Greedy<WideMatrix>& best) {
    return !(sum_of_squares(best.inverse_curvature) <= 1e52);
  }

  // Values of X to restart doubling from. These diagonals give every mode a cost, and are uneven so
  // that nothing cancels by symmetry.
  std::vector<WideMatrix> starts() const {
    Matrix start(states(), states());
    for (int i = 0; i < states(); ++i) start[i][i] = 1 + std::fmod(0.6180339887 * (i + 1), 1);
    if (const int sign = definite_sign(joint_weights(given_), kDefinite)) {
      return {WideMatrix(sign * start)};
    }
    return {WideMatrix(start), WideMatrix(-1 * start)};
  }

  // Sets stabilising_, marginal_, both or neither. Corrections are tried in double first, as
  // double-double costs ten times as much.
  void find_candidates(const WideMatrix& guess) {
    const WideMatrix zero(Matrix(states(), states()));
    try_stabilising<Matrix>(guess, kAccurateGuess);
    if (try_marginal<Matrix>(zero) || well_conditioned_) return;
    if (inputs() == 0 && !poles_within<WideMatrix>(plant_.A, 1.001)) return;
    if (try_starts<Matrix>() || try_discounts<Matrix>()) return;
    if (stabilising_ || try_starts<WideMatrix>() || marginal_) return;
    if (!discounts_solved_ && try_discounts<WideMatrix>()) return;
    for (const WideMatrix& start : starts()) {
      if (!marginal_) try_marginal<WideMatrix>(start);
    }
    if (!marginal_) try_marginal<WideMatrix>(zero);
  }

  // Each try_ method keeps what it finds, and returns whether that ends the search.
  template <class M>
  bool try_stabilising(const WideMatrix& guess, double accurate_step) {
    stabilising_ = refine_by_newton<M>(plant_, guess);
    well_conditioned_ =
        stabilising_ && std::is_same_v<M, Matrix> && stabilising_->first_step <= accurate_step;
    return well_conditioned_;
  }

  template <class M>
  bool try_marginal(const WideMatrix& start) {
    if (stabilising_ && stabilising_->squarings <= kClearOfCircle) return true;
    std::optional<Marginal> found = find_marginal<M>(problem_, start);
    if (!found) return false;
    marginal_ = std::move(found);
    if (!stabilising_) stabilising_ = refine_by_newton<M>(plant_, marginal_->X);
    return marginal_->conclusive;
  }

  template <class M>
  bool try_starts() {
    for (const WideMatrix& start : starts()) {
      std::optional<WideMatrix> X = start;
      // A second run starts from the first one's end, and so loses fewer digits.
      for (int run = 0; run < 2 && !stabilising_ && (X = double_until_decayed<M>(plant_, *X));
           ++run) {
        if (try_stabilising<M>(*X, kAccurateStart)) return true;
      }
    }
    return stabilising_ && stabilising_->squarings <= kClearOfCircle;
  }

  // A slight discount moves modes off the circle, and gives no cost to those that had none. From
  // the discounted solution, doubling converges to the least of the marginal solutions.
  template <class M>
  bool try_discounts() {
    for (const double shrink : {1 - 0x1p-6, 1 - 0x1p-12, 1 - 0x1p-24}) {
      if (marginal_) break;
      WidePlant discounted = plant_;
      discounted.A = WideMatrix(shrink * Matrix::identity(states())) * plant_.A;
      std::optional<WideMatrix> X = double_until_decayed<M>(discounted, starts().front());
      if (!X) continue;
      const std::optional<Refined> refined = refine_by_newton<M>(discounted, *X);
      if (!refined) continue;
      if (try_marginal<M>(refined->X)) return true;
      discounts_solved_ = true;
    }
    return false;
  }

  // Whether the data, and not their rounding, give the stabilising solution and set it apart from
  // the marginal one.
  bool stabilising_is_significant() const {
    const WideMatrix& X = stabilising_->X;
    const double gap = marginal_ ? relative_change(plant_, (X - marginal_->X).high, X.high) : 0;
    const bool distinct = marginal_ && gap > (marginal_->may_stabilise ? 0.1 : kSameSolution);
    if (distinct && gap > kOtherSolution && marginal_->conclusive) return false;
    if (well_conditioned_) return true;
    const double noise = sensitivity(plant_, X, problem_.perturbed());
    return noise <= (distinct ? 0.1 * std::min(gap, 1.0) : kMostSensitivity);
  }

  // The last resort, for an X whose eigenvalues lie too far apart even for 31 digits.
  std::optional<Solution> solve_on_staircase() {
    if (inputs() == 0) return std::nullopt;
    const Staircase basis(given_.A.high, given_.B.high);
    const WidePlant plant = basis.convert(plant_);
    for (const WideMatrix& start : starts()) {
      const std::optional<WideMatrix> guess = double_until_decayed<WideMatrix>(plant, start);
      const auto found = guess ? refine_by_newton<WideMatrix>(plant, *guess) : std::nullopt;
      if (!found) continue;
      std::vector<WidePlant> others = problem_.perturbed();
      for (WidePlant& other : others) other = basis.convert(other);
      const Greedy<WideMatrix> best = greedy(basis.convert(given_), found->X, problem_.time);
      if (singular(best) || sensitivity(plant, found->X, others) > kMostSensitivity) break;
      return restore(basis.restore_cost(found->X), basis.restore_gain(best.gain), true);
    }
    return std::nullopt;
  }

  std::optional<Solution> finish(const WideMatrix& X, bool stabilising) {
    const Greedy<WideMatrix> best = greedy(given_, X, problem_.time);
    return singular(best) ? std::nullopt : restore(X, best.gain, stabilising);
  }

  // Judges the gain and the loop as the caller gets them: rounding to double can destabilise them.
  bool clearly_stable(const WideMatrix& gain) const {
    if (inputs() == 0 || (well_conditioned_ && stabilising_->squarings <= kClearOfMargin))
      return true;
    WidePlant loop = given_;
    loop.A = WideMatrix((given_.A - given_.B * WideMatrix(gain.high)).high);
    const double margin = discrete() ? kStabilityMargin : kAxisMargin;
    return poles_within<WideMatrix>(problem_.sample(loop).A, 1 - margin);
  }

  std::optional<Solution> restore(const WideMatrix& X, const WideMatrix& gain, bool stabilising) {
    const bool stable = stabilising && clearly_stable(gain);
    Solution solution{scaling_.restore_cost(X.high), scaling_.restore_gain(gain.high), stable};
    overflowed_ = sum_of_squares(0 * solution.X) + sum_of_squares(0 * solution.gain) != 0;
    return overflowed_ ? std::nullopt : std::optional(std::move(solution));
  }

  const Sampled problem_;
  const Scaling& scaling_ = problem_.scaling;
  const WidePlant &given_ = problem_.given, &plant_ = problem_.plant;
  std::optional<Refined> stabilising_;
  std::optional<Marginal> marginal_;
  bool well_conditioned_ = false;  // Whether stabilising_ is known to be so.
  bool discounts_solved_ = false;
  bool overflowed_ = false;
};

// Up to rounding, in any units.
bool is_singular(const Matrix& weights) { return !(overlap(weights, inverse(weights)) < 0x1p50); }

}  // namespace

void solve_by_refinement(Time time, const Problems& problems, int64_t index, const Solutions& out) {
  check_entries(problems, index);
  const int64_t n = problems.states, m = problems.inputs;
  double* const X = out.cost_to_go + index * n * n;
  double* const K = out.gain ? out.gain + index * m * n : nullptr;
  const Matrix guess = Matrix::from(X, n, n);
  std::fill_n(X, n * n, NAN);
  if (K) std::fill_n(K, m * n, NAN);

  const Plant<Matrix> plant = load_plant<Matrix>(problems, index);
  if (time == Time::kContinuous && is_singular(plant.R)) {
    out.statuses[index] = Status::kSingularR;
    return;
  }
  Search search(time, plant);
  if (const std::optional<Solution> solution = search.run(guess)) {
    out.statuses[index] = solution->stable ? Status::kStable : Status::kMarginal;
    solution->X.copy_to(X, n, n);
    if (K) solution->gain.copy_to(K, m, n);
  } else {
    out.statuses[index] = search.diagnose();
  }
}

}  // namespace fastrl::riccati
