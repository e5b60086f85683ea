// Derivatives by finite differences, with steps fitted to the function and to the path.
#pragma once

#include <cmath>
#include <vector>

#include "control/ilqr/problem.h"

namespace fastrl::ilqr {

// Where one coordinate of a path lies, and where it may.
struct Axis {
  // The step to try first.
  double usual_step() const;

  double lower;
  double upper;
  double spread = 0;
  double largest = 0;
};

// How much a Jacobian may leave out. All but the first need a rolled-out path.
enum class Care {
  kCentred,
  kOneSided,
  kSpotChecked,  // Also, columns that have stayed constant are checked at one step of a call.
};

class Differences {
 public:
  // For a function of the first `inputs` coordinates, used at steps `first` to `last`. A cost has
  // one output and is `curved`: its second derivatives are wanted too.
  Differences(Function function, int inputs, int outputs, bool curved, int64_t first, int64_t last);

  // Chooses the step along axis i by trials at a few points of the path.
  void tune(const Path& path, int i, const Axis& axis);
  // The same at every point, from now on. Returns whether the step has shrunk.
  bool tune_everywhere(const Path& path, int i, const Axis& axis);
  // Says how far from 0 the path now reaches along axis i.
  void set_extent(int i, double largest) { steps_[i].oversized = steps_[i].size > largest / 64; }
  double step(int i) const { return steps_[i].size; }

  // For up to kMostSteps steps from t on. `points` is a copy of the path's, changed and put back.
  static constexpr int kMostSteps = 32;
  void jacobians(const Path& path, int64_t t, int count, Care care, double* points,
                 Expansion& expansion);
  void hessians(int64_t t, int count, double* points, const double* costs,
                Expansion& expansion) const;

 private:
  struct Step {
    Step(double size, double lower, double upper)
        : size(size),
          reciprocal(size > 0 ? 1 / size : 0),
          lower(lower),
          upper(upper),
          bounded(std::isfinite(lower) || std::isfinite(upper)) {}

    double size, reciprocal, lower, upper;
    bool bounded;
    bool oversized = false;  // In a probe along several axes, its effect may drown the others'.
  };
  struct Stencils;
  struct Trial;

  void probe(int64_t t, int count, double* points, int i, const Step& step, Stencils& stencils,
             double* near, double* far) const;
  void one_sided_column(const Path& path, int64_t t, int count, double* points, int i,
                        double* values, Expansion& expansion) const;
  bool still_linear(const Path& path, int64_t t, int count, const uint8_t* linear,
                    const Expansion& expansion, double* values) const;
  bool separable(int64_t t, int count, double* points, const double* costs,
                 const Stencils* stencils, const double* nears) const;
  void add_cross_terms(int64_t t, int count, double* points, const double* costs,
                       const Stencils* stencils, const double* nears, Expansion& expansion) const;
  Trial try_step(const Path& path, int i, const Axis& axis, double size);
  double shrunk(const Path& path, int i, const Axis& axis, Trial usual);
  double grown(const Path& path, int i, const Axis& axis, Trial usual);

  Function function_;
  int inputs_;
  int outputs_;
  bool curved_;
  std::vector<int64_t> samples_;
  std::vector<Step> steps_;
  // By a call's first step and axis: whether the column was constant.
  std::vector<uint8_t> linear_;
  // By a call's first step: whether all of those have since passed a check.
  std::vector<uint8_t> confirmed_;
  std::vector<double> trial_scratch_;
};

}  // namespace fastrl::ilqr
