#include "envs/copies.h"

#include <algorithm>
#include <string>
#include <tuple>

#include "base/memory.h"

namespace fastrl {
namespace {

auto sizes(const Layout& layout) {
  return std::tie(layout.state_size, layout.observation_size, layout.observation_counts,
                  layout.action_size, layout.actions, layout.masked);
}

// SplitMix64 (Steele, Lea and Flood), which spreads one word over a generator's four.
uint64_t split_mix(uint64_t& seed) {
  uint64_t x = seed += 0x9e3779b97f4a7c15;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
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
  if (environment->needs_host && count != 1) {
    fail<ValueError>("count: a Python environment runs as 1 copy, not ", count);
  }
  const double words = 8.0 + layout.state_size + layout.observation_size + layout.action_size;
  require_memory(count * (8 * words + layout.actions), "count: the batch");

  const bool discrete = !layout.observation_counts.empty();
  state.resize(count * layout.state_size);
  discrete_action.resize(layout.actions ? count : 0);
  vector_action.resize(layout.actions ? 0 : count * layout.action_size);
  discrete_observation.resize(discrete ? count * layout.observation_size : 0);
  vector_observation.resize(discrete ? 0 : count * layout.observation_size);
  mask.resize(count * layout.actions, true);
  reward.resize(count);
  terminated.resize(count);
  truncated.resize(count, true);  // Every copy starts in need of a reset.
  random.resize(count);
  age.resize(count);
  index.resize(count);
  for (int64_t copy = 0; copy < count; ++copy) seed(copy, copy);

  arrays_.state = state.data();
  arrays_.random = random.data();
  arrays_.action =
      layout.actions ? static_cast<void*>(discrete_action.data()) : vector_action.data();
  arrays_.observation =
      discrete ? static_cast<void*>(discrete_observation.data()) : vector_observation.data();
  arrays_.mask = mask.data();
  arrays_.reward = reward.data();
  arrays_.terminated = terminated.data();
  arrays_.truncated = truncated.data();
  arrays_.masked = layout.masked;
  if (layout.observation_counts.size() == 1) only_count_ = layout.observation_counts[0];
  bind(std::move(environment));
}

void Copies::bind(std::shared_ptr<const Environment> environment) {
  if (sizes(environment->layout) != sizes(layout)) fail<ValueError>("env: its spaces have changed");
  environment_ = std::move(environment);
}

void Copies::seed(int64_t copy, uint64_t seed) {
  for (uint64_t& word : random[copy].state) word = split_mix(seed);
  std::fill_n(state.data() + copy * layout.state_size, layout.state_size, 0);
}

void Copies::check_entries(int64_t copy) {
  const int64_t size = layout.observation_size;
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
  const uint8_t* allowed = mask.data() + copy * layout.actions;
  if (!terminated[copy] && std::count(allowed, allowed + layout.actions, 0) == layout.actions) {
    fail<BadOutput>("the mask allows no action, yet the episode has not terminated");
  }
}

}  // namespace fastrl
