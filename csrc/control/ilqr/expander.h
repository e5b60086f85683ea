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
  // to one point only. Only the cost's differences are central unless `central`.
  void estimate(const Path& path, bool central);

  // Ignores supplied derivatives, and adapts the steps to every point.
  void measure_all(const Path& path, bool exhaustive);

  // Both leave out the second derivatives of the dynamics and of the constraints. These add them to
  // the cost's, weighted by the next step's `costates` (T + 1, n + m) or by the constraints'
  // `forces`. Forward differences have none.
  void add_curvature(const Array2d& costates);
  void add_constraints_curvature(const Array2d& forces);

  // A distance along axis i, in its units, that may matter even if the path stands still.
  double span(int i);

  // What measure_all found: the scatter of the next state's coordinate j, or of the cost if j is
  // the number of states, and the places where a function is rough.
  double scatter(int64_t t, int j) const;
  std::vector<Kink> kinks() const;

 private:
  // The probes for up to kMostPoints consecutive steps, which one thread takes.
  struct Block {
    Block(const Problem& p, int count, const Axis* axes)
        : dynamics(p.dynamics, count, axes),
          cost(p.cost, count, axes),
          constraints(p.constraints, count, axes) {}

    Probes dynamics, cost, constraints;
  };

  template <class Body>
  void for_blocks(const Body& body);
  void measure(Probes& probes, const Path& path, int64_t t, Probes* limits, bool exhaustive);
  void calibrate(const Path& path);
  bool guess_extents(const Path& path, int64_t t);
  void shorten_extents(const Path& path, int64_t t);
  bool is_constant(int i) const;

  const Problem& p_;
  Expansion& expansion_;
  std::vector<Axis> axes_;
  std::vector<double> units_[3];  // By role: how far each output ranges.
  Probes final_cost_, final_constraints_;
  Block sample_;  // The one point that the steps were calibrated at.
  std::vector<Block> blocks_;
  double calibrated_at_ = 0;      // The variation of the path that they were calibrated on.
  bool central_ = false;          // The last probes show second derivatives.
  bool probed_dynamics_ = false;  // Their derivatives were not supplied.
  int64_t expansions_ = 0;
  int64_t grain_ = 1;  // Blocks to a thread's task.
};

}  // namespace fastrl::ilqr
