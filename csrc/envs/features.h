// Discrete observations as vectors, for a network that reads some of their entries as quantities.
#pragma once

#include <memory>
#include <vector>

#include "envs/environment.h"

namespace fastrl {

// An entry that is flagged in `quantities` becomes its own value, and any other becomes one-hot.
std::shared_ptr<Environment> as_features(std::shared_ptr<const Environment> inner,
                                         std::vector<bool> quantities);

}  // namespace fastrl
