// Environments that run another one and convert its observations.
#pragma once

#include <memory>
#include <vector>

#include "envs/environment.h"

namespace fastrl {

// Replaces each entry of a vector observation by the number of its bin. `edges` has, for each
// entry, the increasing values at which one bin gives way to the next.
std::shared_ptr<Environment> discretize(std::shared_ptr<const Environment> inner,
                                        std::vector<std::vector<double>> edges);

// Turns a discrete observation into a vector for a network. `quantities` has a flag for each entry:
// a flagged entry becomes its own value, and any other becomes one-hot.
std::shared_ptr<Environment> as_features(std::shared_ptr<const Environment> inner,
                                         std::vector<bool> quantities);

}  // namespace fastrl
