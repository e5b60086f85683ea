#include "planning/factors.h"

#include <optional>
#include <queue>
#include <vector>

#include "base/interrupt.h"

namespace fastrl {
namespace {

// The most entries that factors may hold, which keeps memory in proportion to the chain.
double room_for(const Model& chain) { return 24 * chain.work() + (1 << 24); }

// In the order of the states. A row holds multipliers, then its pivot, then discounted chances.
class BandFactors final : public Factors {
 public:
  BandFactors(const Pairs& pairs, const SparseRows& rows) : first_(pairs.states), end_(first_) {
    // Elimination fills a row from its first successor up to the last of any row in between.
    int64_t reach = 0;
    std::vector<double> upper_sums{0};
    for (int64_t i = 0; i < pairs.states; ++i) {
      const int64_t begin = rows.begin(pairs.row(i)), end = rows.filled_end(pairs.row(i));
      first_[i] = begin < end ? std::min<int64_t>(i, rows.next[begin]) : i;
      end_[i] = reach = std::max({reach, i + 1, begin < end ? rows.next[end - 1] + int64_t{1} : 0});
      origin_.push_back(size_ - first_[i]);
      size_ += end_[i] - first_[i];
      upper_sums.push_back(upper_sums[i] + end_[i] - i + 16);
      work += (upper_sums[i + 1] - upper_sums[first_[i]]) / 3;
    }
  }

  int64_t size() const { return size_; }

  void factor(const Pairs& pairs, const SparseRows& rows, double discount) {
    entries_.resize(size_);
    std::vector<double> exit(pairs.states);
    for (int64_t i = 0; i < pairs.states; ++i) {
      if (i % 16 == 0) check_interrupt();
      double* __restrict own = entries_.data() + origin_[i];
      const int64_t source = pairs.row(i);
      rows.for_each_entry(source, [&](int32_t next, double p) { own[next] = discount * p; });
      double leaving = 1 - discount + discount * rows.exit_of(source);
      for (int64_t k = first_[i]; k < i; ++k) {
        if (own[k] == 0) continue;
        const double* __restrict earlier = row(k);
        const double share = own[k] /= earlier[k];
        leaving += share * exit[k];
        for (int64_t j = k + 1, end = end_[k]; j < end; ++j) own[j] += share * earlier[j];
      }
      exit[i] = leaving;
      while (end_[i] > i + 1 && own[end_[i] - 1] == 0) --end_[i];
      for (int64_t j = i + 1; j < end_[i]; ++j) leaving += own[j];
      own[i] = leaving;
    }
  }

  void solve(double* x) const override {
    const int64_t states = first_.size();
    for (int64_t i = 0; i < states; ++i) x[i] += dot(i, x, first_[i], i);
    for (int64_t i = states; i--;) x[i] = (x[i] + dot(i, x, i + 1, end_[i])) / row(i)[i];
  }

  void solve_transposed(double* x) const override {
    const int64_t states = first_.size();
    for (int64_t i = 0; i < states; ++i) x[i] /= row(i)[i], spread(i, x, i + 1, end_[i]);
    for (int64_t i = states; i--;) spread(i, x, first_[i], i);
  }

 private:
  const double* row(int64_t i) const { return entries_.data() + origin_[i]; }

  double dot(int64_t i, const double* x, int64_t begin, int64_t end) const {
    double sum = 0;
    for (int64_t j = begin; j < end; ++j) sum += row(i)[j] * x[j];
    return sum;
  }

  void spread(int64_t i, double* x, int64_t begin, int64_t end) const {
    for (int64_t j = begin; j < end; ++j) x[j] += row(i)[j] * x[i];
  }

  std::vector<int64_t> first_, end_, origin_;
  int64_t size_ = 0;
  std::vector<double> entries_;
};

// Takes next the state with the fewest ways in times ways out (Markowitz).
class CycleFactors final : public Factors {
 public:
  static constexpr double kWorkPerState = 500, kWorkPerEntry = 3;

