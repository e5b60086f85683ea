// The first two stages of a Riccati solve: doubling from X = 0, and the check of its answer.
//
// M is a Matrix, a Tile or Lanes. On Lanes, each number and each comparison is a vector with a lane
// for each problem, so a loop goes on while `any` problem needs it.

#include "base/tile_simd.h"
#include "control/riccati/steps_simd.h"

inline bool any(bool holds) { return holds; }

template <class M>
struct DoublingResult {
  M X, gain;
  decltype(sum_of_squares(X) < 0) passed;  // The check's result: a bool, or a mask of lanes.
};

template <class M>
inline M double_until_converged(Doubling<M>& doubling) {
  for (int step = 0; step < kPlainDoublings; ++step) {
    const M added = doubling.extend_cost();
    if (step >= 2 && !any(relative_size(added, doubling.H, kTiny) > kConverged)) break;
    doubling.extend_dynamics();
  }
  return symmetric_part(doubling.H);
}

// Needs an invertible R. A cross term is absorbed by the change of input u <- u - R^-1 N'x.
template <class M>
inline M double_from_zero(const Plant<M>& plant, bool has_cross_term) {
  const auto& [A, B, Q, R, N] = plant;
  const M R_inverse = inverse(R), B_over_R = B * R_inverse;
  Doubling<M> doubling{A, B_over_R * transpose(B), Q};
  if (has_cross_term) {
    const M Nt = transpose(N);
    doubling.A = A - B_over_R * Nt;
    doubling.H = Q - N * (R_inverse * Nt);
  }
  return double_until_converged(doubling);
}

// Makes `weights` symmetric, and returns whether they nearly were.
template <class M>
inline auto symmetrise(M& weights) {
  const M given = std::exchange(weights, symmetric_part(weights));
  return relative_size(given - weights, weights, kTiny) <= kAsymmetry / 2;
}

// Whether the closed loop is stable, and X is its cost. One power sum shows both: the powers must
// decay, and the residual, summed along the loop, estimates the error of X.
template <class M>
inline auto is_cost_of_gain(const Plant<M>& plant, const M& gain, const M& X) {
  ClosedLoop<M> loop = close_loop(plant, gain, X);
  PowerSum<M> error{std::move(loop.dynamics), std::move(loop.cost) - X};
  for (int k = 0; k < kCheckSquarings && any(sum_of_squares(error.power) > kDecayed); ++k) {
    error.step();
  }
  return sum_of_squares(error.power) <= kDecayed &&
         relative_size(error.sum, X, kTiny) <= kCheckTolerance;
}

// X passes the check if it is the cost of its greedy gain, and R + B'XB was inverted accurately.
// Asymmetric weights and numbers that are not finite never pass, so refinement reports them.
template <class M>
inline DoublingResult<M> solve_by_doubling(Plant<M>& plant, bool has_cross_term) {
  const auto symmetric_Q = symmetrise(plant.Q), symmetric_R = symmetrise(plant.R);
  M X = double_from_zero(plant, has_cross_term);
  auto [S, inverse_curvature, gain] = greedy(plant, X);
  const auto passed = symmetric_Q && symmetric_R && is_cost_of_gain(plant, gain, X) &&
                      relative_size(S * inverse_curvature * S - S, S, kTiny) <= kCheckTolerance;
  return {std::move(X), std::move(gain), passed};
}

// These kernels solve problems `begin` to `end`, and mark those that fail with kNeedsRefinement.

template <class M>
void solve_one_by_one(const Problems& p, int64_t begin, int64_t end, const Solutions& out) {
  const int n = p.states, m = p.inputs;
  for (int64_t i = begin; i < end; ++i) {
    Plant<M> plant = load_plant<M>(p, i);
    const DoublingResult<M> answer = solve_by_doubling(plant, p.N.data);
    answer.X.copy_to(out.cost_to_go + i * n * n, n, n);
    if (out.gain) answer.gain.copy_to(out.gain + i * m * n, m, n);
    out.statuses[i] = answer.passed ? Status::kStable : kNeedsRefinement;
  }
}

inline void solve_on_tiles(const Problems& p, int64_t begin, int64_t end, const Solutions& out) {
  if (p.size() <= 4) return solve_one_by_one<Tile<4>>(p, begin, end, out);
  solve_one_by_one<Tile<8>>(p, begin, end, out);
}

template <int Size>
void solve_on_lanes(const Problems& p, int64_t begin, int64_t end, const Solutions& out) {
  using M = Lanes<Size>;
  const int n = p.states, m = p.inputs;
  for (int64_t i = begin; i < end; i += kLanes<double>) {
    const int count = std::min<int64_t>(kLanes<double>, end - i);
    Plant<M> plant{
        M::from(p.A[i], p.A.stride, count, n, n), M::from(p.B[i], p.B.stride, count, n, m),
        M::from(p.Q[i], p.Q.stride, count, n, n), M::from(p.R[i], p.R.stride, count, m, m, 1),
        M::from(p.N[i], p.N.stride, count, n, m)};
    const DoublingResult<M> answer = solve_by_doubling(plant, p.N.data);
    answer.X.copy_to(out.cost_to_go + i * n * n, count, n, n);
    if (out.gain) answer.gain.copy_to(out.gain + i * m * n, count, m, n);
    for (int lane = 0; lane < count; ++lane) {
      out.statuses[i + lane] = answer.passed[lane] ? Status::kStable : kNeedsRefinement;
    }
  }
}
