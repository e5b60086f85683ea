// Any bytes are refused with a status, or are a policy that acts and is saved as it was read.

#include <cstring>

#include "check.h"
#include "fastrl.h"
#include "learning/policy_file.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  // With a wrong checksum, no mutation would reach the checks beyond it.
  std::string bytes(data, size);
  if (size >= 8) {
    const uint64_t sum = fastrl::checksum({data, size - 8});
    std::memcpy(&bytes[size - 8], &sum, 8);
  }
  fastrl_policy* policy;
  const fastrl_status loaded = fastrl_policy_load_bytes(bytes.data(), size, &policy);
  CHECK(policy ? loaded == FASTRL_OK : loaded == FASTRL_FILE_ERROR);
  if (!policy) return 0;
  CHECK(fastrl::write_policy(policy->policy.parts) == bytes);

  int64_t numbers, flags, amounts;
  CHECK(fastrl_policy_sizes(policy, &numbers, &flags, &amounts) == FASTRL_OK);
  std::vector<double> observation, action(amounts);
  for (const auto& number : policy->policy.parts.observation) observation.push_back(number.first);
  const std::vector<uint8_t> mask(flags, true);
  const fastrl_status acted = fastrl_policy_act(policy, observation.data(), numbers, mask.data(),
                                                flags, action.data(), amounts);
  CHECK(acted <= FASTRL_INDEX_ERROR);
  for (const double number : action) CHECK(!std::isnan(number));
  fastrl_policy_destroy(policy);
  return 0;
}
