// The function table of fastrl.h. Like the kernels, it knows no Python.
#pragma once

#include "fastrl.h"

namespace fastrl::capi {

extern const fastrl_api table;

// fastrl_replay_add for the table, which is given no sizes to check. It fails by exception.
void add_steps(fastrl_replay* buffer, const fastrl_steps* steps);

}  // namespace fastrl::capi
