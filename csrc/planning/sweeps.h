// Given numbers of backups, with no test of convergence.
#pragma once

#include <chrono>
#include <functional>

#include "base/interrupt.h"
#include "planning/backup.h"

namespace fastrl {

// Solves a problem of `horizon` steps, and returns a bound on the error of every value.
//
// `values` is (kept + 1, states) and `policy` is (kept, states), both by rows. They get the values
// and the actions of the first `kept` steps. The values before step t are in row t % (kept + 1),
// where the caller puts the final ones for t = horizon. `progress`, if any, is called about a
// hundred times with the number of steps done.
inline double backward_induction(const Model& model, double discount, int64_t horizon, int64_t kept,
                                 double* values, int64_t* policy,
                                 const std::function<void(int64_t)>& progress) {
  const int64_t states = model.states();
  const auto at = [&](int64_t t) { return values + t % (kept + 1) * states; };
  Array<int32_t> choices(states);
  double bound = 0, size = extent_of(at(horizon), nullptr, states).magnitude();
  for (int64_t t = horizon - 1; t >= 0; --t) {
    const double input = size;
    size = backup(model, at(t + 1), discount, at(t), choices.data()).values.magnitude();
    bound = std::max(bound, (discount * bound + model.rounding(input, size)) * (1 + 4 * kRoundoff));
    if (t < kept) write_actions(*model.pairs, choices.data(), policy + t * states);
    if (t % 16 == 0) check_interrupt();
    if (progress && t % (1 + horizon / 100) == 0) progress(horizon - t);
  }
  return bound;
}

// Runs `count` iterations at discount 1 on `values`, which has an item for each state. Each is a
// backup, Gauss-Seidel if `in_place`, and then `policy_sweeps` of its greedy policy.
//
// `log` is (3, count), by rows. For each iteration it gets the backup's largest change, the mean
// value after the backup, and the seconds since this call began.
inline void undiscounted_sweeps(const Model& model, bool in_place, int64_t policy_sweeps,
                                int64_t count, double* values, double* log) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point started = Clock::now();
  const int64_t states = model.states();
  Array<double> spare(states);
  Array<int32_t> choices(states);
  double *current = values, *next = spare.data(), rounding = 0;
  ActionElimination elimination;
  const bool eliminates = !in_place && ActionElimination::suits(model);
  for (int64_t i = 0; i < count; ++i) {
    check_interrupt();
    if (eliminates) elimination.track(model, current, 1, rounding);
    const auto [result, change] =
        in_place ? gauss_seidel(model, current, 1, choices.data())
                 : backup(model, current, 1, next, policy_sweeps ? choices.data() : nullptr,
                          eliminates ? &elimination : nullptr);
    if (!in_place) std::swap(current, next);
    rounding = model.rounding(result.magnitude() + change.magnitude(), result.magnitude());

    const Model chain = policy_sweeps ? model.follow(choices.data()) : Model{};
    for (int64_t done = 1; done <= policy_sweeps; ++done, std::swap(current, next)) {
      backup(chain, current, 1, next, nullptr);
      if (done % 64 == 0) check_interrupt();
    }
    log[i] = change.magnitude();
    log[count + i] = result.sum / states;
    log[2 * count + i] = std::chrono::duration<double>(Clock::now() - started).count();
  }
  if (current != values) std::copy_n(current, states, values);
}

}  // namespace fastrl
