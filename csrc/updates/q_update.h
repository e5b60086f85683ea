// One-step updates of a table, in place. Arithmetic is in double, whatever the table holds.
//
// `q` is (states, actions), row-major, of float or double. `learning_rate` and `discount` are from
// 0 to 1. A call that throws leaves `q` and `errors` as they were.
#pragma once

#include "fastrl.h"

namespace fastrl {

// One step of Q-learning. Returns the TD error.
double q_update(const fastrl_table& q, const fastrl_transition& step, double learning_rate,
                double discount);

// Applies the batch, whose arrays are (count), in order. Writes the TD errors to `errors` (count)
// unless it is null.
void rule_update(const fastrl_table& q, const fastrl_target& target,
                 const fastrl_transitions& batch, double learning_rate, double discount,
                 double* errors);

}  // namespace fastrl
