#include "nn/adam.h"

#include <cmath>

#include "base/threads.h"

#define FASTRL_KERNELS "nn/adam_simd.h"
#include "base/each_level.h"

namespace fastrl::nn {

template <class T>
void adam_step(const AdamStep& step, const T* gradient, int64_t size, T* parameters, T* mean,
               T* mean_square) {
  constexpr int64_t kGrain = 1 << 14;
  const double root = std::sqrt(1 - std::pow(step.square_decay, step.count));
  const double rate = step.learning_rate * root / (1 - std::pow(step.mean_decay, step.count));
  parallel_for(size, size < 4 * kGrain ? size : kGrain, [&](int64_t i, int64_t end) {
    FASTRL_DISPATCH(adam<T>)(step, rate, step.epsilon * root, gradient + i, end - i, parameters + i,
                             mean + i, mean_square + i);
  });
}

template void adam_step(const AdamStep&, const float*, int64_t, float*, float*, float*);
template void adam_step(const AdamStep&, const double*, int64_t, double*, double*, double*);

}  // namespace fastrl::nn
