#include "planning/ordered_sweeps.h"

#include <cmath>
#include <queue>

#include "base/interrupt.h"

namespace fastrl {

OrderedSweeps::OrderedSweeps(const Model& model, double discount) {
  const Graph graph(model);
  find_order(graph, model, discount);
  copy_rows(graph, model, discount);
  link_chunks();
}

// A pair's estimate assumes that each successor that is not yet placed is worth as much as the pair
// itself. The state with the best estimate is placed next, unless some state has all its successors
// placed, as in an acyclic part.
void OrderedSweeps::find_order(const Graph& graph, const Model& model, double discount) {
  struct Candidate {
    double estimate;
    int32_t state;

    bool operator<(const Candidate& other) const { return estimate < other.estimate; }
  };
  struct Known {
    double value;
    double weight;

    double estimate() const { return weight > 0 ? value / weight : -INFINITY; }
  };
  const int64_t states = model.states();
  Array<Known> known(graph.pairs->count());
  estimates_.assign(states, -INFINITY);
  for (int64_t pair = 0; pair < known.size(); ++pair) {
    known[pair] = {(*model.rewards)[pair], 1 - discount + discount * graph.exit(pair)};
    double& best = estimates_[graph.state_of[pair]];
    best = std::max(best, known[pair].estimate());
  }
  constexpr int32_t kPlaced = -1;
  std::vector<int32_t> waiting_for(states), ready;
  for (const Graph::Arrival& arrival : graph.arrivals) ++waiting_for[graph.state_of[arrival.pair]];
  std::vector<Candidate> all(states);
  for (int32_t state = 0; state < states; ++state) {
    all[state] = {estimates_[state], state};
    if (!waiting_for[state]) ready.push_back(state);
  }

  // The frontier has a heap to itself, which stays small.
  std::priority_queue<Candidate> untouched({}, std::move(all)), frontier;
  const auto take = [&] {
    if (!ready.empty()) {
      const int32_t state = ready.back();
      return ready.pop_back(), state;
    }
    auto& heap = frontier.empty() || frontier.top() < untouched.top() ? untouched : frontier;
    const int32_t state = heap.top().state;
    return heap.pop(), state;
  };
  order_.reserve(states);
  while (int64_t(order_.size()) < states) {
    const int32_t state = take();
    if (waiting_for[state] == kPlaced) continue;
    if (order_.size() % 1024 == 0) check_interrupt();
    waiting_for[state] = kPlaced;
    order_.push_back(state);

    int32_t raised = -1;  // A state's arrivals are together, so it is pushed once for them all.
    graph.for_each_arrival(state, [&](Graph::Arrival arrival) {
      const int32_t from = graph.state_of[arrival.pair];
      if (waiting_for[from] == kPlaced) return;
      if (--waiting_for[from] == 0) ready.push_back(from);
      Known& pair = known[arrival.pair];
      pair.value += discount * arrival.probability * estimates_[state];
      pair.weight += discount * arrival.probability;
      if (!(pair.estimate() > estimates_[from])) return;
      if (raised >= 0 && raised != from) frontier.push({estimates_[raised], raised});
      estimates_[raised = from] = pair.estimate();
    });
    if (raised >= 0) frontier.push({estimates_[raised], raised});
  }
}

void OrderedSweeps::copy_rows(const Graph& graph, const Model& model, double discount) {
  const Pairs& pairs = *graph.pairs;
  const int64_t states = pairs.states;
  std::vector<int32_t> position(states);
  for (int32_t i = 0; i < states; ++i) position[order_[i]] = i;

  // Room for the worst case, in which no successor is shared. Only what is written is committed.
  tiles_ = Array<Tile>((graph.arrivals.size() + pairs.count()) / kSide + states + 1);
  std::vector<int64_t> slot_of(states, -1);  // Slot j of tile i is kSide * i + j.
  int64_t used = 0;
  for (int32_t i = 0; i < states; ++i) {
    if (i % kChunk == 0) first_tile_.push_back(used);
    if (i % 1024 == 0) check_interrupt();
    const int32_t state = order_[i];
    const auto add_tile = [&] { tiles_[used++] = {{}, {}, {i, i, i, i}, false, false}; };
    for (int64_t first = pairs.begin(state); first < pairs.end(state); first += kSide) {
      const int64_t head = used;
      int64_t slots = kSide * head;
      add_tile();
      for (int lane = 0; lane < kSide; ++lane) {
        const int64_t pair = first + lane;
        tiles_[head].reward[lane] = -INFINITY;
        if (pair >= pairs.end(state)) continue;
        double moving = graph.exit(pair);
        graph.for_each_successor(pair,
                                 [&](int32_t to, double p) { moving += to == state ? 0 : p; });
        const double scale = 1 / (1 - discount + discount * moving);
        if (!std::isfinite(scale)) continue;
        tiles_[head].reward[lane] = (*model.rewards)[pair] * scale;
        graph.for_each_successor(pair, [&](int32_t to, double p) {
          if (to == state) return;
          if (slot_of[to] < kSide * head) {
            if (slots == kSide * used) add_tile();
            slot_of[to] = slots++;
          }
          Tile& tile = tiles_[slot_of[to] / kSide];
          tile.next[slot_of[to] % kSide] = position[to];
          tile.weight[slot_of[to] % kSide][lane] = discount * p * scale;
        });
      }
      tiles_[used - 1].ends_actions = true;
    }
    tiles_[used - 1].ends_state = true;
  }
  first_tile_.push_back(used);
}

void OrderedSweeps::link_chunks() {
  const int32_t chunks = first_tile_.size() - 1;
  readers_.resize(chunks);
  std::vector<int32_t> last_reader(chunks, -1);
  for (int32_t chunk = 0; chunk < chunks; ++chunk) {
    for (int64_t tile = first_tile_[chunk]; tile < first_tile_[chunk + 1]; ++tile) {
      for (const uint32_t next : tiles_[tile].next) {
        if (last_reader[next / kChunk] == chunk) continue;
        last_reader[next / kChunk] = chunk;
        readers_[next / kChunk].push_back(chunk);
      }
    }
  }
}

// Returns the largest change, as a multiple of what is negligible. Loads limit the speed, so
// vectors of two are enough at every instruction level.
template <bool kRelative>
double OrderedSweeps::sweep_chunk(int64_t chunk, double* values, Tolerance negligible) const {
  typedef double Two __attribute__((vector_size(16), may_alias, aligned(8)));
  const auto larger = [](auto a, auto b) { return a > b ? a : b; };
  const Tile *tile = &tiles_[first_tile_[chunk]], *end = tiles_.data() + first_tile_[chunk + 1];
  double change = 0;
  for (double* value = values + chunk * kChunk; tile < end; ++value) {
    Two best = {-INFINITY, -INFINITY};
    do {
      Two q[2] = {};
      do {
        const double a = values[tile->next[0]], b = values[tile->next[1]];
        const double c = values[tile->next[2]], d = values[tile->next[3]];
        const Two* weight = reinterpret_cast<const Two*>(tile->weight);
        const Two* reward = reinterpret_cast<const Two*>(tile->reward);
        for (int half = 0; half < 2; ++half) {
          q[half] += reward[half];
          q[half] += (weight[half] * a + weight[2 + half] * b) +
                     (weight[4 + half] * c + weight[6 + half] * d);
        }
      } while (!tile++->ends_actions);
      best = larger(best, larger(q[0], q[1]));
    } while (!tile[-1].ends_state);
    const double updated = larger(best[0], best[1]);
    const double moved = std::abs(updated - *value);
    change = larger(kRelative ? moved / negligible.at(std::abs(updated)) : moved, change);
    *value = updated;
  }
  return kRelative ? change : change / negligible.absolute;
}

void OrderedSweeps::sweep(double* values, Tolerance negligible, double most) const {
  const int64_t states = order_.size(), chunks = readers_.size();
  Array<double> ordered(states);
  for (int64_t i = 0; i < states; ++i) ordered[i] = values[order_[i]];

  std::vector<uint8_t> stale(chunks, true);
  std::vector<double> unreported(chunks);  // Each chunk's change since it last woke its readers.
  int64_t settled = 0;  // The most chunks at the front that were ever all up to date.
  for (int64_t swept = 0, idle = 0; swept < most * chunks && idle < most / 10; ++idle) {
    const int64_t first = std::find(stale.begin(), stale.end(), true) - stale.begin();
    if (first == chunks) break;
    if (first > settled) settled = first, idle = 0;
    swept += chunks / 64;
    for (int64_t chunk = first; chunk < chunks; ++chunk) {
      if (!stale[chunk]) continue;
      if (++swept % 256 == 0) check_interrupt();
      stale[chunk] = false;
      unreported[chunk] += negligible.relative
                               ? sweep_chunk<true>(chunk, ordered.data(), negligible)
                               : sweep_chunk<false>(chunk, ordered.data(), negligible);
      if (!(unreported[chunk] > 1)) continue;
      unreported[chunk] = 0;
      for (const int32_t reader : readers_[chunk]) stale[reader] = true;
    }
  }
  for (int64_t i = 0; i < states; ++i) values[order_[i]] = ordered[i];
}

}  // namespace fastrl
