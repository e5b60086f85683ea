#include "control/ilqr/backward.h"

#include <cmath>
#include <vector>

#include "base/interrupt.h"

#define FASTRL_KERNELS "control/ilqr/backward_simd.h"
#include "base/each_level.h"

namespace fastrl::ilqr {

Convexity backward_pass(const Problem& problem, const Path& path, const Expansion& expansion,
                        const double* damping, Policy& policy) {
  return FASTRL_DISPATCH(ilqr_backward_pass)(problem, path, expansion, damping, policy);
}

}  // namespace fastrl::ilqr
