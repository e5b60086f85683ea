// Activation functions on vectors. Each passes a NaN on, so that it reaches the loss.

// A bit for each lane that is not zero.
[[gnu::always_inline]] inline uint64_t nonzero_bits(Vec<float> v) {
#if FASTRL_VECTOR_BYTES == 64
  return _mm512_cmpneq_ps_mask(v, Vec<float>{});
#elif FASTRL_VECTOR_BYTES == 32
  return _mm256_movemask_ps(__m256(v != 0));
#elif defined(__x86_64__)
  return _mm_movemask_ps(__m128(v != 0));
#else
  return fold<Fold::kOr>((v != 0) & Vec<int32_t>{1, 2, 4, 8});
#endif
}

#include "base/exponential_simd.h"

// Horner's rule, with the coefficients from the constant up.
template <class... Floats>
[[gnu::always_inline]] inline Vec<float> polynomial(Vec<float> x, float first, Floats... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return mul_add(polynomial(x, rest...), x, splat(first));
  }
}

// A minimax rational function, within 6e-7 of tanh in relative terms.
[[gnu::always_inline]] inline Vec<float> tanh(Vec<float> x) {
  float limit = 7.9f;
  asm(""
      : "+r"(limit));  // Against a known constant, GCC would compare and blend, at twice the cost.
  x = max(splat(-limit), min(splat(limit), x));
  const Vec<float> square = x * x;
  return x * polynomial(square, 1, 0.129389827f, 2.96515068e-3f, 1.15779714e-5f) /
         polynomial(square, 1, 0.462722444f, 2.3873802e-2f, 2.40646329e-4f, 2.50650041e-7f);
}

// tanh |x| = t / (t + 2) for t = expm1(2 |x|), to a few units in the last place.
inline Vec<double> tanh(Vec<double> x) {
  const auto [power, excess] = split_exponential(min(splat(40.0), 2 * abs(x)));
  const Vec<double> t = mul_add(power, excess, power - 1);
  const Vec<double> magnitude = t / (t + 2);
  return x < 0 ? -magnitude : magnitude;
}

// exp(x) and exp(x) - 1 for x up to 0, from a power of 2 and Taylor's series.
struct Exponential {
  Vec<float> value, less_one;
};

[[gnu::always_inline]] inline Exponential exponential(Vec<float> x) {
  constexpr float kRounder = 0x1.8p23f, kLog2High = 0.693359375f, kLog2Low = -2.12194440e-4f;
  const Vec<float> y = max(splat(-20.f), x);
  const Vec<float> rounded = mul_add(y, splat(1 / (kLog2High + kLog2Low)), splat(kRounder));
  const Vec<float> twos = rounded - kRounder;
  const Vec<float> rest = mul_add(twos, splat(-kLog2Low), mul_add(twos, splat(-kLog2High), y));
  const Vec<float> series =
      rest * polynomial(rest, 1, 1.f / 2, 1.f / 6, 1.f / 24, 1.f / 120, 1.f / 720, 1.f / 5040);
  const Vec<float> power = Vec<float>((Vec<uint32_t>(rounded) + 127) << 23);
  return {mul_add(power, series, power), mul_add(power, series, power - 1)};
}

[[gnu::always_inline]] inline Vec<float> elu(Vec<float> x) {
  return x > 0 ? x : exponential(min(Vec<float>{}, x)).less_one;
}

// Rounds as PyTorch's does near 1, and reaches it. That matters on inputs that are not scaled: Adam
// makes a full step of whatever slope a saturated unit has left.
[[gnu::always_inline]] inline Vec<float> precise_tanh(Vec<float> x) {
  const auto [decay, less_one] = exponential(-2 * abs(x));
  const auto is_large = decay < 0.25f;
  const Vec<float> ratio = (is_large ? 2 * decay : -less_one) / (1 + decay);
  const Vec<float> magnitude = is_large ? 1 - ratio : ratio;
  return x < 0 ? -magnitude : magnitude;
}

inline constexpr float kLeak = 0.01f;

[[gnu::always_inline]] inline Vec<float> leaky_relu(Vec<float> x) { return max(kLeak * x, x); }

// Takes away the nearest multiple of pi, and sums Taylor's series for the rest.
[[gnu::always_inline]] inline Vec<float> sine(Vec<float> x) {
  constexpr float kRounder = 0x1.8p23f, kPiHigh = 3.140625f, kPiLow = 9.67653590e-4f;
  const Vec<float> rounded = mul_add(x, splat(1 / (kPiHigh + kPiLow)), splat(kRounder));
  const Vec<float> turns = rounded - kRounder;
  const Vec<float> rest = mul_add(turns, splat(-kPiLow), mul_add(turns, splat(-kPiHigh), x));
  const Vec<float> value = rest * polynomial(rest * rest, 1, -1.f / 6, 1.f / 120, -1.f / 5040,
                                             1.f / 362880, -1.f / 39916800);
  return Vec<float>(Vec<uint32_t>(value) ^ Vec<uint32_t>(rounded) << 31);  // Odd multiples negate.
}
