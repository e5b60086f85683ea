#include "control/ilqr/differences.h"

#include <cfloat>
#include <cmath>
#include <memory>
#include <numeric>
#include <utility>

#include "base/interrupt.h"

namespace fastrl::ilqr {
namespace {

// A step of few significant bits is added to a coordinate exactly. Each axis has its own bits, so
// that the cross terms of a symmetric cost do not cancel along a diagonal.
double rounded_step(double size, int axis) {
  if (size == 0) return 0;
  const int bits = 1024 + (int64_t{axis} * axis * 157 + axis * 389 + 211) % 1021;
  return std::ldexp(bits, std::ilogb(size) - 10);
}

// 0 if the difference could come of rounding values of this size.
double above_noise(double difference, double value) {
  return std::abs(difference) < 4 * DBL_EPSILON * std::abs(value) ? 0 : difference;
}

}  // namespace

// The fourth root of the precision suits second differences. The floor is for a path that has
// settled, where a function such as 1 - cos(x) rounds more coarsely than its value shows.
double Axis::usual_step() const {
  const double step = std::max({0x1p-14 * spread, 0x1p-20, 0x1p-32 * largest});
  return std::min(step, 0x1p-14 * (upper - lower));
}

// At each point, two probes along an axis: at +h and -h, or at h and 2h on one side. `near` and
// `far` are the function's changes at them.
struct Differences::Stencils {
  void centre_all(int count, Step step) {
    for (int k = 0; k < count; ++k) {
      near_offset[k] = step.size;
      far_offset[k] = -step.size;
      reciprocal[k] = step.reciprocal;
      weight[k] = 1;
    }
    all_centred = true;
  }

  void lean(int k, double side, const Step& step) {
    near_offset[k] = side * step.size;
    far_offset[k] = 2 * near_offset[k];
    reciprocal[k] = side * step.reciprocal;
    weight[k] = -2;
    all_centred = false;
  }

  double slope(int k, double near, double far) const {
    return 0.5 * reciprocal[k] * ((2 - weight[k]) * near - far);
  }
  double bend(int k, double near, double far) const { return weight[k] * near + far; }

  double centre[kMostSteps];
  double near_offset[kMostSteps];
  double far_offset[kMostSteps];
  double reciprocal[kMostSteps];  // Of the near offset.
  double weight[kMostSteps];
  bool all_centred;
};

// What one step size gives at the sample points.
struct Differences::Trial {
  struct Reading {
    double slope = 0;
    double curvature = 0;
    double value = 0;  // The largest seen.
  };

  Reading largest(int output) const {
    Reading top;
    for (size_t at = output; at < readings.size(); at += outputs) {
      top.slope = std::max(top.slope, std::abs(readings[at].slope));
      top.curvature = std::max(top.curvature, std::abs(readings[at].curvature));
      top.value = std::max(top.value, readings[at].value);
    }
    return top;
  }

  // How far the differences stand above rounding, where 1 is enough.
  double clarity() const {
    double best = 0;
    for (int j = 0; j < outputs; ++j) {
      const Reading top = largest(j);
      const double signal = curved ? 0x1p28 * top.curvature * step : 0x1p20 * top.slope;
      if (signal > 0) best = std::max(best, signal * step / top.value);
    }
    return best;
  }

  // Whether a finer step finds the same derivatives, as far as its rounding can tell.
  bool agrees_with(const Trial& fine) const {
    for (int j = 0; j < outputs; ++j) {
      const Reading top = fine.largest(j);
      const double noise = 8 * DBL_EPSILON * top.value / fine.step;
      const double slope_limit = 1e-6 * (top.slope + 0x1p10 * top.curvature * step) + noise;
      const double curvature_limit = 0.1 * top.curvature + 4 * noise / fine.step;
      for (size_t at = j; at < readings.size(); at += outputs) {
        const Reading &a = readings[at], &b = fine.readings[at];
        if (!(std::abs(a.slope - b.slope) <= slope_limit)) return false;
        if (curved && !(std::abs(a.curvature - b.curvature) <= curvature_limit)) return false;
      }
    }
    return true;
  }

