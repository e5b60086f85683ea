#include "control/ilqr/supplied.h"

namespace fastrl::ilqr {
namespace {

// Copies a dense (rows, cols) block into rows `stride` apart, and returns the address after it.
const double* place(const double* from, int rows, int cols, double* to, int64_t stride) {
  for (int i = 0; i < rows; ++i, from += cols) std::copy_n(from, cols, to + i * stride);
  return from;
}

// Copies l_x, l_u, l_xx, l_uu and l_xu into a block of Expansion::costs, and makes it symmetric.
void place_cost(const double* from, int n, int m, double* rows, int64_t stride) {
  from = place(from, n + m, 1, rows, stride);
  from = place(from, n, n, rows + 1, stride);
  from = place(from, m, m, rows + n * stride + 1 + n, stride);
  place(from, n, m, rows + 1 + n, stride);
  for (int i = 0; i < n + m; ++i) {
    for (int j = 0; j < i; ++j) {
      double &below = rows[i * stride + 1 + j], &above = rows[j * stride + 1 + i];
      below = above = i >= n && j < n ? above : 0.5 * (below + above);
    }
  }
}

}  // namespace

void supply(const Problem& p, const Path& path, int64_t first, int64_t count,
            Expansion& expansion) {
  if (!p.dynamics_derivatives && !p.cost_derivatives && !p.final_cost_derivatives) return;
  const int n = p.states;
  std::vector<double> supplied(p.cost_derivatives.outputs);
  for (int64_t t = first; t < first + count; ++t) {
    const bool last = t == p.horizon;
    if (p.dynamics_derivatives && !last) {
      p.dynamics_derivatives(t, 1, path.points[t], supplied.data());
      const double* f_u =
          place(supplied.data(), n, n, &expansion.jacobian(t, 0, 0), expansion.stride);
      place(f_u, n, p.inputs, &expansion.jacobian(t, 0, n), expansion.stride);
    }
    if (const Function& derivatives = last ? p.final_cost_derivatives : p.cost_derivatives) {
      derivatives(t, 1, path.points[t], supplied.data());
      place_cost(supplied.data(), n, last ? 0 : p.inputs, expansion.costs[t], expansion.stride);
    }
  }
}

}  // namespace fastrl::ilqr