  // Of the `states` alone, which lead to no others.
  CycleFactors(const Pairs& pairs, const SparseRows& rows, double discount,
               const std::vector<int32_t>& states)
      : nodes_(pairs.states), count_(states.size()) {
    for (const int32_t i : states) {
      if (i % 1024 == 0) check_interrupt();
      const int64_t source = pairs.row(i);
      nodes_[i].pivot = 1 - discount + discount * rows.exit_of(source);
      nodes_[i].out.reserve(rows.end(source) - rows.begin(source) + 2);
      rows.for_each_entry(source, [&](int32_t next, double probability) {
        if (next != i) link(i, next, discount * probability);
      });
    }
    for (const int32_t state : states) offer(state);
    work = kWorkPerState * count_;
  }

  bool factor(double budget, double room) {
    std::vector<int32_t> slot(nodes_.size(), -1);
    while (order_.size() < count_) {
      const auto [key, state] = queue_.top();
      queue_.pop();
      Node& node = nodes_[state];
      if (node.gone || key != node.key) continue;
      if (node.cost() > key) {
        node.key = kUnqueued;
        offer(state);
        continue;
      }
      if (order_.size() % 64 == 0) check_interrupt();
      // The states to come will mostly cost more than this one.
      const double rest = kWorkPerEntry * key * (count_ - order_.size()) / 3;
      if (work + rest > budget || links_ > room) return false;
      eliminate(state, slot);
    }
    return true;
  }

  void solve(double* x) const override {
    for (const Share& share : shares_) x[share.to] += share.weight * x[share.from];
    for (auto state = order_.rbegin(); state != order_.rend(); ++state) {
      for (const Link& link : nodes_[*state].out) x[*state] += link.weight * x[link.state];
      x[*state] /= nodes_[*state].pivot;
    }
  }

  void solve_transposed(double* x) const override {
    for (const int32_t state : order_) {
      x[state] /= nodes_[state].pivot;
      for (const Link& link : nodes_[state].out) x[link.state] += link.weight * x[state];
    }
    for (auto share = shares_.rbegin(); share != shares_.rend(); ++share) {
      x[share->from] += share->weight * x[share->to];
    }
  }

 private:
  static constexpr float kUnqueued = 1e30;

  struct Link {
    int32_t state;
    double weight;
  };

  // A multiplier: the row of state `to` took on this much of the row of state `from`.
  struct Share {
    int32_t from, to;
    double weight;
  };

  struct Node {
    std::vector<Link> out;
    std::vector<int32_t> in;  // Some of which are gone.
    double pivot;             // The chance of terminating, until the state is eliminated.
    int32_t ways_in = 0;
    float key = kUnqueued;
    bool gone = false;

    float cost() const { return float(ways_in) * out.size(); }
  };

  void link(int32_t from, int32_t to, double weight) {
    nodes_[from].out.push_back({to, weight});
    if (nodes_[to].in.empty()) nodes_[to].in.reserve(6);
    nodes_[to].in.push_back(from);
    ++nodes_[to].ways_in, ++links_;
  }

  // A cost that has risen is noticed when its state comes up.
  void offer(int32_t state) {
    Node& node = nodes_[state];
    if (node.cost() < node.key) queue_.emplace(node.key = node.cost(), state);
  }

  // Whatever led to `state` now leads to where that did. `slot` is -1 throughout between calls.
  void eliminate(int32_t state, std::vector<int32_t>& slot) {
    Node& node = nodes_[state];
    const double exit = node.pivot;
    const int32_t ways_out = node.out.size();
    for (int32_t j = 0; j < ways_out; ++j) {
      node.pivot += node.out[j].weight;
      slot[node.out[j].state] = j;
    }
    node.gone = true;
    order_.push_back(state);
    merged_into_.assign(ways_out, -1);

    for (const int32_t from : std::vector(std::move(node.in))) {
      if (nodes_[from].gone) continue;
      std::vector<Link>& out = nodes_[from].out;
      Link* way = out.data();
      while (way->state != state) ++way;
      const double share = way->weight / node.pivot;
      *way = out.back();
      out.pop_back();
      shares_.push_back({state, from, share});
      nodes_[from].pivot += share * exit;
      for (Link& link : out) {
        const int32_t j = slot[link.state];
        if (j >= 0) link.weight += share * node.out[j].weight, merged_into_[j] = from;
      }
      for (int32_t j = 0; j < ways_out; ++j) {
        const Link& onward = node.out[j];
        if (merged_into_[j] == from || onward.state == from) continue;
        link(from, onward.state, share * onward.weight);
      }
      work += kWorkPerEntry * (out.size() + 16);
      offer(from);
    }
    for (const Link& link : node.out) {
      slot[link.state] = -1;
      --nodes_[link.state].ways_in;
      offer(link.state);
    }
  }