  double step;
  int outputs;
  bool curved;
  std::vector<Reading> readings;  // By sample, then by output.
};

Differences::Differences(Function function, int inputs, int outputs, bool curved, int64_t first,
                         int64_t last)
    : function_(function),
      inputs_(inputs),
      outputs_(outputs),
      curved_(curved),
      samples_{first, first + (last - first) / 3, last},
      steps_(inputs, Step(0, 0, 0)),
      linear_(curved ? 0 : (last + 1) * inputs),
      confirmed_(curved ? 0 : last + 1),
      trial_scratch_(3 * outputs + inputs) {
  samples_.erase(std::unique(samples_.begin(), samples_.end()), samples_.end());
}

// Stays within the bounds, and on the side where the function is finite.
void Differences::probe(int64_t t, int count, double* points, int i, const Step& step,
                        Stencils& stencils, double* near, double* far) const {
  double* const column = points + i;
  const auto move = [&](const double* offsets) {
    for (int k = 0; k < count; ++k) column[k * inputs_] = stencils.centre[k] + offsets[k];
  };
  const auto evaluate = [&] {
    move(stencils.near_offset);
    function_(t, count, points, near);
    move(stencils.far_offset);
    function_(t, count, points, far);
  };
  stencils.centre_all(count, step);
  for (int k = 0; k < count; ++k) stencils.centre[k] = column[k * inputs_];
  for (int k = 0; step.bounded && k < count; ++k) {
    if (stencils.centre[k] - step.size < step.lower) stencils.lean(k, 1, step);
    if (stencils.centre[k] + step.size > step.upper) stencils.lean(k, -1, step);
  }
  evaluate();

  if (!all_finite(near, count * outputs_) || !all_finite(far, count * outputs_)) {
    for (int k = 0; k < count; ++k) {
      const bool above = all_finite(near + k * outputs_, outputs_);
      const bool below = all_finite(far + k * outputs_, outputs_);
      if (stencils.weight[k] == 1 && above != below) stencils.lean(k, above ? 1 : -1, step);
    }
    evaluate();
  }
  for (int k = 0; k < count; ++k) column[k * inputs_] = stencils.centre[k];
}

Differences::Trial Differences::try_step(const Path& path, int i, const Axis& axis, double size) {
  Trial trial{size, outputs_, curved_, {}};
  trial.readings.reserve(samples_.size() * outputs_);
  const Step step(size, axis.lower, axis.upper);
  double *middle = trial_scratch_.data(), *near = middle + outputs_, *far = near + outputs_;
  double* point = far + outputs_;
  for (const int64_t t : samples_) {
    std::copy_n(path.points[t], inputs_, point);
    if (t % 128 == 127) check_interrupt();
    function_(t, 1, point, middle);
    Stencils stencil;
    probe(t, 1, point, i, step, stencil, near, far);
    for (int j = 0; j < outputs_; ++j) {
      const double a = near[j] - middle[j], b = far[j] - middle[j];
      trial.readings.push_back({stencil.slope(0, a, b),
                                stencil.bend(0, a, b) * step.reciprocal * step.reciprocal,
                                std::max(std::abs(near[j]), std::abs(far[j]))});
    }
  }
  return trial;
}

// The step is too long if a shorter one disagrees. At a kink they all do, and it is left alone.
double Differences::shrunk(const Path& path, int i, const Axis& axis, Trial usual) {
  const double floor = std::max({0x1p-26 * axis.spread, 0x1p-40 * axis.largest, 0x1p-70});
  const double step = usual.step;
  for (Trial coarse = std::move(usual); coarse.step > floor;) {
    Trial fine = try_step(path, i, axis, coarse.step / 4);
    if (coarse.agrees_with(fine)) {
      return coarse.step < step && fine.clarity() > 0x1p-10 ? fine.step : step;
    }
    coarse = std::move(fine);
  }
  return step;
}

// The step is too short if rounding hides the differences, unless there are none to find.
double Differences::grown(const Path& path, int i, const Axis& axis, Trial usual) {
  const double step = usual.step, ceiling = std::min(0x1p44 * step, (axis.upper - axis.lower) / 4);
  Trial fine = std::move(usual);
  try {
    for (double clarity; (clarity = fine.clarity()) < 1;) {
      const double factor = clarity == 0 ? 256 : 4;
      if (factor * fine.step > ceiling) break;
      Trial coarse = try_step(path, i, axis, factor * fine.step);
      if (!coarse.agrees_with(fine)) break;
      fine = std::move(coarse);
    }
  } catch (const CallbackFailed&) {
    // The function need not be defined this far from the path.
  }
  return fine.clarity() > 0x1p-18 ? fine.step : step;
}

void Differences::tune(const Path& path, int i, const Axis& axis) {
  double size = rounded_step(axis.usual_step(), i);
  if (size > 0) {
    Trial usual = try_step(path, i, axis, size);
    size = usual.clarity() < 1 ? grown(path, i, axis, std::move(usual))
                               : shrunk(path, i, axis, std::move(usual));
  }
  steps_[i] = Step(size, axis.lower, axis.upper);
}

bool Differences::tune_everywhere(const Path& path, int i, const Axis& axis) {
  samples_.resize(samples_.back() - samples_.front() + 1);
  std::iota(samples_.begin(), samples_.end(), samples_.front());
  const double before = step(i);
  tune(path, i, axis);
  return 3 * step(i) < before;
}

// Most plants are linear in some coordinates, such as position. One probe along all that seemed so
// shows whether their columns still hold. It goes the other way from a one-sided probe.
bool Differences::still_linear(const Path& path, int64_t t, int count, const uint8_t* linear,
                               const Expansion& expansion, double* values) const {
  if (std::find(linear, linear + inputs_, true) == linear + inputs_) return false;
  std::vector<double> moved(path.points[t], path.points[t + count]);
  for (int i = 0; i < inputs_; ++i) {
    const Step& step = steps_[i];
    for (int k = 0; linear[i] && k < count; ++k) {
      double& coordinate = moved[k * inputs_ + i];
      coordinate += coordinate - step.size < step.lower ? step.size : -step.size;
    }
  }
  function_(t, count, moved.data(), values);

  for (int k = 0; k < count; ++k) {
    double* offsets = &moved[k * inputs_];
    for (int i = 0; i < inputs_; ++i) offsets[i] -= path.points[t + k][i];
    for (int j = 0; j < outputs_; ++j) {
      const double* row = expansion.dynamics[t + k] + (1 + j) * expansion.stride + 1;
      double excess = values[k * outputs_ + j] - path.points[t + k + 1][j];
      double size = std::abs(path.points[t + k + 1][j]);
      for (int i = 0; i < inputs_; ++i) {
        excess -= row[i] * offsets[i];
        size += 0x1p14 * std::abs(row[i] * offsets[i]);
      }
      if (above_noise(excess, size) != 0) return false;
    }
  }
  return true;
}

// One probe per point, since the path itself gives the function's values there.
void Differences::one_sided_column(const Path& path, int64_t t, int count, double* points, int i,
                                   double* values, Expansion& expansion) const {
  const Step step = steps_[i];
  double reciprocals[kMostSteps];
  for (int k = 0; k < count; ++k) {
    double& coordinate = points[k * inputs_ + i];
    const double side = coordinate + step.size > step.upper ? -1 : 1;
    coordinate += side * step.size;
    reciprocals[k] = side * step.reciprocal;
  }
  function_(t, count, points, values);
  for (int k = 0; k < count; ++k, values += outputs_) {
    points[k * inputs_ + i] = path.points[t + k][i];
    const double* next = path.points[t + k + 1];
    double* column = expansion.dynamics[t + k] + expansion.stride + 1 + i;
    for (int j = 0; j < outputs_; ++j) {
      column[j * expansion.stride] = (values[j] - next[j]) * reciprocals[k];
    }
  }
}

void Differences::jacobians(const Path& path, int64_t t, int count, Care care, double* points,
                            Expansion& expansion) {
  const int64_t size = int64_t{count} * outputs_, stride = expansion.stride;
  const std::unique_ptr<double[]> scratch(new double[3 * size]);
  double *near = scratch.get(), *far = near + size, *middle = far + size;
  bool have_middle = false;
  const auto centred_column = [&](int i) {
    Stencils stencils;
    probe(t, count, points, i, steps_[i], stencils, near, far);
    if (!stencils.all_centred) {
      if (!std::exchange(have_middle, true)) function_(t, count, points, middle);
      for (int64_t at = 0; at < size; ++at) near[at] -= middle[at], far[at] -= middle[at];
    }
    for (int j = 0; j < outputs_; ++j) {
      const int64_t entry = (1 + j) * stride + 1 + i;
      for (int k = 0, at = j; k < count; ++k, at += outputs_) {
        expansion.dynamics[t + k][entry] = stencils.slope(k, near[at], far[at]);
      }
    }
  };

  uint8_t* linear = &linear_[t * inputs_];
  for (int i = 0; i < inputs_; ++i) linear[i] &= !steps_[i].oversized;
  const bool spot = care == Care::kSpotChecked && confirmed_[t];
  const bool keep_linear =
      still_linear(path, spot ? t + count / 2 : t, spot ? 1 : count, linear, expansion, near);
  confirmed_[t] = keep_linear;
  for (int i = 0; i < inputs_; ++i) {
    if (linear[i] && keep_linear) continue;
    if (care != Care::kCentred) {
      one_sided_column(path, t, count, points, i, near, expansion);
    } else {
      centred_column(i);
    }
    linear[i] = true;
    for (int64_t entry = stride + 1 + i; entry < (1 + outputs_) * stride; entry += stride) {
      const double first = expansion.dynamics[t][entry];
      const double last = expansion.dynamics[t + count - 1][entry];
      linear[i] &= std::abs(last - first) <= 1e-9 * std::abs(first);
    }
    confirmed_[t] &= !linear[i];
  }
}

void Differences::hessians(int64_t t, int count, double* points, const double* costs,
                           Expansion& expansion) const {
  const int64_t stride = expansion.stride;
  const std::unique_ptr<Stencils[]> stencils(new Stencils[inputs_]);
  std::vector<double> nears(inputs_ * count);
  std::fill(expansion.costs[t], expansion.costs[t + count], 0.0);
  for (int i = 0; i < inputs_; ++i) {
    const Stencils& s = stencils[i];
    double *near = nears.data() + i * count, far[kMostSteps];
    probe(t, count, points, i, steps_[i], stencils[i], near, far);
    for (int k = 0; k < count; ++k) {
      const double a = near[k] - costs[k], b = far[k] - costs[k];
      double* row = expansion.costs[t + k] + i * stride;
      row[0] = s.slope(k, a, b);
      row[1 + i] = above_noise(s.bend(k, a, b), near[k]) * s.reciprocal[k] * s.reciprocal[k];
    }
  }
  if (separable(t, count, points, costs, stencils.get(), nears.data())) return;
  add_cross_terms(t, count, points, costs, stencils.get(), nears.data(), expansion);
}

// Whether moving along all axes at once changes the cost by the sum of what each does alone.
bool Differences::separable(int64_t t, int count, double* points, const double* costs,
                            const Stencils* stencils, const double* nears) const {
  for (const Step& step : steps_) {
    if (step.oversized) return false;
  }
  double together[kMostSteps], apart[kMostSteps] = {}, size[kMostSteps] = {};
  for (int i = 0; i < inputs_; ++i) {
    for (int k = 0; k < count; ++k) points[k * inputs_ + i] += stencils[i].near_offset[k];
    for (int k = 0; k < count; ++k) {
      apart[k] += nears[i * count + k] - costs[k];
      size[k] += std::abs(nears[i * count + k]);
    }
  }
  function_(t, count, points, together);
  for (int i = 0; i < inputs_; ++i) {
    for (int k = 0; k < count; ++k) points[k * inputs_ + i] = stencils[i].centre[k];
  }
  for (int k = 0; k < count; ++k) {
    if (above_noise((together[k] - costs[k]) - apart[k], size[k]) != 0) return false;
  }
  return true;
}

// Other costs couple few coordinates. Moving them all, one after another, shows which are coupled
// to any before them, and only those are probed in pairs.
void Differences::add_cross_terms(int64_t t, int count, double* points, const double* costs,
                                  const Stencils* stencils, const double* nears,
                                  Expansion& expansion) const {
  const auto move = [&](double* to, int i, double share) {
    const Stencils& s = stencils[i];
    for (int k = 0; k < count; ++k) to[k * inputs_ + i] = s.centre[k] + share * s.near_offset[k];
  };
  // How much more moving axis i changes the cost `before` some other moves than it does alone.
  const auto excess = [&](int i, int k, const double* before, const double* after) {
    const double alone = nears[i * count + k];
    return above_noise((after[k] - before[k]) - (alone - costs[k]),
                       std::abs(after[k]) + std::abs(alone));
  };
  std::vector<double> moved(points, points + count * inputs_);
  double before[kMostSteps], after[kMostSteps];
  move(moved.data(), 0, 1);
  std::copy_n(nears, count, before);
  bool drowned = false;
  for (int i = 1; i < inputs_; ++i) {
    drowned |= steps_[i - 1].oversized || steps_[i].oversized;
    move(moved.data(), i, 1);
    function_(t, count, moved.data(), after);
    bool coupled = drowned;
    for (int k = 0; k < count; ++k) coupled |= excess(i, k, before, after) != 0;
    std::copy_n(after, count, before);
    if (!coupled) continue;

    move(points, i, 1);
    for (int j = 0; j < i; ++j) {
      move(points, j, 1);
      function_(t, count, points, after);
      move(points, j, 0);
      for (int k = 0; k < count; ++k) {
        const double cross = excess(i, k, nears + j * count, after) * stencils[i].reciprocal[k] *
                             stencils[j].reciprocal[k];
        if (!std::isfinite(cross)) continue;  // A corner outside the function's domain.
        double* rows = expansion.costs[t + k];
        rows[i * expansion.stride + 1 + j] = rows[j * expansion.stride + 1 + i] = cross;
      }
    }
    move(points, i, 0);
  }
}

}  // namespace fastrl::ilqr
