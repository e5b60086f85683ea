// Turns each entry of a vector observation into the number of its bin.
#pragma once

#include <memory>
#include <vector>

#include "envs/environment.h"

namespace fastrl {

// `edges` has, for each entry, the increasing values at which one bin gives way to the next.
std::shared_ptr<Environment> discretize(std::shared_ptr<const Environment> inner,
                                        std::vector<std::vector<double>> edges);

}  // namespace fastrl
