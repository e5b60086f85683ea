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
      by_quantity(7, padded(quantities)),
      unforced(by_quantity[1]),
      values(by_quantity[2]),
      lower(by_quantity[3]),
      upper(by_quantity[4]),
      inverse_units(by_quantity[5]),
      most_forces(by_quantity[6]),
      yields(quantities),
      by_active(4, padded(std::min(quantities + 1, kMostActive))),
      multipliers(by_active[3]),
      direction(by_active[2]),
      inverse_root(by_active.stride(), by_active.stride()),
      compliances_(quantities) {}

Condensed::Ending Condensed::solve(const double* state, bool soft, std::vector<Hold>& holds) {
  loop.apply_forces();
  loop.simulate(state);
  disturbed_ = false;
  read_path(1, unforced);
  for (int j = 0; j < quantities;) {
    for (const int entry : bounds.entries) {
      lower[j] = bounds.limits[2 * j], upper[j] = bounds.limits[2 * j + 1];
      inverse_units[j] = 1 / loop.problem.units[entry];
      most_forces[j] = soft ? loop.task.soft[entry] / 2 : INFINITY;
      yields[j++] = 0;
    }
  }
  const Ending ending = FASTRL_DISPATCH(minimise_dual)(*this, holds);
  if (ending != Ending::kMinimum) return ending;

  std::fill(holds.begin(), holds.end(), Hold::kOff);
  for (int j = 0; soft && j < quantities; ++j) {
    if (yields[j]) holds[2 * j + (yields[j] > 0)] = Hold::kYielding;
  }
  for (const int at : active) holds[yields[at / 2] ? at ^ 1 : at] = Hold::kActive;
  return ending;
}

void Condensed::follow(const double* state) {
  for (size_t a = 0; a < active.size(); ++a) {
    const int t = active[a] / bounds.count(), b = active[a] % bounds.count();
    loop.add_force(t, bounds.entry(b), Bounds::sign(b) * multipliers[a]);
  }
  if (disturbed_ || !active.empty()) loop.apply_forces(), loop.simulate(state);
  read_path(1, values);
}

std::vector<Hold> Condensed::conflict() const {
  std::vector<Hold> holds(2 * quantities, Hold::kOff);
  holds[entering] = Hold::kActive;
  for (size_t a = 0; a < active.size(); ++a) {
    if (direction[a] < 0) holds[active[a]] = Hold::kActive;
  }
  return holds;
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
