// Counts the distinct outcomes in a log of steps.
#pragma once

#include <cstdint>

namespace fastrl::tabular {

// Columns with one item per step. Actions and next states are from 0 to 2**31 - 1.
struct StepLog {
  int64_t steps;
  const int64_t* state;
  const int64_t* action;
  const double* reward;
  const int64_t* next_state;
  const bool* terminated;
};

// A row for each distinct outcome, by state, action, next state and termination. Only the first
// `size` items of a column are written.
struct OutcomeColumns {
  int64_t size = 0;
  int64_t* pair;  // state * actions + action
  int32_t* next_state;
  bool* terminated;
  int64_t* count;
  double* reward;  // The mean.
};

// Each column of `out` has room for a row per step.
void count_outcomes(const StepLog& log, int64_t states, int64_t actions, OutcomeColumns& out);

}  // namespace fastrl::tabular