  using Queued = std::pair<float, int32_t>;

  std::vector<Node> nodes_;
  const size_t count_;
  std::vector<int32_t> order_, merged_into_;
  std::vector<Share> shares_;
  std::priority_queue<Queued, std::vector<Queued>, std::greater<>> queue_;
  int64_t links_ = 0;
};

// States that no cycle leads to need no elimination: their own rows serve, in topological order.
// That is nearly every state if the chain is acyclic or deterministic.
class SparseFactors final : public Factors {
 public:
  SparseFactors(const Model& chain, double discount)
      : pairs_(chain.pairs), rows_(chain.rows->sparse()), discount_(discount) {
    std::vector<int32_t> ways_in(pairs_->states);
    for (int32_t state = 0; state < pairs_->states; ++state) {
      for_each_move(state, [&](int32_t next, double) { ++ways_in[next]; });
    }
    for (int32_t state = 0; state < pairs_->states; ++state) {
      if (!ways_in[state]) acyclic_.push_back(state);
    }
    for (size_t i = 0; i < acyclic_.size(); ++i) {
      for_each_move(acyclic_[i], [&](int32_t next, double) {
        if (--ways_in[next] == 0) acyclic_.push_back(next);
      });
    }
    for (int32_t state = 0; state < pairs_->states; ++state) {
      if (ways_in[state]) cyclic_.push_back(state);
    }
    work = 16 * chain.work();
  }

  bool factor(double budget, double room) {
    const double length = rows_->mean_length();
    if ((CycleFactors::kWorkPerState + length * length) * cyclic_.size() > budget) return false;
    cycles_.emplace(*pairs_, *rows_, discount_, cyclic_);
    const bool finished = cycles_->factor(budget, room);
    work += cycles_->work;
    return finished;
  }

  void solve(double* x) const override {
    cycles_->solve(x);
    for (auto state = acyclic_.rbegin(); state != acyclic_.rend(); ++state) {
      for_each_move(*state, [&](int32_t next, double weight) { x[*state] += weight * x[next]; });
      x[*state] /= pivot(*state);
    }
  }

  void solve_transposed(double* x) const override {
    for (const int32_t state : acyclic_) {
      x[state] /= pivot(state);
      for_each_move(state, [&](int32_t next, double weight) { x[next] += weight * x[state]; });
    }
    cycles_->solve_transposed(x);
  }

 private:
  template <class Visit>
  void for_each_move(int32_t state, const Visit& visit) const {
    if (state % 4096 == 0) check_interrupt();
    rows_->for_each_entry(pairs_->row(state), [&](int32_t next, double probability) {
      if (next != state) visit(next, discount_ * probability);
    });
  }

  double pivot(int32_t state) const {
    double leaving = 1 - discount_ + discount_ * rows_->exit_of(pairs_->row(state));
    for_each_move(state, [&](int32_t, double weight) { leaving += weight; });
    return leaving;
  }

  const std::shared_ptr<const Pairs> pairs_;
  const std::shared_ptr<const SparseRows> rows_;
  const double discount_;
  std::vector<int32_t> acyclic_, cyclic_;
  std::optional<CycleFactors> cycles_;
};

}  // namespace

std::unique_ptr<Factors> factor_band(const Model& chain, double discount, double budget) {
  const std::shared_ptr<const SparseRows> rows = chain.rows->sparse();
  auto factors = std::make_unique<BandFactors>(*chain.pairs, *rows);
  if (factors->work > budget || factors->size() > room_for(chain)) return nullptr;
  factors->factor(*chain.pairs, *rows, discount);
  return factors;
}

std::unique_ptr<Factors> factor_sparse(const Model& chain, double discount, double budget) {
  auto factors = std::make_unique<SparseFactors>(chain, discount);
  return factors->factor(budget, room_for(chain)) ? std::move(factors) : nullptr;
}

}  // namespace fastrl
