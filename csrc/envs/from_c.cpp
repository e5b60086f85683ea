#include "envs/from_c.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "base/memory.h"

namespace fastrl {
namespace {

constexpr int32_t kFirstVersion = 3;  // Of the headers that have fastrl_env.

const fastrl_env& checked(const fastrl_env& env) {
  if (env.version < kFirstVersion || env.version > FASTRL_API_VERSION) {
    fail<ValueError>(
        "env: must be a fastrl_env itself, and not a function or a pointer to one, with its"
        " version set to FASTRL_API_VERSION. That is ",
        FASTRL_API_VERSION, " here, not ", env.version);
  }
  if (!env.reset || !env.step) fail<ValueError>("env: needs both reset and step");
  if (env.create ? env.state_bytes != 0 || !env.destroy : env.state_bytes < 1 || env.destroy) {
    fail<ValueError>(
        "env: needs either state_bytes, or create and destroy. Several copies run at once, so each"
        " must keep all that changes in its own state");
  }
  require_memory(env.state_bytes, "env: a state of this size");
  if (env.time_limit < 0) fail<ValueError>("env: time_limit must be at least 0");
  if (env.actions.counts && env.actions.size != 1) {
    fail<ValueError>("env: discrete actions must have a size of 1, and their number in counts[0]");
  }
  if (env.masked && !env.actions.counts) fail<ValueError>("env: masked needs discrete actions");
  return env;
}

CEnvironment::Space copy_of(const char* name, const fastrl_space& given) {
  const auto [size, counts, low, high] = given;
  if (size < 1 || size > INT32_MAX)
    fail<ValueError>("env: ", name, " cannot have a size of ", size);
  if (counts && (low || high)) fail<ValueError>("env: ", name, " cannot have counts and bounds");
  require_memory(2.0 * sizeof(double) * size, "env: a space of this size");

  CEnvironment::Space space;
  for (int64_t i = 0; i < size; ++i) {
    if (counts) {
      space.counts.push_back(counts[i]);
      if (counts[i] >= 1 && counts[i] <= INT32_MAX) continue;
      fail<ValueError>("env: ", name, " cannot have a count of ", counts[i]);
    }
    const double least = space.low.emplace_back(low ? low[i] : -INFINITY);
    const double most = space.high.emplace_back(high ? high[i] : INFINITY);
    if (least <= most && least < INFINITY && most > -INFINITY) continue;
    fail<ValueError>("env: entry ", i, " of its ", name, " cannot run from ", least, " to ", most);
  }
  return space;
}

double uniform(void* random) { return static_cast<Random*>(random)->uniform(); }

double normal(void* random) {
  double value;
  static_cast<Random*>(random)->fill_normal(&value, 1);
  return value;
}

// Runs one of the simulator's functions. One in C++ may throw.
template <class Function, class Argument>
auto attempt(const char* name, Function function, Argument argument) try {
  return function(argument);
} catch (const std::exception& error) {
  fail<BadOutput>(name, " has failed: ", std::string(error.what()));
}

void to_categories(const double* entries, int64_t size, int64_t* categories) {
  for (int64_t i = 0; i < size; ++i) {
    const double value = entries[i];
    if (!(std::abs(value) < 0x1p63) || value != (categories[i] = value)) {
      fail<BadOutput>("entry ", i, " of the observation is ", value, ", which is no category");
    }
  }
}

}  // namespace

CEnvironment::CEnvironment(const fastrl_env& env)
    : observations(copy_of("observations", checked(env).observations)),
      actions(copy_of("actions", env.actions)),
      time_limit(env.time_limit),
      env_(env) {
  // An even number of words keeps every copy's state aligned to 16 bytes, as the first one is. The
  // last is spare, to show an overrun.
  const int64_t words = 2 * ((env.state_bytes + 23) / 16);
  const int64_t choices = actions.counts.empty() ? 0 : actions.counts[0];
  layout = {words,   env.observations.size, observations.counts, env.actions.size,
            choices, !!env.masked};
  reset = method_callback<&CEnvironment::reset_copies>(this);
  step = method_callback<&CEnvironment::step_copies>(this);
  thread_safe = env.thread_safe;
  has_objects = env.create;
}

void CEnvironment::reset_copies(CopyArrays& copies, int64_t begin, int64_t end) const {
  for (int64_t copy = begin; copy < end; ++copy) {
    std::fill_n(copies.state + copy * layout.state_size, layout.state_size, 0);
    if (has_objects && !copies.object[copy]) {
      void* object = attempt("create", env_.create, env_.context);
      if (!object) fail<BadOutput>("create has failed for copy ", copy);
      copies.object[copy].reset(object, env_.destroy);
    }
    call("reset", env_.reset, copies, copy, nullptr);
  }
}

void CEnvironment::step_copies(CopyArrays& copies, int64_t begin, int64_t end) const {
  for (int64_t copy = begin; copy < end; ++copy) {
    const double choice = layout.actions ? static_cast<int64_t*>(copies.action)[copy] : 0;
    const double* amounts = static_cast<double*>(copies.action) + copy * layout.action_size;
    if (has_objects && !copies.object[copy]) fail<BadOutput>("copy ", copy, " was never reset");
    const auto outcome = call("step", env_.step, copies, copy, layout.actions ? &choice : amounts);
    copies.reward[copy] = outcome.reward;
    copies.terminated[copy] = outcome.terminated != 0;
    copies.truncated[copy] = outcome.truncated != 0;
  }
}

fastrl_copy CEnvironment::call(const char* name, const char* (*function)(fastrl_copy*),
                               CopyArrays& copies, int64_t copy, const double* action) const {
  const int64_t size = layout.observation_size, flags = layout.masked ? layout.actions : 0;
  int64_t* words = copies.state + copy * layout.state_size;
  void* state = has_objects ? copies.object[copy].get() : words;
  uint8_t* mask = flags ? copies.mask + copy * flags : nullptr;
  std::fill_n(mask, flags, true);

  // The observation is written among NaNs, which show an entry that is left out or is one too many.
  double small[256];
  std::vector<double> large(2 * size > int64_t(std::size(small)) ? 2 * size : 0);
  double* observation = large.empty() ? small : large.data();
  std::fill_n(observation, size + 1, NAN);

  fastrl_copy running{env_.context,         state,   action, observation, mask, 0, 0, 0,
                      &copies.random[copy], uniform, normal};
  if (const char* failure = attempt(name, function, &running)) {
    fail<BadOutput>(name, " has failed: ", failure);
  }
  if (!std::isnan(observation[size])) fail<BadOutput>(name, " wrote beyond observations.size");
  if (words[(env_.state_bytes + 7) / 8]) fail<BadOutput>(name, " wrote beyond state_bytes");

  for (int64_t i = 0; i < flags; ++i) mask[i] = mask[i] != 0;
  if (observations.counts.empty()) {
    std::copy_n(observation, size, static_cast<double*>(copies.observation) + copy * size);
  } else {
    to_categories(observation, size, static_cast<int64_t*>(copies.observation) + copy * size);
  }
  return running;
}

}  // namespace fastrl
