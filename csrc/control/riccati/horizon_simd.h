// The finite-horizon Riccati recursion, on any type of matrix.

#include "base/tile_simd.h"
#include "control/riccati/steps_simd.h"

// Returns false at the first step that loses digits, unless M is a WideMatrix.
template <class M>
bool recurse(const Problems& stages, const Recursion& out) {
  const int n = stages.states, m = stages.inputs;
  M X = M::from(out.cost_to_go(stages.count), n, n);
  Array<double> dense_curvature(int64_t{m} * m);
  for (int64_t t = stages.count - 1; t >= 0; --t) {
    Plant<M> plant = load_plant<M>(stages, t);
    plant.R = symmetric_part(plant.R);
    const Greedy<M> best = greedy(plant, X);
    X = symmetric_part(close_loop(plant, best.gain, X).cost);
    best.gain.copy_to(out.gain(t), m, n);
    X.copy_to(out.cost_to_go(t), n, n);
    best.curvature.copy_to(dense_curvature.data(), m, m);
    if (!out.accept(t, dense_curvature.data(), std::is_same_v<M, WideMatrix>)) return false;
  }
  return true;
}

inline bool recurse_on_tiles(const Problems& stages, const Recursion& out) {
  return stages.size() <= 4 ? recurse<Tile<4>>(stages, out) : recurse<Tile<8>>(stages, out);
}
