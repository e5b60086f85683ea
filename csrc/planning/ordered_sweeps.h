// Gauss-Seidel for models in which value spreads slowly, outwards from a few goals.
//
// States are put in the order in which value reaches them, as by Dijkstra's algorithm, and their
// rows are copied into that order. A sweep skips those whose successors have not changed.
#pragma once

#include <vector>

#include "planning/backup.h"
#include "planning/graph.h"

namespace fastrl {

class OrderedSweeps {
 public:
  OrderedSweeps(const Model& model, double discount);

  // Whether the reordered copy would be of about the model's size, and quicker to sweep.
  static bool suits(const Model& model) {
    return model.stored() && model.rows->mean_length() <= 12 &&
           model.pairs->count() <= 2 * model.rows->count;
  }

  // A rough estimate of each state's optimal value, by which the states were ordered.
  const std::vector<double>& estimates() const { return estimates_; }

  // Updates `values`, one for each state in the model's own order. Stops when no value would change
  // by more than `negligible`, after the work of `most` full sweeps, or when the settled region
  // has not grown for a tenth of that.
  void sweep(double* values, Tolerance negligible, double most) const;

 private:
  static constexpr int kSide = 4;
  static constexpr int kChunk = 32;  // States are skipped this many at a time.

  // Four successors of four of a state's actions. Self-loops are solved for, and so not here.
  struct Tile {
    double weight[kSide][kSide];  // By successor, then by action.
    double reward[kSide];         // In the first tile of these actions, and else 0.
    int32_t next[kSide];
    bool ends_actions;
    bool ends_state;
  };

  void find_order(const Graph& graph, const Model& model, double discount);
  void copy_rows(const Graph& graph, const Model& model, double discount);
  void link_chunks();
  template <bool kRelative>
  double sweep_chunk(int64_t chunk, double* values, Tolerance negligible) const;

  std::vector<int32_t> order_;
  std::vector<double> estimates_;
  Array<Tile> tiles_;
  std::vector<int64_t> first_tile_;            // Of each chunk.
  std::vector<std::vector<int32_t>> readers_;  // The chunks that depend on each chunk.
};

}  // namespace fastrl
