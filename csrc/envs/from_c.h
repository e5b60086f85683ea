// An environment that is given as C callbacks, under the contract of fastrl.h.
#pragma once

#include "envs/environment.h"
#include "fastrl.h"

namespace fastrl {

class CEnvironment : public Environment {
 public:
  // A fastrl_space that owns its arrays. Either `counts` is empty, or both bounds are.
  struct Space {
    std::vector<int64_t> counts;
    std::vector<double> low, high;
  };

  // Copies all but what `context` points to. Throws ValueError if `env` is invalid.
  explicit CEnvironment(const fastrl_env& env);
  CEnvironment(const CEnvironment&) = delete;  // Its callbacks point to it.

  const Space observations, actions;
  const int64_t time_limit;  // 0 for none.

 private:
  void reset_copies(CopyArrays& copies, int64_t begin, int64_t end) const;
  void step_copies(CopyArrays& copies, int64_t begin, int64_t end) const;
  fastrl_copy call(const char* name, const char* (*function)(fastrl_copy*), CopyArrays& copies,
                   int64_t copy, const double* action) const;

  const fastrl_env env_;  // Its spaces may point to arrays that are gone.
};

}  // namespace fastrl
