// Multifrontal elimination, for chains of any shape.
//
// Each strongly connected component is factored by itself, so an acyclic part costs nothing. Within
// one, a group of states is eliminated in a front: a small dense matrix on them and the later
// states that they are linked to. What is left of a front is added to that of its first remaining
// state.

#include <algorithm>
#include <numeric>
#include <vector>

#include "base/threads.h"
#include "planning/components.h"
#include "planning/linear/factors.h"
#include "planning/linear/minimum_degree.h"

#define FASTRL_KERNELS "planning/linear/front_simd.h"
#include "base/each_level.h"

namespace fastrl {
namespace {

// In the units of Model::work.
constexpr double kWorkPerState = 600, kWorkPerLink = 30, kWorkPerMultiplication = 0.1;

constexpr int kPanel = 32;  // Pivots that are applied together.

void factor_front(double* front, int64_t size, int pivots) {
  const auto apply_panel = FASTRL_DISPATCH(apply_panel<>);
  for (int first = 0; first < pivots; first += kPanel) {
    const int last = std::min(first + kPanel, pivots);
    FASTRL_DISPATCH(factor_panel)(front, size + 1, first, last);
    const int64_t grain = 8 * (1 + (1 << 16) / (size * (last - first)));
    parallel_for(size - last, grain, [&](int64_t begin, int64_t end) {
      apply_panel(front, size + 1, first, last, last + begin, last + end);
    });
  }
}

class SparseFactors final : public Factors {
 public:
  SparseFactors(const Model& chain, double discount)
      : pairs_(chain.pairs), rows_(chain.rows->sparse()), discount_(discount) {
    work = 16 * chain.work();
  }

  // Lays out the fronts. Returns whether they are within the budget.
  bool plan(Budget budget) {
    std::vector<int32_t> all(pairs_->states), members, ends;
    std::iota(all.begin(), all.end(), 0);
    const auto successors = [&](int32_t state, const auto& add) {
      for_each_move(state, [&](int32_t next, double) { add(next); });
    };
    const auto found = [&](const int32_t* states, int32_t count) {
      members.insert(members.end(), states, states + count);
      ends.push_back(members.size());
      if (count > 1) work += count * (kWorkPerState + kWorkPerLink * rows_->mean_length());
    };
    Components(pairs_->states, component_.data()).label(all, successors, found);

    for (size_t i = 0, begin = 0; i < ends.size(); begin = ends[i++]) {
      if (work > budget.work || !plan_component(&members[begin], ends[i] - begin, budget)) {
        return false;
      }
      component_ends_.push_back(fronts_.size());
    }
    return work <= budget.work && entries <= budget.entries;
  }

  void factor() {
    numbers_ = Array<double>(entries);
    for_each_component([&](const Front* first, const Front* last) {
      if (first->size > 1) return factor_component(first, last);
      numbers_[first->first_number] = exit_of(*states(*first));
    });
  }

  void solve(double* x) const override {
    for_each_component([&](const Front* first, const Front* last) {
      for_each_move_out(first, last,
                        [&](int32_t from, int32_t to, double p) { x[from] += p * x[to]; });
      for (const Front* front = first; front != last; ++front) {
        const int32_t* state = states(*front);
        for (int i = 1; i < front->size; ++i) {
          x[state[i]] += dot(*front, i, 0, std::min(i, front->pivots), x);
        }
      }
      for (const Front* front = last; front-- != first;) {
        for (int i = front->pivots; i--;) {
          double& own = x[states(*front)[i]];
          own = (own + dot(*front, i, i + 1, front->size, x)) / row(*front, i)[i];
        }
      }
    });
  }

  void solve_transposed(double* x) const override {
    for (size_t c = component_ends_.size() - 1; c--;) {
      const Front* first = fronts_.data() + component_ends_[c];
      const Front* last = fronts_.data() + component_ends_[c + 1];
      for (const Front* front = first; front != last; ++front) {
        for (int i = 0; i < front->pivots; ++i) {
          x[states(*front)[i]] /= row(*front, i)[i];
          spread(*front, i, i + 1, front->size, x);
        }
      }
      for (const Front* front = last; front-- != first;) {
        for (int i = front->size; --i;) spread(*front, i, 0, std::min(i, front->pivots), x);
      }
      for_each_move_out(first, last,
                        [&](int32_t from, int32_t to, double p) { x[to] += p * x[from]; });
    }
  }

