// Finite differences of one function, around a run of consecutive points of a path. The points move
// together, for speed, but each by a step of its own. Index i is an axis, j an output and k a
// point.
#pragma once

#include <cfloat>

#include "control/ilqr/problem.h"

namespace fastrl::ilqr {

constexpr int kMostPoints = 128;

// One coordinate of a path: its bounds, how far the path ranges along it, and how far from 0.
struct Axis {
  double lower, upper, extent, largest;
};

// A point at which shorter steps did not help: a kink, or if `jumps` a discontinuity.
struct Kink {
  const Function* function;
  int64_t t;
  int axis;
  int output;     // The one at fault.
  int stalls;     // How many steps did no better than the last.
  bool jumps;     // The misfit did not shrink with the step.
  double misfit;  // In the output's units, or 0 if the best step leaves none that matters.
};

class Probes {
 public:
  Probes(const Function& function, int count, const Axis* axes);
  void centre_on(const Path& path, int64_t t);

  // Probes 0 to 3 lie 1, -1, 2 and -2 steps away, or 1, 2, 3 and 4 if `sided` is 1 and not 0.
  static double multiple(int n, double sided) {
    const double about = (1 + n / 2) * (n % 2 ? -1 : 1);
    return about + sided * (n + 1 - about);
  }

  // Each acts on the points from `begin` to `end`. Probes that `reach` so many steps keep within
  // the bounds, and otherwise to the given side, unless that is 0.
  void set_steps(int i, int begin, int end, double step, int side, int reach);
  void take(int i, int begin, int end, std::initializer_list<int> probes);  // Into changes().

  // For probes along several axes at once. Outside the function's domain, its change is NaN.
  void move(int i, int begin, int end, int n);
  void move_back(int i, int begin, int end);
  void evaluate(int begin, int end, double* changes);

  void write_slopes(int i, const double* slopes, Expansion& expansion) const;

  // These are (count). A step has a sign, and one of 0 at the first point leaves the axis out.
  // one_sided is 1 where all probes lie on that side of the point, as beside a bound, and else 0.
  double* steps(int i) { return by_axis(0, i); }
  double* one_sided(int i) { return by_axis(1, i); }
  // These are (outputs, count). A change is probe n's value less the centre's. Only probes 0 and 1
  // are kept for each axis.
  double* values() { return by_value(0); }
  double* scratch(int part) { return by_value(2 + part); }  // There are five.
  double* changes(int i, int n) { return by_value(n < 2 ? 9 + 2 * i + n : 5 + n); }

  const Function& function;
  const Axis* const axes;
  const int count, size;  // The numbers of points, and of values.
  int64_t first = 0;      // The step of the first point.

  // What measure_slopes finds.
  std::vector<double> scatter;  // (outputs, count): the values' noise, after an exhaustive search.
  std::vector<Kink> kinks;

 private:
  double* by_axis(int part, int i) { return &by_axis_[(part * function.axes + i) * count]; }
  double* by_value(int64_t part) { return &by_value_[part * size]; }
  double* centres(int i) { return by_axis(2, i); }
  double* moved(int i) { return by_axis(3, i); }

  Array<double> by_axis_, by_value_;
};

// Whether every excess(k) is 0 or less, which NaN is not. By sign bits, which vectorises.
template <class Excess>
[[gnu::always_inline]] inline bool none_exceeds(int count, const Excess& excess) {
  uint64_t signs = ~uint64_t{0}, bits;
  for (int k = 0; k < count; ++k) {
    const double value = excess(k) - DBL_MIN;
    std::memcpy(&bits, &value, sizeof bits);
    signs &= bits;
  }
  return signs >> 63;
}

// Writes the slopes along axis i, and leaves the probes of the best steps. A step grows no longer
// than `longest`, and the first smooth one is kept unless the search is `exhaustive`. `units`
// (outputs) says how far each output ranges along the path.
void measure_slopes(Probes& probes, int i, double longest, bool exhaustive, const double* units,
                    Expansion& expansion);

// Writes the slopes along axis i from one probe, or from `two`. `step` is in the axis's units, and
// 0 leaves the axis out.
void estimate_slopes(Probes& probes, int i, double step, bool two, Expansion& expansion);

// After two probes or more along each axis, adds second derivatives to the cost's. Each
// output's have a weight (T + 1, outputs): the next step's costate for the dynamics, and the force
// for a constraint. A cost's `weights` are null.
void add_hessian(Probes& probes, const Array2d* weights, Expansion& expansion);

}  // namespace fastrl::ilqr
