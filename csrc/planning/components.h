// Tarjan's strongly connected components, without recursion.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "base/interrupt.h"

namespace fastrl {

class Components {
 public:
  static constexpr int32_t kNone = -1;

  // Writes each state's component to `component`, as the number of one of its members.
  Components(int64_t states, int32_t* component) : component_(component), low_(states) {}

  // Labels `states`, which no edge may leave. successors(state, add) calls add(next) for each edge.
  // found(members, count) gets each component, after all those that it leads to.
  template <class Successors, class Found>
  void label(const std::vector<int32_t>& states, const Successors& successors, const Found& found) {
    const auto enter = [&](int32_t state) {
      if (state % 1024 == 0) check_interrupt();
      low_[state] = open_.size();
      open_.push_back(state);
      path_.push_back({state, low_[state], pending_.size()});
      successors(state, [&](int32_t next) { pending_.push_back(next); });
    };
    for (const int32_t state : states) low_[state] = component_[state] = kNone;
    for (const int32_t root : states) {
      if (low_[root] == kNone) enter(root);
      while (!path_.empty()) {
        if (pending_.size() == path_.back().first_pending) {
          leave(found);
        } else if (const int32_t next = pending_.back(); low_[next] == kNone) {
          enter(next);
        } else {
          int32_t& low = low_[path_.back().state];
          if (component_[next] == kNone) low = std::min(low, low_[next]);
          pending_.pop_back();
        }
      }
    }
  }

 private:
  struct Visit {
    int32_t state;
    int32_t position;  // In `open_`.
    size_t first_pending;
  };

  template <class Found>
  void leave(const Found& found) {
    const Visit visit = path_.back();
    path_.pop_back();
    if (low_[visit.state] < visit.position) return;
    for (size_t i = visit.position; i < open_.size(); ++i) component_[open_[i]] = visit.state;
    found(&open_[visit.position], int32_t(open_.size() - visit.position));
    open_.resize(visit.position);
  }

  int32_t* component_;
  std::vector<int32_t> low_, open_, pending_;
  std::vector<Visit> path_;
};

}  // namespace fastrl
