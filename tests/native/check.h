// What the tests in this folder share. They run the kernels where Python cannot go: under
// ThreadSanitizer, and cross-compiled under an emulator.
#pragma once

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "base/random.h"

#define CHECK(condition)                                                  \
  do {                                                                    \
    if (!(condition)) {                                                   \
      std::printf("%s:%d: failed: %s\n", __FILE__, __LINE__, #condition); \
      std::exit(1);                                                       \
    }                                                                     \
  } while (false)

inline fastrl::Random seeded(uint64_t seed) {
  return {{seed, 0x9e3779b97f4a7c15, 0xbf58476d1ce4e5b9, 0x94d049bb133111eb}};
}

inline bool near(double value, double expected, double tolerance = 1e-12) {
  return std::abs(value - expected) <= tolerance * (1 + std::abs(expected));
}

template <class T = double>
std::vector<T> uniform(fastrl::Random& random, int64_t count, double low = -1, double high = 1) {
  std::vector<T> values(count);
  for (T& value : values) value = low + (high - low) * random.uniform();
  return values;
}
