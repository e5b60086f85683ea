// An order of elimination that keeps the factors of a sparse matrix small.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace fastrl {

// An undirected graph: the neighbours of each node in increasing order, without the node itself.
using Neighbours = std::vector<std::vector<int32_t>>;

// The nodes in order, cut into groups that have the same neighbours when their turn comes.
struct EliminationOrder {
  std::vector<int32_t> nodes;
  std::vector<int32_t> group_ends;
};

// Approximate minimum degree (Amestoy, Davis and Duff). Gives up once elimination looks like taking
// more than `multiplications`.
std::optional<EliminationOrder> minimum_degree(Neighbours graph, double multiplications);

}  // namespace fastrl
