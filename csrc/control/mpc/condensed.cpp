#include "control/mpc/condensed.h"

#include <algorithm>
#include <cmath>
#include <iterator>

#include "base/interrupt.h"

#define FASTRL_KERNELS "control/mpc/condensed_simd.h"
#include "base/each_level.h"

namespace fastrl::mpc {

Condensed::Condensed(ClosedLoop& loop, const Bounds& bounds)
    : loop(loop),
      bounds(bounds),
      quantities(bounds.limits.size() / 2),
      by_quantity(6, padded(quantities)),
      unforced(by_quantity[1]),
      values(by_quantity[2]),
      lower(by_quantity[3]),
      upper(by_quantity[4]),
      inverse_units(by_quantity[5]),
      by_active(4, padded(std::min(quantities + 1, kMostActive))),
      multipliers(by_active[3]),
      inverse_root(by_active.stride(), by_active.stride()),
      compliances_(quantities) {}

bool Condensed::solve(const double* state, std::vector<Hold>& holds) {
  loop.apply_forces();
  loop.simulate(state);
  read_path(1, unforced);
  const int width = bounds.entries.size();
  for (int j = 0; j < quantities; ++j) {
    lower[j] = bounds.limits[2 * j], upper[j] = bounds.limits[2 * j + 1];
    inverse_units[j] = j < width ? 1 / loop.problem.units[bounds.entries[j]] : inverse_units[j - width];
  }
  disturbed_ = false;
  if (!FASTRL_DISPATCH(minimise_dual)(*this, holds)) return false;

  std::fill(holds.begin(), holds.end(), Hold::kOff);
  for (size_t a = 0; a < active.size(); ++a) {
    const int at = active[a];
    holds[at] = Hold::kActive;
    loop.add_force(at / bounds.count(), bounds.entry(at % bounds.count()), bounds.sign(at) * multipliers[a]);
  }
  if (disturbed_ || !active.empty()) loop.apply_forces(), loop.simulate(state);
  read_path(1, values);
  return true;
}

const double* Condensed::compliance(int j) {
  Array<double>& found = compliances_[j];
  if (found.size()) return found.data();
  check_interrupt();
  const int width = bounds.entries.size();
  const std::vector<double> rest(loop.problem.states);
  loop.add_force(j / width, bounds.entries[j % width], 1);
  loop.apply_forces();
  loop.simulate(rest.data(), 0);
  disturbed_ = true;
  found = Array<double>(padded(quantities));
  std::fill(found.begin() + quantities, found.end(), 0);
  read_path(-1, found.data());
  return found.data();
}

void Condensed::read_path(double factor, double* out) const {
  for (int64_t t = 0; t < loop.problem.horizon; ++t) {
    for (const int entry : bounds.entries) *out++ = factor * loop.bounded(t, entry);
  }
}

}  // namespace fastrl::mpc
