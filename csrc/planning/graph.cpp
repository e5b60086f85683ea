#include "planning/graph.h"

#include <numeric>
#include <utility>

#include "base/interrupt.h"
#include "planning/components.h"

namespace fastrl {

Graph::Graph(const Model& model) : pairs(model.pairs), rows(model.rows->sparse()) {
  const int64_t count = pairs->count();
  require_memory(8.0 * count * rows->mean_length(), "transitions: following them backwards");
  first_arrival.resize(pairs->states + 2);
  for (int32_t state = 0; state < pairs->states; ++state) {
    if (state % 1024 == 0) check_interrupt();
    for (int64_t pair = pairs->begin(state), end = pairs->end(state); pair < end; ++pair) {
      state_of[pair] = state;
      for_each_successor(pair, [&](int64_t to, double) { first_arrival[to + 2] += to != state; });
    }
  }
  std::partial_sum(first_arrival.begin(), first_arrival.end(), first_arrival.begin());
  arrivals = Array<Arrival>(first_arrival.back());
  for (int32_t pair = 0; pair < count; ++pair) {
    if (pair % 1024 == 0) check_interrupt();
    for_each_successor(pair, [&](int32_t to, double probability) {
      if (to != state_of[pair]) arrivals[first_arrival[to + 1]++] = {pair, float(probability)};
    });
  }
}

void end_components(const Graph& graph, bool* inside, int32_t* component) {
  const Pairs& pairs = *graph.pairs;

  // A state that can only stay where it is has no way back, so no pair that enters it is inside.
  std::vector<int32_t> moves(pairs.states), stuck, unsettled(pairs.states);
  std::vector<bool> shrunk(pairs.states);
  const auto leaves = [&](int64_t pair, const auto& is_outside) {
    bool found = false;
    graph.for_each_successor(pair, [&](int32_t next, double) { found |= is_outside(next); });
    return found;
  };
  const auto drop = [&](int64_t pair) {
    if (!inside[pair]) return;
    const int32_t state = graph.state_of[pair];
    inside[pair] = false;
    shrunk[component[state]] = true;
    if (--moves[state] == 0) stuck.push_back(state);
  };

  for (int64_t pair = 0; pair < pairs.count(); ++pair) {
    const int32_t state = graph.state_of[pair];
    inside[pair] &= graph.exit(pair) == 0;
    moves[state] += inside[pair] && leaves(pair, [&](int32_t next) { return next != state; });
  }
  std::iota(unsettled.begin(), unsettled.end(), 0);
  const auto successors = [&](int32_t state, const auto& add) {
    for (int64_t pair = pairs.begin(state); pair < pairs.end(state); ++pair) {
      if (inside[pair]) graph.for_each_successor(pair, [&](int32_t next, double) { add(next); });
    }
  };
  for (Components components(pairs.states, component); !unsettled.empty();) {
    components.label(unsettled, successors, [](const int32_t*, int32_t) {});
    for (const int32_t state : unsettled) shrunk[state] = false;
    for (const int32_t state : unsettled) {
      const auto is_outside = [&](int32_t next) { return component[next] != component[state]; };
      for (int64_t pair = pairs.begin(state); pair < pairs.end(state); ++pair) {
        if (inside[pair] && leaves(pair, is_outside)) drop(pair);
      }
    }
    while (!stuck.empty()) {
      const int32_t state = stuck.back();
      stuck.pop_back();
      graph.for_each_arrival(state, [&](Graph::Arrival arrival) { drop(arrival.pair); });
    }
    const auto settled = [&](int32_t state) { return !shrunk[component[state]]; };
    unsettled.erase(std::remove_if(unsettled.begin(), unsettled.end(), settled), unsettled.end());
  }
  for (int64_t state = 0; state < pairs.states; ++state) {
    const bool stays = std::count(inside + pairs.begin(state), inside + pairs.end(state), true);
    if (!stays) component[state] = Components::kNone;
  }
}

void attract(const Graph& graph, const bool* usable, const bool* targets, bool terminating,
             int64_t* chosen) {
  const Pairs& pairs = *graph.pairs;
  std::vector<int32_t> queue;
  std::vector<bool> queued(targets, targets + pairs.states);
  std::vector<double> progress(pairs.count());  // The probability of stepping to an earlier state.
  for (int32_t state = 0; state < pairs.states; ++state) {
    chosen[state] = Components::kNone;
    if (queued[state]) queue.push_back(state);
  }
  const auto credit = [&](int64_t pair, double probability) {
    if (!usable[pair]) return;
    const int32_t state = graph.state_of[pair];
    progress[pair] += probability + kRoundoff;  // A float may have rounded it to 0.
    if (!queued[state]) queued[state] = true, queue.push_back(state);
  };
  for (int64_t pair = 0; pair < pairs.count(); ++pair) {
    if (terminating && graph.exit(pair) > 0) credit(pair, graph.exit(pair));
  }
  for (size_t i = 0; i < queue.size(); ++i) {
    if (i % 1024 == 0) check_interrupt();
    const int32_t state = queue[i];
    const double *begin = progress.data() + pairs.begin(state),
                 *end = progress.data() + pairs.end(state);
    chosen[state] = (targets[state] ? begin : std::max_element(begin, end)) - progress.data();
    graph.for_each_arrival(state, [&](Graph::Arrival by) { credit(by.pair, by.probability); });
  }
}

void sure_pairs(const Graph& graph, const bool* targets, bool* sure) {
  const Pairs& pairs = *graph.pairs;
  std::fill_n(sure, pairs.count(), true);

  // A state is lost if it has no way there, or has no pair left that moves it on.
  const auto moves_on = [&](int64_t pair) {
    bool found = graph.exit(pair) > 0;
    graph.for_each_successor(pair,
                             [&](int32_t to, double) { found |= to != graph.state_of[pair]; });
    return found;
  };
  std::vector<int32_t> moves(pairs.states), lost;
  for (int64_t pair = 0; pair < pairs.count(); ++pair)
    moves[graph.state_of[pair]] += moves_on(pair);
  std::vector<bool> seen(pairs.states);
  const auto lose = [&](int32_t state) {
    if (!targets[state] && !seen[state]) seen[state] = true, lost.push_back(state);
  };
  Array<int64_t> way(pairs.states);
  while (true) {
    attract(graph, sure, targets, true, way.data());
    for (int32_t state = 0; state < pairs.states; ++state) {
      if (way[state] == Components::kNone) lose(state);
    }
    if (lost.empty()) return;
    while (!lost.empty()) {
      const int32_t state = lost.back();
      lost.pop_back();
      std::fill(sure + pairs.begin(state), sure + pairs.end(state), false);
      graph.for_each_arrival(state, [&](Graph::Arrival by) {
        const int32_t from = graph.state_of[by.pair];
        if (std::exchange(sure[by.pair], false) && --moves[from] == 0) lose(from);
      });
    }
  }
}

}  // namespace fastrl
