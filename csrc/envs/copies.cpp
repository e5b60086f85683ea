#include "envs/copies.h"

#include <string>
#include <tuple>

#include "base/memory.h"

namespace fastrl {
namespace {

auto sizes(const Layout& layout) {
  return std::tie(layout.state_size, layout.observation_size, layout.observation_counts,
                  layout.action_size, layout.actions, layout.choice_counts, layout.masked,
                  layout.observes_bytes);
}

}  // namespace

void require_in_range(const Layout& layout, int64_t entry, int64_t value) {
  const int64_t count = layout.observation_counts[entry];
  if (uint64_t(value) < uint64_t(count)) return;
  const int64_t own = layout.own_value(entry, value), start = layout.own_value(entry, 0);
  const std::string from = start ? " from " + std::to_string(start) : "";
  if (layout.observation_size == 1) {
    fail<BadOutput>("state ", own, " is out of range for ", count, " states", from);
  }
  fail<BadOutput>("entry ", entry, " of the state is ", own, ", out of range for ", count,
                  " values", from);
}

Copies::Copies(std::shared_ptr<const Environment> environment, int64_t count, int64_t time_limit)
    : layout(environment->layout), count(count), time_limit(time_limit) {
  bind(std::move(environment));
  const double words = 8.0 + layout.state_size + layout.observation_size + layout.action_size;
  require_memory(count * (8 * words + layout.mask_size), "count: the batch");

  // Gives an array `size` items for each copy, and returns its address.
  const auto rows = [&](auto& array, int64_t size, auto... fill) {
    array.resize(count * size, fill...);
    return array.data();
  };
  arrays_.state = rows(state, layout.state_size);
  arrays_.random = rows(random, 1);
  arrays_.action = layout.actions ? static_cast<void*>(rows(discrete_action, 1))
                                  : rows(vector_action, layout.action_size);
  if (layout.observes_bytes) {
    arrays_.observation = rows(byte_observation, layout.observation_size);
  } else if (layout.observation_counts.empty()) {
    arrays_.observation = rows(vector_observation, layout.observation_size);
  } else {
    arrays_.observation = rows(discrete_observation, layout.observation_size);
  }
  arrays_.mask = rows(mask, layout.mask_size, true);
  arrays_.reward = rows(reward, 1);
  arrays_.terminated = rows(terminated, 1);
  arrays_.truncated = rows(truncated, 1, true);  // Every copy starts in need of a reset.
  arrays_.masked = layout.masked;
  arrays_.age = rows(age, 1);
  arrays_.object = rows(objects_, environment_->has_objects);
  index.resize(count);
  for (int64_t copy = 0; copy < count; ++copy) seed(copy, copy);
  if (layout.observation_counts.size() == 1) only_count_ = layout.observation_counts[0];
}

void Copies::bind(std::shared_ptr<const Environment> environment) {
  if (sizes(environment->layout) != sizes(layout)) fail<ValueError>("env: its spaces have changed");
  const int64_t most = environment->most_copies;
  if (environment->restart && count != most) {
    fail<ValueError>("env: is a vector environment, whose ", most, " copies cannot run as ", count);
  }
  if (environment->restart && time_limit != kNoLimit) {
    fail<ValueError>(
        "time_limit: cannot apply to a vector environment, which ends its own "
        "episodes; wrap each of its copies in TimeLimit");
  }
  if (count > most) {
    fail<ValueError>("count: this Python environment runs as at most ", most,
                     most == 1 ? " copy" : " copies", ", not ", count);
  }
  one_thread_ = !environment->allows_threads() || count == 1;
  arrays_.context = environment->step.context;
  environment_ = std::move(environment);
}

void Copies::restart_vector() {
  run(environment_->restart, 0, count);
  for (int64_t copy = 0; copy < count; ++copy) check_observation(copy);
}

void Copies::seed(int64_t copy, uint64_t seed) {
  random[copy] = Random::from_seed(seed);
  std::fill_n(state.data() + copy * layout.state_size, layout.state_size, 0);
}

void Copies::check_entries(int64_t copy) {
  const int64_t size = layout.observation_size;
  if (layout.observes_bytes) return;
  if (layout.observation_counts.empty()) {
    for (int64_t i = 0; i < size; ++i) {
      const double value = vector_observation[copy * size + i];
      if (!std::isfinite(value)) fail<BadOutput>("entry ", i, " of the observation is ", value);
    }
    return;
  }
  uint64_t flat = 0;  // Wraps around for a space that no table could hold.
  for (int64_t i = 0; i < size; ++i) {
    const int64_t value = discrete_observation[copy * size + i];
    require_in_range(layout, i, value);
    flat = flat * layout.observation_counts[i] + value;
  }
  index[copy] = flat;
}

void Copies::check_mask(int64_t copy) const {
  if (terminated[copy]) return;
  const uint8_t* allowed = mask.data() + copy * layout.mask_size;
  const auto require_one_of = [&](int64_t flags) {
    if (std::count(allowed, allowed + flags, 0) == flags) {
      fail<BadOutput>("the mask allows no action, yet the episode has not terminated");
    }
    allowed += flags;
  };
  if (layout.actions) require_one_of(layout.actions);
  for (const int64_t values : layout.choice_counts) require_one_of(values);
}

}  // namespace fastrl
