// Expands a problem around a path: cheaply for the search, or by the ladder at every point.
#pragma once

#include <vector>

#include "control/ilqr/ladder.h"
#include "control/ilqr/problem.h"

namespace fastrl::ilqr {

class Expander {
 public:
  Expander(const Problem& problem, Expansion& expansion);

  // The search can bear errors, so it uses any supplied derivatives, and the steps that the ladder
  // gives at one point. The dynamics' differences are forward unless `central`.
  void estimate(const Path& path, bool central);

  // Walks the ladder at every point.
  void check(const Path& path, bool thorough);

  // Both leave out the dynamics' second derivatives. This adds them to the cost's, weighted by the
  // next step's costates. Forward differences have none.
  void add_curvature(const Blocks& costates);

  // A distance along axis i that may matter, even if the path stands still.
  double reach(int i);

  // What a check found: the scatter of the next state's coordinate j, or of the cost if j is the
  // number of states, and the places where a function is rough.
  double scatter(int64_t t, int j) const;
  std::vector<Spot> spots() const;

 private:
  struct Run : Probes {
    using Probes::Probes;
    Findings findings;
  };
  struct Block {
    Run dynamics, cost;
  };

  template <class Body>
  void for_blocks(const Body& body);
  void measure(Run& run, const Path& path, int64_t t, Run* limits, bool thorough);
  void survey(const Path& path);
  bool guess_extents(const Path& path, int64_t t);
  bool is_constant(int i) const;

  const Problem& p_;
  Expansion& expansion_;
  std::vector<Axis> axes_;
  std::vector<double> units_;  // How far the states range, and then the cost.
  Run final_cost_;
  Block sample_;  // The one point that was surveyed.
  std::vector<Block> blocks_;
  double surveyed_ = 0;  // The variation of that point's path.
  bool curved_ = false;  // The dynamics' last probes show their second derivatives.
  int64_t expansions_ = 0;
  int64_t grain_ = 1;  // Blocks to a thread's task.
};

}  // namespace fastrl::ilqr
