// The weights of relative entropy policy search, with a bound on their mean cost.
#pragma once

#include <cstdint>

namespace fastrl::search {

// Writes the p that maximises sum(p r), subject to KL(p || uniform) <= kl and sum(p c) <= bound.
// If none meets the bound, it writes the cheapest p within `kl` and returns false. The three
// arrays are (count,), and `costs` may be null. All inputs are finite, and `kl` is in nats and
// above 0.
bool reps_weights(const double* returns, const double* costs, int64_t count, double kl,
                  double bound, double* weights);

}  // namespace fastrl::search
