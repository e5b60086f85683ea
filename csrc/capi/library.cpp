// The calls that belong to no subject, and the statuses of all.

#include <cstdio>
#include <new>

#include "base/files.h"
#include "base/threads.h"
#include "capi/guard.h"
#include "envs/environment.h"

namespace fastrl::capi {
namespace {

thread_local char last_message[1024];

template <class Kind>
bool is(const std::exception& error) {
  return dynamic_cast<const Kind*>(&error);
}

}  // namespace

fastrl_status report(const std::exception& error) {
  std::snprintf(last_message, sizeof last_message, "%s", error.what());
  if (is<IndexError>(error)) return FASTRL_INDEX_ERROR;
  if (is<std::bad_alloc>(error)) return FASTRL_MEMORY_ERROR;
  if (is<LinAlgError>(error)) return FASTRL_LINALG_ERROR;
  if (is<ConvergenceError>(error)) return FASTRL_CONVERGENCE_ERROR;
  if (is<FileError>(error)) return FASTRL_FILE_ERROR;
  if (is<BadOutput>(error)) return FASTRL_ENVIRONMENT_ERROR;
  return FASTRL_VALUE_ERROR;
}

void require_apart(Doubles output, std::initializer_list<Doubles> others) {
  for (const auto& [name, items, size] : others) {
    if (items && output.items && items < output.items + output.size &&
        output.items < items + size) {
      fail<ValueError>(output.name, ": must not overlap ", name);
    }
  }
}

}  // namespace fastrl::capi

using namespace fastrl;

const char* fastrl_last_error() { return capi::last_message; }

int32_t fastrl_api_version() { return FASTRL_API_VERSION; }

fastrl_status fastrl_set_num_threads(int32_t count) {
  return capi::guarded([&] { set_num_threads(count); });
}
