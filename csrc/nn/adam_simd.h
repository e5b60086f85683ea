// Adam's step, as a loop that the compiler vectorises. `rate` and `epsilon` include the corrections
// of the moments' bias.

template <class T>
inline void adam(const nn::AdamStep& step, T rate, T epsilon, const T* __restrict gradient,
                 int64_t size, T* __restrict parameters, T* __restrict means,
                 T* __restrict squares) {
  // A dead unit's moments would decay into denormals, which many processors are slow on. They go
  // to zero from sizes that are still far too small to move a weight.
  constexpr T kLeastMean = 1e-25, kLeastSquare = 1e-36;
  const T scale = step.scale, mean_share = 1 - step.mean_decay;
  const T square_decay = step.square_decay, square_share = 1 - step.square_decay;
  for (int64_t i = 0; i < size; ++i) {
    const T slope = gradient[i] * scale;
    const T mean = mul_add(mean_share, slope - means[i], means[i]);
    const T square = mul_add(square_decay, squares[i], square_share * slope * slope);
    means[i] = std::abs(mean) < kLeastMean ? 0 : mean;
    squares[i] = square < kLeastSquare ? 0 : square;
    parameters[i] = mul_add(-rate, mean / (std::sqrt(square) + epsilon), parameters[i]);
  }
}
