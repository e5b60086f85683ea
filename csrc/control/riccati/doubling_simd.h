// The solve that an ordinary problem needs: doubling from X = 0, then a check of the answer. On
// Lanes, each number and each comparison is a vector with a lane per problem.

#include "base/lanes_simd.h"
#include "base/tile_simd.h"
#include "control/riccati/steps_simd.h"

inline bool any(bool holds) { return holds; }

template <class M>
struct DoubledAnswer {
  M X, gain;
  decltype(sum_of_squares(X) < 0) trusted;
};

template <class M>
inline M double_until_settled(Doubling<M>& doubling) {
  for (int step = 0; step < kPlainDoublings; ++step) {
    const M added = doubling.extend_cost();
    if (step >= 2 && !any(relative_size(added, doubling.H, kTiny) > kSettled)) break;
    doubling.extend_dynamics();
  }
  return symmetric_part(doubling.H);
}

template <class M>
inline M double_from_zero(const Plant<M>& plant, bool has_cross_term) {
  const auto& [A, B, Q, R, N] = plant;
  const M compliance = inverse(R), steering = B * compliance;
  Doubling<M> doubling{A, steering * transpose(B), Q};
  if (has_cross_term) {
    const M Nt = transpose(N);
    doubling.A = A - steering * Nt;
    doubling.H = Q - N * (compliance * Nt);
  }
  return double_until_settled(doubling);
}

// Makes `weights` symmetric, and returns whether they nearly were.
template <class M>
inline auto symmetrise(M& weights) {
  const M given = std::exchange(weights, symmetric_part(weights));
  return relative_size(given - weights, weights, kTiny) <= kAsymmetry / 2;
}

// Whether the closed loop decays, and X is its cost. One power sum shows both.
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

// X is trusted if it is the cost of its greedy gain, and that comes from a well-conditioned system.
// Bad input is never trusted.
template <class M>
inline DoubledAnswer<M> solve_by_doubling(Plant<M>& plant, bool has_cross_term) {
  const auto symmetric_Q = symmetrise(plant.Q), symmetric_R = symmetrise(plant.R);
  M X = double_from_zero(plant, has_cross_term);
  auto [S, compliance, gain] = greedy(plant, X);
  const auto trusted = symmetric_Q && symmetric_R && is_cost_of_gain(plant, gain, X) &&
                       relative_size(S * compliance * S - S, S, kTiny) <= kCheckTolerance;
  return {std::move(X), std::move(gain), trusted};
}

// The kernels below solve problems `begin` to `end`, and leave kUnchecked on those they distrust.

template <class M>
void solve_singly(const LqProblems& p, int64_t begin, int64_t end, const Regulators& out) {
  const int n = p.states, m = p.inputs;
  for (int64_t i = begin; i < end; ++i) {
    Plant<M> plant = load_plant<M>(p, i);
    const DoubledAnswer<M> answer = solve_by_doubling(plant, p.N.data);
    answer.X.copy_to(out.cost_to_go + i * n * n, n, n);
    if (out.gain) answer.gain.copy_to(out.gain + i * m * n, m, n);
    out.verdicts[i] = answer.trusted ? Verdict::kStable : kUnchecked;
  }
}

template <int Size>
void solve_on_tiles(const LqProblems& p, int64_t begin, int64_t end, const Regulators& out) {
  solve_singly<Tile<Size>>(p, begin, end, out);
}

template <int Size>
void solve_on_lanes(const LqProblems& p, int64_t begin, int64_t end, const Regulators& out) {
  using M = Lanes<Size>;
  const int n = p.states, m = p.inputs;
  for (int64_t i = begin; i < end; i += kLanes<double>) {
    const int count = std::min<int64_t>(kLanes<double>, end - i);
    Plant<M> plant{
        M::from(p.A[i], p.A.stride, count, n, n), M::from(p.B[i], p.B.stride, count, n, m),
        M::from(p.Q[i], p.Q.stride, count, n, n), M::from(p.R[i], p.R.stride, count, m, m, 1),
        M::from(p.N[i], p.N.stride, count, n, m)};
    const DoubledAnswer<M> answer = solve_by_doubling(plant, p.N.data);
    answer.X.copy_to(out.cost_to_go + i * n * n, count, n, n);
    if (out.gain) answer.gain.copy_to(out.gain + i * m * n, count, m, n);
    for (int lane = 0; lane < count; ++lane) {
      out.verdicts[i + lane] = answer.trusted[lane] ? Verdict::kStable : kUnchecked;
    }
  }
}
