// The instruction level that kernels run at. See each_level.h for how a kernel gets all of them.
#pragma once

#include <atomic>
#include <string>
#include <string_view>
#include <vector>

namespace fastrl {

enum class Isa { kBaseline, kAvx2, kAvx512 };

// The levels this processor runs, lowest first.
std::vector<std::string> supported_isas();

std::string isa_name();

// Throws ValueError unless `name` is a supported level.
void set_isa(std::string_view name);

extern std::atomic<Isa> active_isa;

template <class Kernel>
Kernel for_active_isa(Kernel baseline, Kernel avx2, Kernel avx512) {
  const Isa isa = active_isa.load(std::memory_order_relaxed);
  return isa == Isa::kAvx512 ? avx512 : isa == Isa::kAvx2 ? avx2 : baseline;
}

}  // namespace fastrl

// A pointer to the active level's copy of a kernel: FASTRL_DISPATCH(sweep<float>)(arguments).
#if defined(__x86_64__)
#define FASTRL_DISPATCH(...) \
  for_active_isa(&baseline::__VA_ARGS__, &avx2::__VA_ARGS__, &avx512::__VA_ARGS__)
#else
#define FASTRL_DISPATCH(...) (&baseline::__VA_ARGS__)
#endif
