// The solve that an ordinary problem needs: doubling from X = 0, then a check of the answer.

#include "base/tile_simd.h"
#include "control/doubling_simd.h"

template <class M>
struct QuickAnswer {
  M X, gain;
  bool trusted;
};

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
  for (int step = 0; step < kQuickDoublings; ++step) {
    const M added = doubling.extend_cost();
    if (step >= 2 && !(relative_size(added, doubling.H, kTiny) > kSettled)) break;
    doubling.extend_dynamics();
  }
  return symmetric_part(doubling.H);
}

// X is trusted if its closed loop decays, the Newton step from it is negligible, and the gain comes
// from a well-conditioned system. One power sum shows the first two.
template <class M>
inline QuickAnswer<M> solve_quickly(const Plant<M>& plant, bool has_cross_term) {
  M X = double_from_zero(plant, has_cross_term);
  ClosedLoop<M> loop = close_loop(plant, X);
  PowerSum<M> error{std::move(loop.dynamics), std::move(loop.residual)};
  for (int step = 0; step < kQuickSquarings && sum_of_squares(error.power) > kDecayed; ++step) {
    error.step();
  }
  const M& S = loop.curvature;
  const bool trusted = sum_of_squares(error.power) <= kDecayed &&
                       relative_size(error.sum, X, kTiny) <= kQuickTolerance &&
                       relative_size(S * loop.compliance * S - S, S, kTiny) <= kQuickTolerance;
  return {std::move(X), std::move(loop.gain), trusted};
}

template <int Size>
void solve_on_tiles(const LqProblems& p, int64_t index, const Regulators& out) {
  using M = Tile<Size>;
  const int n = p.states, m = p.inputs;
  const Plant<M> plant{M::from(p.A[index], n, n), M::from(p.B[index], n, m),
                       symmetric_part(M::from(p.Q[index], n, n)),
                       symmetric_part(M::from(p.R[index], m, m, 1)), M::from(p.N[index], n, m)};
  const QuickAnswer<M> answer = solve_quickly(plant, p.N.data);
  answer.X.copy_to(out.cost_to_go + index * n * n, n, n);
  if (out.gain) answer.gain.copy_to(out.gain + index * m * n, m, n);
  out.verdicts[index] = answer.trusted ? Verdict::kStable : Verdict::kIllConditioned;
}