 private:
  // Its states are the pivots and then the rest. It keeps the pivots' whole rows, and the other
  // rows' multipliers. Both are in the order of elimination.
  struct Front {
    int64_t first_state, first_number;
    int32_t size, pivots;
  };

  // A move that involves a front's pivots and no state that went before them.
  struct Link {
    int32_t from, to;
    double probability;
  };

  const int32_t* states(const Front& front) const { return &states_[front.first_state]; }

  int64_t row_start(const Front& front, int64_t i) const {
    const int64_t whole = std::min<int64_t>(i, front.pivots);
    return front.first_number + whole * front.size + (i - whole) * front.pivots;
  }
  const double* row(const Front& front, int i) const { return &numbers_[row_start(front, i)]; }

  double dot(const Front& front, int i, int begin, int end, const double* x) const {
    double sum = 0;
    const double* own = row(front, i);
    for (int j = begin; j < end; ++j) sum += own[j] * x[states(front)[j]];
    return sum;
  }

  void spread(const Front& front, int i, int begin, int end, double* x) const {
    const double *own = row(front, i), mass = x[states(front)[i]];
    for (int j = begin; j < end; ++j) x[states(front)[j]] += own[j] * mass;
  }

  template <class Visit>
  void for_each_move(int32_t state, const Visit& visit) const {
    if (state % 4096 == 0) check_interrupt();
    rows_->for_each_entry(pairs_->row(state), [&](int32_t next, double probability) {
      if (next != state) visit(next, discount_ * probability);
    });
  }

  // Calls visit(first front, end of fronts), with each component after those that it leads to.
  template <class Visit>
  void for_each_component(const Visit& visit) const {
    for (size_t c = 1; c < component_ends_.size(); ++c) {
      visit(fronts_.data() + component_ends_[c - 1], fronts_.data() + component_ends_[c]);
    }
  }

  template <class Visit>
  void for_each_pivot(const Front* first, const Front* last, const Visit& visit) const {
    for (; first != last; ++first) std::for_each_n(states(*first), first->pivots, visit);
  }

  template <class Visit>
  void for_each_move_out(const Front* first, const Front* last, const Visit& visit) const {
    for_each_pivot(first, last, [&](int32_t from) {
      for_each_move(from, [&](int32_t to, double probability) {
        if (component_[to] != component_[from]) visit(from, to, probability);
      });
    });
  }

  // The probability of terminating or of leaving the component.
  double exit_of(int32_t state) const {
    CompensatedSum exit{1 - discount_ + discount_ * rows_->exit_of(pairs_->row(state))};
    for_each_move(state, [&](int32_t next, double probability) {
      if (component_[next] != component_[state]) exit.add(probability);
    });
    return exit.total();
  }

  // Makes a front of the states that were added since the last one.
  void close_front(int64_t first_state, int32_t pivots) {
    const int32_t size = states_.size() - first_state;
    fronts_.push_back({first_state, entries, size, pivots});
    entries = row_start(fronts_.back(), size);
    const double rest = size - pivots;
    const double multiplications = pivots * (size * rest + pivots / 3.0 * pivots);
    work += 2 * rest * rest + kWorkPerMultiplication * multiplications;
  }

  Neighbours neighbours_among(const int32_t* members, int32_t count) {
    Neighbours graph(count);
    for (int32_t i = 0; i < count; ++i) {
      place_[members[i]] = i;
      graph[i].reserve(2 * std::min(rows_->mean_length(), double(count)));
    }
    for (int32_t i = 0; i < count; ++i) {
      for_each_move(members[i], [&](int32_t next, double) {
        if (component_[next] != component_[members[i]]) return;
        graph[i].push_back(place_[next]), graph[place_[next]].push_back(i);
      });
    }
    for (std::vector<int32_t>& list : graph) {
      std::sort(list.begin(), list.end());
      list.erase(std::unique(list.begin(), list.end()), list.end());
    }
    return graph;
  }

