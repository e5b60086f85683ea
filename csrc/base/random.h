// The xoshiro256++ generator (Blackman and Vigna). Its state is four words, not all zero, which
// Python draws from a SeedSequence and checkpoints store as they are.
#pragma once

#include <cmath>
#include <cstdint>

namespace fastrl {

struct Random {
  uint64_t state[4];

  // Spreads one word over the four, by SplitMix64 (Steele, Lea and Flood).
  static Random from_seed(uint64_t seed) {
    Random random;
    for (uint64_t& word : random.state) {
      word = seed += 0x9e3779b97f4a7c15;
      word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9;
      word = (word ^ word >> 27) * 0x94d049bb133111eb;
      word ^= word >> 31;
    }
    return random;
  }

  uint64_t next() {
    auto& [a, b, c, d] = state;
    const uint64_t result = rotate_left(a + d, 23) + a;
    const uint64_t shifted = b << 17;
    c ^= a;
    d ^= b;
    b ^= c;
    a ^= d;
    c ^= shifted;
    d = rotate_left(d, 45);
    return result;
  }

  // Uniform on [0, 1).
  double uniform() { return int64_t(next() >> 11) * 0x1p-53; }

  // Exactly uniform on [0, bound), by Lemire's multiply and reject.
  uint64_t below(uint64_t bound) {
    __uint128_t product = __uint128_t{next()} * bound;
    if (__builtin_expect(uint64_t(product) < bound, 0)) {
      const uint64_t rejected = -bound % bound;
      while (uint64_t(product) < rejected) product = __uint128_t{next()} * bound;
    }
    return product >> 64;
  }

  // Standard normals, by Marsaglia's polar method.
  template <class T>
  void fill_normal(T* values, int64_t count) {
    for (int64_t i = 0; i < count;) {
      const double x = 2 * uniform() - 1, y = 2 * uniform() - 1;
      const double square = x * x + y * y;
      if (square >= 1 || square == 0) continue;
      const double factor = std::sqrt(-2 * std::log(square) / square);
      values[i++] = x * factor;
      if (i < count) values[i++] = y * factor;
    }
  }

 private:
  static uint64_t rotate_left(uint64_t x, int bits) { return x << bits | x >> (64 - bits); }
};

}  // namespace fastrl
