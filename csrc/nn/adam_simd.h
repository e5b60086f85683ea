// Adam's step on the parameters from `begin` to `end`, which are whole vectors.

inline Vec<float> square_root(Vec<float> v) {
  for (int lane = 0; lane < kLanes<float>; ++lane) v[lane] = __builtin_sqrtf(v[lane]);
  return v;
}

inline void adam_step(AdamStep step, int64_t begin, int64_t end) {
  // A dead unit's moments would decay into denormals, which many processors are slow on. They go
  // to zero from sizes that are still far too small to move a weight.
  constexpr float kLeastMean = 1e-25f, kLeastMeanSquare = 1e-36f;
  const auto mean_share = splat<float>(1 - kMeanDecay), square_decay = splat<float>(kSquareDecay);

  for (int64_t i = begin; i < end; i += kLanes<float>) {
    const Vec<float> slope = load(step.gradient + i) * step.scale;
    Vec<float> mean = load(step.mean + i), square = load(step.mean_square + i);
    mean = mul_add(mean_share, slope - mean, mean);
    square = mul_add(square_decay, square, float(1 - kSquareDecay) * slope * slope);
    store(step.mean + i, abs(mean) < kLeastMean ? Vec<float>{} : mean);
    store(step.mean_square + i, square < kLeastMeanSquare ? Vec<float>{} : square);
    const Vec<float> change = mean / (square_root(square) + step.epsilon);
    store(step.parameters + i, mul_add(splat(-step.size), change, load(step.parameters + i)));
  }
}
