// The exponential of doubles, for kernels that include this among their own.

// exp(x) = power * (1 + excess), to a few units in the last place of each, for |x| up to 708.
struct Exponentials {
  Vec<double> power;  // Of 2.
  Vec<double> excess;
};

[[gnu::always_inline]] inline Exponentials split_exponential(Vec<double> x) {
  constexpr double kRounder = 0x1.8p52, kLog2High = 0x1.62e42fee00000p-1;
  constexpr double kLog2Low = 0x1.a39ef35793c76p-33;
  const Vec<double> rounded = mul_add(x, splat(1 / (kLog2High + kLog2Low)), splat(kRounder));
  const Vec<double> twos = rounded - kRounder;
  const Vec<double> rest = mul_add(twos, splat(-kLog2Low), mul_add(twos, splat(-kLog2High), x));

  double factorial = 6227020800;  // Of 13, where Taylor's series stops.
  Vec<double> series = splat(1 / factorial);
#pragma GCC unroll 12
  for (int k = 13; k > 1; --k) series = mul_add(series, rest, splat(1 / (factorial /= k)));
  return {Vec<double>((Vec<uint64_t>(rounded) + 1023) << 52), series * rest};
}
