#include "base/isa.h"

#include "base/errors.h"

namespace fastrl {
namespace {

constexpr const char* kNames[] = {"baseline", "avx2", "avx512"};

Isa best_isa() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2")) {
    const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
    return avx512 ? Isa::kAvx512 : Isa::kAvx2;
  }
#endif
  return Isa::kBaseline;
}

}  // namespace

std::atomic<Isa> active_isa{best_isa()};

std::vector<std::string> supported_isas() { return {kNames, kNames + int(best_isa()) + 1}; }

std::string isa_name() { return kNames[int(active_isa.load())]; }

void set_isa(std::string_view name) {
  std::string choices;
  for (int level = 0; level <= int(best_isa()); ++level) {
    if (name == kNames[level]) {
      active_isa = Isa(level);
      return;
    }
    choices += concat(level ? ", " : "", kNames[level]);
  }
  fail<ValueError>("FASTRL_ISA: this processor runs ", choices, ", not '", name, "'");
}

}  // namespace fastrl
