// Expands a problem around a path: cheaply for the search, or accurately for the certificate.
#pragma once

#include <vector>

#include "control/ilqr/differences.h"

namespace fastrl::ilqr {

// Writes the user's derivatives into `expansion` for `count` steps from `first` on, where step
// `horizon` is the final cost. It leaves alone the parts that have none.
void supply(const Problem& problem, const Path& path, int64_t first, int64_t count,
            Expansion& expansion);

class Expander {
 public:
  Expander(const Problem& problem, Expansion& expansion);

  // The search can bear errors, so it uses any supplied derivatives, and steps that were adapted
  // to one point only. The dynamics' differences are forward unless `central`.
  void estimate(const Path& path, bool central);

  // Ignores supplied derivatives, and adapts the steps to every point.
  void measure_all(const Path& path, bool exhaustive);

  // Both leave out the dynamics' second derivatives. This adds them to the cost's, weighted by the
  // next step's `costates` (T + 1, n + m). Forward differences have none.
  void add_curvature(const Array2d& costates);

  // A distance along axis i, in its units, that may matter even if the path stands still.
  double span(int i);

  // What measure_all found: the scatter of the next state's coordinate j, or of the cost if j is
  // the number of states, and the places where a function is rough.
  double scatter(int64_t t, int j) const;
  std::vector<Kink> kinks() const;

 private:
  // The probes for up to kMostPoints consecutive steps, which one thread takes.
  struct Block {
    Probes dynamics, cost;
  };

  template <class Body>
  void for_blocks(const Body& body);
  void measure(Probes& probes, const Path& path, int64_t t, Probes* limits, bool exhaustive);
  void calibrate(const Path& path);
  bool guess_extents(const Path& path, int64_t t);
  bool is_constant(int i) const;

  const Problem& p_;
  Expansion& expansion_;
  std::vector<Axis> axes_;
  std::vector<double> units_;  // How far the states range, and then the cost.
  Probes final_cost_;
  Block sample_;  // The one point that the steps were calibrated at.
  std::vector<Block> blocks_;
  double calibrated_at_ = 0;    // The variation of the path that they were calibrated on.
  bool has_curvature_ = false;  // The dynamics' last probes show their second derivatives.
  int64_t expansions_ = 0;
  int64_t grain_ = 1;  // Blocks to a thread's task.
};

}  // namespace fastrl::ilqr
