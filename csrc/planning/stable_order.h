// Brings the lines of a table that share a key together.
#pragma once

#include <cstdint>

namespace fastrl {

// Writes to `order` the stable argsort of `count` keys that are not negative. NumPy's is several
// times slower on a large table, and does not stop on Ctrl-C.
void stable_order(const int64_t* keys, int64_t count, int64_t* order);

}  // namespace fastrl
