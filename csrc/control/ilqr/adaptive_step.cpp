// Chooses the step of a finite difference, for each point and axis.
//
// Five evenly spaced values give a slope and its error: rounding, and the misfit to a parabola. The
// step starts at a share of the path's extent. It grows geometrically while rounding hides the
// function, and shrinks while the misfit matters. The step of least error is kept.

#include <utility>

#include "control/ilqr/differences.h"

namespace fastrl::ilqr {
namespace {

// Five-point differences are accurate over so long a step, which keeps rounding small.
constexpr double kFirstStep = 0x1p-8;  // As a share of the extent, so units do not matter.
constexpr double kDepth = 0x1p-30;     // The shortest step, as a share of the first.
constexpr double kFactor = 8;          // Between one step and the next.

// Near an equilibrium a path has next to no extent, and a function such as 1 - cos(x) rounds more
// coarsely than its value shows. These are a step and a rounding error for terms of ordinary size.
constexpr double kOrdinaryStep = 0x1p-14;
constexpr double kHiddenRounding = 1e-13;

// What five values show of one output. A parabola has no third or fourth difference, so those are
// the misfit, whether a long step, a kink or noise made them.
struct Fit {
  double slope;
  double rise, bend, fourth;  // The sizes of the first, second and fourth differences.
  double misfit, rounding;
  double allowed() const { return 1e-5 * rise + 1e-3 * bend + rounding; }
};

[[gnu::always_inline]] inline Fit fit(Probes& p, int i, int j, int k) {
  const int at = j * p.count + k;
  const double a = p.changes(i, 0)[at], b = p.changes(i, 1)[at], sided = p.one_sided(i)[k];
  const double c = p.changes(i, 2)[at], d = p.changes(i, 3)[at];
  // The values in order, and their differences of the first four orders about the middle one.
  const double y0 = sided ? 0 : d, y1 = sided ? a : b, y2 = sided ? b : 0;
  const double y3 = sided ? c : a, y4 = sided ? d : c;
  const double d1 = (y3 - y1) / 2, d2 = y3 + y1 - 2 * y2;
  const double d3 = (y4 - y0) / 2 - 2 * d1, d4 = y4 + y0 - 2 * y2 - 4 * d2;
  const double rise = d1 - d3 * (1. / 6) + sided * (2 * (d3 - d2) - 7. / 6 * d4);
  const double slope = rise / p.steps(i)[k], misfit = std::abs(d4) + std::abs(d3) / 32;
  const double size = std::abs(p.values()[at]) + p.axes[i].largest * std::abs(slope);
  return {slope, std::abs(rise), std::abs(d2), std::abs(d4), misfit, 8 * DBL_EPSILON * size};
}

// How good one step is, over all outputs.
struct StepQuality {
  double step;
  int side;
  bool smooth = true;       // No misfit matters.
  bool exact = true;        // No fourth difference is above rounding.
  double signal_ratio = 0;  // Of the clearest output to its rounding, where 1 is enough.
  double error = 0;         // Of the worst slope, in its output's units.
  int output = 0;           // The one that is furthest from smooth,
  double misfit = 0;        // and its misfit.
};

// A step of few significant bits is added to a coordinate exactly. Each axis has its own bits, so
// that the cross terms of a symmetric function do not cancel, and none has those of pi.
double round_step(double step, int64_t i, const Axis& axis) {
  const int bits = 1024 + (i * i * 157 + i * 389 + 211) % 509;
  return std::ldexp(bits, std::ilogb(std::min(step, (axis.upper - axis.lower) / 16)) - 10);
}

// The search for the step of point k along axis i.
struct StepSearch {
  StepQuality assess() const {
    StepQuality r{std::abs(p.steps(i)[k]), int(std::copysign(p.one_sided(i)[k], p.steps(i)[k]))};
    double roughest = 0;
    for (int j = 0; j < p.function.outputs; ++j) {
      const Fit f = fit(p, i, j, k);
      const double error = (f.misfit + f.rounding / 8) / (r.step * (units[j] + 1e-100));
      const double signal = 0x1p-28 * f.rise + 0x1p-14 * f.bend;
      if (signal > 0) r.signal_ratio = std::max(r.signal_ratio, signal / f.rounding);
      r.error = std::isnan(error) ? INFINITY : std::max(r.error, error);
      r.exact &= f.fourth <= 2 * f.rounding;
      if (f.misfit <= f.allowed() || f.misfit / f.allowed() <= roughest) continue;
      roughest = f.misfit / f.allowed(), r.smooth = false, r.output = j, r.misfit = f.misfit;
    }
    return r;
  }

  StepQuality try_step(double step, int side = 0) const {
    p.set_steps(i, k, k + 1, step, side, side ? 4 : 2), p.take(i, k, k + 1, {0, 1, 2, 3});
    return assess();
  }

  // Whether the ordinary step gives other slopes than the `first`, but by no more than the rounding
  // of hidden terms explains.
  bool is_masked_by_rounding(const StepQuality& first) const {
    double* const slopes = p.scratch(1);
    for (int j = 0; j < p.function.outputs; ++j) slopes[j] = fit(p, i, j, k).slope;
    if (!try_step(round_step(kOrdinaryStep, i, p.axes[i])).smooth) return false;
    bool differs = !first.smooth || first.signal_ratio < 1;
    for (int j = 0; j < p.function.outputs; ++j) {
      const Fit f = fit(p, i, j, k);
      const double gap = std::abs(f.slope - slopes[j]);
      if (!(gap * first.step + f.misfit <= kHiddenRounding + f.rounding)) return false;
      differs |= gap > 1e-9 * std::abs(f.slope);
    }
    return differs;
  }

