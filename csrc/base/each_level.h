// Compiles the header named by FASTRL_KERNELS once per instruction level, into fastrl::baseline,
// fastrl::avx2 and fastrl::avx512, each with its own simd.h:
//
//   #include <vector>                              // all that the kernels need, first
//   #define FASTRL_KERNELS "planning/sweep_simd.h"
//   #include "base/each_level.h"
//
// A *_simd.h header has no guard and no namespace, and includes only other *_simd.h headers. Any
// other header would be compiled for the level, and leak its instructions into shared functions.
// Its names are private to the file that includes it.

#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "base/isa.h"

#define FASTRL_VECTOR_BYTES 16
namespace fastrl::baseline {
namespace {
#include "base/simd.h"
#include FASTRL_KERNELS
}  // namespace
}  // namespace fastrl::baseline
#undef FASTRL_VECTOR_BYTES

#if defined(__x86_64__)

#define FASTRL_PRAGMA(...) _Pragma(#__VA_ARGS__)
#if defined(__clang__)
#define FASTRL_BEGIN_TARGET(features) \
  FASTRL_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define FASTRL_END_TARGET FASTRL_PRAGMA(clang attribute pop)
#else
#define FASTRL_BEGIN_TARGET(features) \
  FASTRL_PRAGMA(GCC push_options) FASTRL_PRAGMA(GCC target(features))
#define FASTRL_END_TARGET FASTRL_PRAGMA(GCC pop_options)
#endif

#define FASTRL_VECTOR_BYTES 32
FASTRL_BEGIN_TARGET("avx2,fma,bmi,bmi2")
namespace fastrl::avx2 {
namespace {
#include "base/simd.h"
#include FASTRL_KERNELS
}  // namespace
}  // namespace fastrl::avx2
FASTRL_END_TARGET
#undef FASTRL_VECTOR_BYTES

#define FASTRL_VECTOR_BYTES 64
FASTRL_BEGIN_TARGET("avx2,fma,bmi,bmi2,avx512f,avx512dq,avx512bw,avx512vl")
namespace fastrl::avx512 {
namespace {
#include "base/simd.h"
#include FASTRL_KERNELS
}  // namespace
}  // namespace fastrl::avx512
FASTRL_END_TARGET
#undef FASTRL_VECTOR_BYTES

#endif

#undef FASTRL_KERNELS
