// Given numbers of backups, with no test of convergence.
#pragma once

#include <functional>

#include "planning/model.h"

namespace fastrl {

// Solves a problem of `horizon` steps, and returns a bound on the error of every value.
//
// `values` is (kept + 1, states) and `policy` is (kept, states), both by rows. They get the values
// and the actions of the first `kept` steps. The values before step t are in row t % (kept + 1),
// where the caller puts the final ones for t = horizon. `progress`, if any, is called about a
// hundred times with the number of steps done.
double backward_induction(const Model& model, double discount, int64_t horizon, int64_t kept,
                          double* values, int64_t* policy,
                          const std::function<void(int64_t)>& progress);

// Runs `count` iterations at discount 1 on `values`, which has an item for each state. Each is a
// backup, Gauss-Seidel if `in_place`, and then `policy_sweeps` of its greedy policy.
//
// `log` is (3, count), by rows. For each iteration it gets the backup's largest change, the mean
// value after the backup, and the seconds since this call began.
void undiscounted_sweeps(const Model& model, bool in_place, int64_t policy_sweeps, int64_t count,
                         double* values, double* log);

}  // namespace fastrl