  void run(double longest, bool exhaustive) const {
    StepQuality first = assess();
    const double shortest = std::max(kDepth * first.step, 4 * DBL_EPSILON * p.axes[i].largest);
    if (first.step < kOrdinaryStep && is_masked_by_rounding(first))
      first = assess(), exhaustive = false;
    StepQuality best = first, trial = first;

    // Lengthen the step. A function that never rises above rounding keeps its first one.
    while (trial.smooth && trial.signal_ratio < 1 && trial.step < longest) {
      trial = try_step(std::min(trial.step * (trial.signal_ratio > 0 ? kFactor : 256), longest));
      if (trial.smooth && trial.signal_ratio > 0) best = trial;
    }

    // Shorten the step. On a kink all steps have the same error, so the first stays.
    Kink kink{&p.function, p.first + k, i, 0, 0, false, 0};
    for (trial = best;
         !(trial.smooth && (trial.exact || !exhaustive)) && trial.step >= kFactor * shortest;) {
      const StepQuality last = std::exchange(trial, try_step(trial.step / kFactor));
      if (trial.error < best.error / 4) best = trial;
      if (trial.error < last.error / 2) continue;
      if (last.smooth) break;  // What is left is noise.
      ++kink.stalls, kink.jumps = !(last.misfit < first.misfit / 4);
    }
    kink.output = best.output, kink.misfit = best.misfit;
    if (kink.stalls > 0 || kink.misfit > 0) p.kinks.push_back(kink);

    // On a jump, or at the end of the function's domain, one side still has a slope to move off by.
    for (int side = 1; side >= -1 && kink.jumps && !best.smooth; side -= 2) {
      trial = try_step(first.step, side);
      if (trial.error < best.error / 4) best = trial;
    }

    if (best.step != std::abs(p.steps(i)[k]) || kink.jumps) try_step(best.step, best.side);
    for (int j = 0, at = k; j < p.function.outputs; ++j, at += p.count) {
      const Fit f = fit(p, i, j, k);
      // No parabola fits x^4 at 0, but its misfit all but vanishes, and so counts as scatter.
      const double trace = f.misfit < 1e-12 * first.misfit ? 1e-12 * first.misfit : 0;
      p.scatter[at] = std::max(p.scatter[at], f.misfit <= f.allowed() ? f.fourth : trace);
      p.scratch(0)[at] = f.slope;
    }
  }

  Probes& p;
  int i, k;
  const double* units;
};

// Most plants are linear along some axes. If probes 0 and 3 lie on a line through every point, the
// other two would add nothing.
bool fit_lines(Probes& p, int i, double* slopes) {
  double *const near = p.changes(i, 0), *const far = p.changes(i, 1), *const last = p.changes(i, 3);
  const double* sided = p.one_sided(i);
  for (int at = 0; at < p.size; at += p.count) {
    const auto excess = [&](int k) {
      const double size = std::abs(p.values()[at + k]) + std::abs(last[at + k]);
      return std::abs(last[at + k] - p.multiple(3, sided[k]) * near[at + k]) -
             4 * DBL_EPSILON * size;
    };
    if (!none_exceeds(p.count, excess)) return false;
    for (int k = 0; k < p.count; ++k) far[at + k] = p.multiple(1, sided[k]) * near[at + k];
    for (int k = 0; k < p.count; ++k) slopes[at + k] = near[at + k] / p.steps(i)[k];
  }
  return true;
}

// Returns whether all points are smooth.
bool fit_curves(Probes& p, int i, double* slopes) {
  for (int j = 0; j < p.function.outputs; ++j) {
    double found[kMostPoints];
    const auto excess = [&](int k) {
      const Fit f = fit(p, i, j, k);
      return found[k] = f.slope, f.misfit - f.allowed();
    };
    if (!none_exceeds(p.count, excess)) return false;
    std::copy_n(found, p.count, slopes + j * p.count);
  }
  return true;
}

}  // namespace

void measure_slopes(Probes& p, int i, double longest, bool exhaustive, const double* units,
                    Expansion& expansion) {
  const Axis& axis = p.axes[i];
  if (axis.lower == axis.upper) return p.set_steps(i, 0, p.count, 0, 0, 0);
  const double extent = axis.extent > 1e-100 ? axis.extent : 1;
  const double step = round_step(std::max(kFirstStep * extent, 0x1p-36 * axis.largest), i, axis);
  if (longest > step) longest = round_step(longest, i, axis);

  // All points take the first step together, which is usually good enough.
  double* const slopes = p.scratch(0);
  const bool may_stay = longest <= step && !exhaustive;
  p.set_steps(i, 0, p.count, step, 0, 2), p.take(i, 0, p.count, {0, 3});
  if (!may_stay || !fit_lines(p, i, slopes)) {
    p.take(i, 0, p.count, {1, 2});
    const bool smooth = may_stay && fit_curves(p, i, slopes);
    for (int k = 0; k < p.count && !smooth; ++k)
      StepSearch{p, i, k, units}.run(longest, exhaustive);
  }
  p.write_slopes(i, slopes, expansion);
}

}  // namespace fastrl::ilqr
