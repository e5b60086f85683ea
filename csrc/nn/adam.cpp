#include "nn/adam.h"

#include <cmath>

#include "base/threads.h"

namespace fastrl {
namespace {

constexpr double kMeanDecay = 0.9, kSquareDecay = 0.999;

// `size` and `epsilon` include the corrections of the moments' bias.
struct AdamStep {
  float *parameters, *mean, *mean_square;
  const float* gradient;
  float scale, size, epsilon;
};

}  // namespace
}  // namespace fastrl

#define FASTRL_KERNELS "nn/adam_simd.h"
#include "base/each_level.h"

namespace fastrl::deep {

void Adam::step(Perceptron& network, const Perceptron& gradient, double scale, double learning_rate,
                int64_t count) {
  constexpr int64_t kGrain = 1 << 14;
  const double root = std::sqrt(1 - std::pow(kSquareDecay, count));
  const AdamStep step{network.packed().data(),
                      mean.packed().data(),
                      mean_square.packed().data(),
                      gradient.packed().data(),
                      float(scale),
                      float(learning_rate * root / (1 - std::pow(kMeanDecay, count))),
                      float(epsilon * root)};
  const int64_t size = network.packed().size();
  parallel_for(size, size < 4 * kGrain ? size : kGrain,
               [&](int64_t begin, int64_t end) { FASTRL_DISPATCH(adam_step)(step, begin, end); });
}

}  // namespace fastrl::deep