  bool plan_component(int32_t* members, int32_t count, Budget budget) {
    if (count == 1) {
      states_.push_back(*members);
      return close_front(states_.size() - 1, 1), true;
    }
    std::sort(members, members + count);  // A user's numbering breaks ties better than a search's.
    const Neighbours graph = neighbours_among(members, count);
    const auto order = MinimumDegree(graph).run((budget.work - work) / kWorkPerMultiplication);
    if (!order) return false;

    // From here on a state goes by its turn.
    std::vector<int32_t> turn(count), seen_by(count, -1), later;
    for (int32_t i = 0; i < count; ++i) turn[order->nodes[i]] = i;
    Neighbours handed_on(count);
    int32_t begin = 0;
    for (const int32_t end : order->group_ends) {
      later.clear();
      const auto add = [&](int32_t other) {
        if (other >= end && std::exchange(seen_by[other], begin) != begin) later.push_back(other);
      };
      const int64_t first_state = states_.size();
      for (int32_t i = begin; i < end; ++i) {
        states_.push_back(members[order->nodes[i]]);
        for (const int32_t node : graph[order->nodes[i]]) add(turn[node]);
        for (const int32_t other : std::vector(std::move(handed_on[i]))) add(other);
      }
      std::sort(later.begin(), later.end());
      for (const int32_t other : later) states_.push_back(members[order->nodes[other]]);
      if (!later.empty()) {
        handed_on[later[0]].insert(handed_on[later[0]].end(), later.begin(), later.end());
      }
      close_front(first_state, end - begin);
      begin = end;
      if (work > budget.work || entries > budget.entries) return false;
    }
    return true;
  }

  void factor_component(const Front* first, const Front* last) {
    // A move belongs to the front of whichever of its states goes first.
    std::vector<std::vector<Link>> links(last - first);
    for (const Front* front = first; front != last; ++front) {
      for_each_pivot(front, front + 1, [&](int32_t state) { place_[state] = front - first; });
    }
    for_each_pivot(first, last, [&](int32_t from) {
      for_each_move(from, [&](int32_t to, double probability) {
        if (component_[to] != component_[from]) return;
        links[std::min(place_[from], place_[to])].push_back({from, to, probability});
      });
    });
    Neighbours children(last - first);
    for (const Front* front = first; front + 1 != last; ++front) {
      children[place_[states(*front)[front->pivots]]].push_back(front - first);
    }

    std::vector<std::vector<double>> matrices(last - first);
    for (int32_t f = 0; first + f != last; ++f) {
      const Front& front = first[f];
      const int64_t size = front.size, width = size + 1;
      std::vector<double>& matrix = matrices[f] = std::vector<double>(size * width);
      for (int i = 0; i < size; ++i) place_[states(front)[i]] = i;
      for (int i = 0; i < front.pivots; ++i) matrix[i * width + size] = exit_of(states(front)[i]);
      for (const Link& link : links[f]) {
        matrix[place_[link.from] * width + place_[link.to]] = link.probability;
      }
      for (const int32_t child : children[f]) {
        add_remainder(first[child], std::vector(std::move(matrices[child])), matrix.data(), width);
      }
      factor_front(matrix.data(), size, front.pivots);
      for (int i = 0; i < size; ++i) {
        const int64_t kept = i < front.pivots ? size : front.pivots;
        std::copy_n(&matrix[i * width], kept, &numbers_[row_start(front, i)]);
      }
    }
  }

  void add_remainder(const Front& child, const std::vector<double>& from, double* to,
                     int64_t width) {
    columns_.clear();
    for (int j = child.pivots; j < child.size; ++j) columns_.push_back(place_[states(child)[j]]);
    columns_.push_back(width - 1);
    for (size_t i = 0; i + 1 < columns_.size(); ++i) {
      const double* source = &from[(child.pivots + i) * (child.size + 1) + child.pivots];
      double* const target = to + columns_[i] * width;
      for (size_t j = 0; j < columns_.size(); ++j) target[columns_[j]] += source[j];
    }
  }

  const std::shared_ptr<const Pairs> pairs_;
  const std::shared_ptr<const SparseRows> rows_;
  const double discount_;
  std::vector<int32_t> component_ = std::vector<int32_t>(pairs_->states);
  // Scratch, for numbering states within a part.
  std::vector<int32_t> place_ = component_, columns_;
  std::vector<int32_t> states_;
  std::vector<Front> fronts_;
  std::vector<int32_t> component_ends_{0};  // In `fronts_`.
  Array<double> numbers_;
};

}  // namespace

std::unique_ptr<Factors> factor_sparse(const Model& chain, double discount, Budget budget) {
  auto factors = std::make_unique<SparseFactors>(chain, discount);
  if (!factors->plan(budget)) return nullptr;
  factors->factor();
  return factors;
}

}  // namespace fastrl
