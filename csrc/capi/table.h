// The function table of fastrl.h. Like the kernels, it knows no Python.
#pragma once

#include "fastrl.h"

namespace fastrl {

extern const fastrl_api c_table;

}  // namespace fastrl
