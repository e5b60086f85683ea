// Finite differences of a function over consecutive points of a path, with steps that are given.
#pragma once

#include <memory>
#include <vector>

#include "control/ilqr/problem.h"

namespace fastrl::ilqr {

// Not initialised, and quicker to get than an aligned Array.
using Buffer = std::unique_ptr<double[]>;
inline Buffer buffer(int64_t size) { return Buffer(new double[size]); }

// One coordinate of a path: its bounds, how far the path ranges along it, and how far from 0.
struct Axis {
  double lower;
  double upper;
  double extent;
  double largest;
};

// Two probes along an axis: on both sides of a point or, beside a bound, on one. A step of 0 leaves
// the axis out.
struct Stencil {
  double near() const { return side < 0 ? -step : step; }
  double far() const { return side ? 2 * near() : -step; }

  double step = 0;
  int side = 0;
};

// The trouble met in finding a step along an axis, at a single point.
struct Roughness {
  int axis;
  int output = 0;      // The one at fault.
  int rejected = 0;    // How many steps were too long.
  bool jumps = false;  // The misfit did not shrink with the step.
  double doubt = 0;    // The first misfit, if no step was short enough.
};

// Consecutive points at which a function is probed alike, for speed.
struct Patch {
  Patch(const Function& function, int64_t first, int count)
      : function(&function),
        first(first),
        count(count),
        size(count * function.outputs),
        stencils(function.axes),
        changes(buffer(2 * int64_t{function.axes} * size)) {}

  // The function's changes at the near probe, followed by those at the far one.
  double* along(int i) { return &changes[2 * int64_t{i} * size]; }

  const Function* function;
  int64_t first;
  int count;
  int size;  // Of an array of values, which goes by point and then by output.
  std::vector<Stencil> stencils;
  Buffer changes;
  std::vector<double> scatter;  // Of the values about a smooth curve, if steps were fitted.
  std::vector<Roughness> roughness;
};

class Differences {
 public:
  Differences(const Problem& problem, const Path& path, const Axis* axes, Patch& patch);

  // The side to which probes must keep if `reach` either way would cross a bound, or else 0.
  static constexpr int kMixed = 2;  // The points disagree.
  int free_side(int i, double reach) const;

  // Writes the function's changes when every point moves along axis i.
  void probe(int i, double offset, double* changes);

  void write_slopes(int i, const double* slopes, Expansion& expansion) const;

  // Writes the slopes by one probe along each axis, or `both`. Returns false, and does nothing,
  // if the patch must be split.
  bool estimate(const double* steps, bool both, Expansion& expansion);

  // Once both probes are in the patch, adds the second derivatives of a weighted sum of the outputs
  // to the cost's. The weights of a step are the next step's row, and null stands for 1.
  void add_hessian(const Blocks* weights, Expansion& expansion);

  Patch& patch;
  const Axis* const axes;
  const double* const points;
  std::vector<double> centre;  // The function's values at the points.

 private:
  void probe(const double* offsets, double* changes) const;
  bool differ(const double* a, const double* b, const double* sizes) const;
  bool drop_rounding(double* differences) const;
  void add_cross_term(int i, int k, const Blocks* weights, Expansion& expansion);
  void add_entry(int i, int k, double* differences, const Blocks* weights,
                 Expansion& expansion) const;

  const Function& function_;
  const bool is_cost_;
  std::vector<double> offsets_;
  Buffer scratch_;
};

}  // namespace fastrl::ilqr
