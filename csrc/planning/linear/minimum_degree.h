// An order of elimination that keeps the factors of a sparse matrix small.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>
#include <vector>

#include "base/interrupt.h"

namespace fastrl {

// An undirected graph: the neighbours of each node in increasing order, without the node itself.
using Neighbours = std::vector<std::vector<int32_t>>;

// The nodes in order, cut into groups that have the same neighbours when their turn comes.
struct EliminationOrder {
  std::vector<int32_t> nodes;
  std::vector<int32_t> group_ends;
};

// Approximate minimum degree (Amestoy, Davis and Duff).
//
// Eliminating a node joins all its neighbours to each other. That clique is kept as a list under
// the node's number, and not as edges, so the graph never grows.
class MinimumDegree {
 public:
  explicit MinimumDegree(Neighbours graph) : neighbours_(std::move(graph)) {
    // A hub would be scanned at nearly every step, and it belongs at the end anyway.
    const size_t hub_degree = 16 + 10 * std::sqrt(nodes_.size());
    for (int32_t i = left_; i--;) {
      nodes_[i].last_merged = i;
      if (neighbours_[i].size() > hub_degree) {
        hubs_.push_back(i), nodes_[i].weight = 0;
      } else {
        enqueue(i, neighbours_[i].size());
      }
    }
  }

  // Gives up once elimination looks like taking more than `multiplications`. Call it once.
  std::optional<EliminationOrder> run(double multiplications) {
    while (left_ > int32_t(hubs_.size())) {
      if (order_.group_ends.size() % 256 == 0) check_interrupt();
      const int32_t pivot = dequeue(), before = left_;
      eliminate(pivot);
      // The nodes to come will mostly cost more than this one.
      const double square = std::pow(nodes_[pivot].clique_size, 2);
      multiplications -= square * (before - left_);
      if (square * left_ / 3 > multiplications) return std::nullopt;
    }
    order_.nodes.insert(order_.nodes.end(), hubs_.begin(), hubs_.end());
    if (!hubs_.empty()) order_.group_ends.push_back(nodes_.size());
    return std::move(order_);
  }

 private:
  static constexpr int32_t kNone = -1;

  template <class Predicate>
  static void erase_if(std::vector<int32_t>& items, const Predicate& drops) {
    items.erase(std::remove_if(items.begin(), items.end(), drops), items.end());
  }

  struct Node {
    int32_t weight = 1;  // How many nodes it stands for. 0 once it is merged or eliminated.
    int32_t degree = 0;  // At least the weight of its neighbours.
    int32_t next_merged = kNone, last_merged;
    int32_t seen_by = kNone;  // The last pivot that looked at it.
    int32_t clique_size = 0;  // Once eliminated: its clique's weight, or 0 if that is absorbed.
    int32_t outside = 0;      // How much of that lies outside the newest clique.
  };

  void enqueue(int32_t node, int32_t degree) {
    by_degree_[nodes_[node].degree = degree].push_back(node);
    lowest_ = std::min(lowest_, degree);
  }

  // Entries that have gone stale stay in the queue until they come up.
  int32_t dequeue() {
    while (true) {
      while (by_degree_[lowest_].empty()) ++lowest_;
      const int32_t node = by_degree_[lowest_].back();
      by_degree_[lowest_].pop_back();
      if (nodes_[node].weight && nodes_[node].degree == lowest_) return node;
    }
  }

  void append_to_order(int32_t node) {
    left_ -= std::exchange(nodes_[node].weight, 0);
    for (; node != kNone; node = nodes_[node].next_merged) order_.nodes.push_back(node);
  }

  void eliminate(int32_t pivot) {
    append_to_order(pivot);
    gather_clique(pivot);
    for (const int32_t member : clique_) {
      for (const int32_t clique : cliques_[member]) {
        Node& other = nodes_[clique];
        if (std::exchange(other.seen_by, pivot) != pivot) other.outside = other.clique_size;
        other.outside -= nodes_[member].weight;
      }
    }
    hashed_.clear();
    for (const int32_t member : clique_) update_member(member, pivot);
    order_.group_ends.push_back(order_.nodes.size());
    merge_twins();

    erase_if(clique_, [&](int32_t member) { return !nodes_[member].weight; });
    int32_t& size = nodes_[pivot].clique_size;
    for (const int32_t member : clique_) size += nodes_[member].weight;
    for (const int32_t member : clique_) {
      enqueue(member, std::min(nodes_[member].degree + size, left_) - nodes_[member].weight);
    }
    neighbours_[pivot] = clique_;
  }

  // The pivot's neighbours, by edge or by a clique, which the new clique absorbs.
  void gather_clique(int32_t pivot) {
    clique_.clear();
    const auto add_all = [&](int32_t owner) {
      for (const int32_t node : neighbours_[owner]) {
        if (nodes_[node].weight && std::exchange(nodes_[node].seen_by, pivot) != pivot) {
          clique_.push_back(node);
        }
      }
    };
    add_all(pivot);
    for (const int32_t clique : cliques_[pivot]) {
      if (std::exchange(nodes_[clique].clique_size, 0)) add_all(clique);
    }
  }

  // Drops the links that the new clique covers, and leaves the degree outside that clique.
  void update_member(int32_t member, int32_t pivot) {
    int64_t degree = 0, hash = 0;
    erase_if(cliques_[member], [&](int32_t clique) {
      if (nodes_[clique].outside <= 0) return nodes_[clique].clique_size = 0, true;
      return degree += nodes_[clique].outside, hash += clique, false;
    });
    erase_if(neighbours_[member], [&](int32_t node) {
      if (!nodes_[node].weight || nodes_[node].seen_by == pivot) return true;
      return degree += nodes_[node].weight, hash += node, false;
    });
    if (degree == 0) return append_to_order(member);
    nodes_[member].degree = std::min<int64_t>(nodes_[member].degree, degree);
    cliques_[member].push_back(pivot);
    hashed_.emplace_back(hash, member);
  }

  // Merges nodes with the same links. Lists keep their order, so equal sets are equal lists.
  void merge_twins() {
    std::sort(hashed_.begin(), hashed_.end());
    for (size_t i = 1, head = 0; i < hashed_.size(); ++i) {
      const int32_t kept = hashed_[head].second, twin = hashed_[i].second;
      if (cliques_[kept] != cliques_[twin] || neighbours_[kept] != neighbours_[twin]) {
        head = i;
        continue;
      }
      nodes_[kept].weight += std::exchange(nodes_[twin].weight, 0);
      nodes_[std::exchange(nodes_[kept].last_merged, nodes_[twin].last_merged)].next_merged = twin;
    }
  }

  Neighbours neighbours_;  // For an eliminated node, the members of its clique.
  Neighbours cliques_ = Neighbours(neighbours_.size());  // That each node is in.
  std::vector<Node> nodes_ = std::vector<Node>(neighbours_.size());
  Neighbours by_degree_ = Neighbours(nodes_.size());
  int32_t lowest_ = 0, left_ = nodes_.size();
  std::vector<int32_t> hubs_, clique_;
  std::vector<std::pair<int64_t, int32_t>> hashed_;
  EliminationOrder order_;
};

}  // namespace fastrl
