// What a sample of a model's rows suggests about the best method. None of it is relied on.
#pragma once

#include <cmath>
#include <map>

#include "base/random.h"
#include "planning/model.h"

namespace fastrl {

struct Structure {
  // Whether no step leads to a later state, or none to an earlier one.
  bool never_rises = false, never_falls = false;

  // Whether steps lead to nearby states, or else to a few common ones, as a replacement does. Such
  // a model mixes slowly, and factoring a chain costs only a few backups.
  bool nearly_banded = false;
};

inline Structure sample_structure(const Model& model) {
  constexpr size_t kMostCommon = 8;
  const auto* rows = dynamic_cast<const SparseRows*>(model.rows.get());
  if (!rows) return {};
  const int64_t states = model.states();
  const int64_t samples = std::min<int64_t>(states, 16 + 512 / std::max(rows->mean_length(), 1.0));
  // Factoring a band takes reach^2 / 3 for each state, so this one takes eight backups.
  const double reach = std::min(std::sqrt(24 * model.work() / states), states / 8.0);

  Structure found{true, true};
  Random random{{0x9e3779b97f4a7c15, 0xbf58476d1ce4e5b9, 0x94d049bb133111eb, 1}};
  std::map<int32_t, int> distant;  // How often each was seen.
  for (int64_t i = 0; i < samples; ++i) {
    const int64_t state = (2 * i + 1) * states / (2 * samples), first = model.pairs->begin(state);
    const int64_t pair = first + random.below(model.pairs->end(state) - first);
    rows->for_each_entry(model.pairs->row(pair), [&](int32_t next, double) {
      found.never_rises &= next <= state;
      found.never_falls &= next >= state;
      if (std::abs(next - state) > reach && distant.size() <= kMostCommon) ++distant[next];
    });
  }
  int seen_once = 0;
  for (const auto& [state, times] : distant) seen_once += times == 1;
  found.nearly_banded = distant.size() <= kMostCommon && seen_once < 2;
  return found;
}

}  // namespace fastrl
