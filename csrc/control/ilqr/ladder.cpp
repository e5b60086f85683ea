#include "control/ilqr/ladder.h"

#include <utility>

namespace fastrl::ilqr {
namespace {

// Five-point differences are accurate over so long a step, which keeps rounding small.
constexpr double kFirstStep = 0x1p-8;  // As a share of the extent, so units do not matter.
constexpr double kDepth = 0x1p-30;     // The shortest step, as a share of the first.
constexpr double kRung = 8;

// Near an equilibrium a path has next to no extent, and a function such as 1 - cos(x) rounds more
// coarsely than its value shows. These are a step and a rounding error for terms of ordinary size.
constexpr double kOrdinaryStep = 0x1p-14;
constexpr double kHiddenRounding = 1e-13;

// What five values show of one output. A parabola has no third or fourth difference, so those are
// the misfit, whether a long step, a kink or noise made them.
struct Fit {
  double slope, rise, bend, fourth, misfit, rounding;
  double allowed() const { return 1e-5 * rise + 1e-3 * bend + rounding; }
};

[[gnu::always_inline]] inline Fit fit(Probes& p, int i, int j, int k) {
  const int at = j * p.count + k;
  const double a = p.changes(i, 0)[at], b = p.changes(i, 1)[at], aside = p.asides(i)[k];
  const double c = p.changes(i, 2)[at], d = p.changes(i, 3)[at];
  // The values in order, and their differences of the first four orders about the middle one.
  const double y0 = aside ? 0 : d, y1 = aside ? a : b, y2 = aside ? b : 0;
  const double y3 = aside ? c : a, y4 = aside ? d : c;
  const double d1 = (y3 - y1) / 2, d2 = y3 + y1 - 2 * y2;
  const double d3 = (y4 - y0) / 2 - 2 * d1, d4 = y4 + y0 - 2 * y2 - 4 * d2;
  const double rise = d1 - d3 * (1. / 6) + aside * (2 * (d3 - d2) - 7. / 6 * d4);
  const double slope = rise / p.steps(i)[k], misfit = std::abs(d4) + std::abs(d3) / 32;
  const double size = std::abs(p.values()[at]) + p.axes[i].largest * std::abs(slope);
  return {slope, std::abs(rise), std::abs(d2), std::abs(d4), misfit, 8 * DBL_EPSILON * size};
}

// What they show of all outputs.
struct Reading {
  double step;
  int side;
  bool smooth = true;  // No misfit matters.
  bool exact = true;   // No fourth difference is above rounding.
  double clarity = 0;  // How far the clearest output stands above rounding, where 1 is enough.
  double error = 0;    // Of the worst slope, in its output's units.
  int output = 0;      // The one that is furthest from smooth,
  double misfit = 0;   // and its misfit.
};

// A step of few significant bits is added to a coordinate exactly. Each axis has its own bits, so
// that the cross terms of a symmetric function do not cancel, and none has those of pi.
double round_step(double step, int64_t i, const Axis& axis) {
  const int bits = 1024 + (i * i * 157 + i * 389 + 211) % 509;
  return std::ldexp(bits, std::ilogb(std::min(step, (axis.upper - axis.lower) / 16)) - 10);
}

// The walk of point k along axis i.
struct Walker {
  Reading judge() const {
    Reading r{std::abs(p.steps(i)[k]), int(std::copysign(p.asides(i)[k], p.steps(i)[k]))};
    double roughest = 0;
    for (int j = 0; j < p.function.outputs; ++j) {
      const Fit f = fit(p, i, j, k);
      const double error = (f.misfit + f.rounding / 8) / (r.step * (units[j] + 1e-100));
      const double signal = 0x1p-28 * f.rise + 0x1p-14 * f.bend;
      if (signal > 0) r.clarity = std::max(r.clarity, signal / f.rounding);
      r.error = std::isnan(error) ? INFINITY : std::max(r.error, error);
      r.exact &= f.fourth <= 2 * f.rounding;
      if (f.misfit <= f.allowed() || f.misfit / f.allowed() <= roughest) continue;
      roughest = f.misfit / f.allowed(), r.smooth = false, r.output = j, r.misfit = f.misfit;
    }
    return r;
  }

  Reading read(double step, int side = 0) const {
    p.set_steps(i, k, k + 1, step, side, side ? 4 : 2), p.take(i, k, k + 1, {0, 1, 2, 3});
    return judge();
  }

  // Whether the ordinary step shows more than the `first`, by no more than rounding can have
  // hidden.
  bool is_hidden(const Reading& first) const {
    double* const slopes = p.scratch(1);
    for (int j = 0; j < p.function.outputs; ++j) slopes[j] = fit(p, i, j, k).slope;
    if (!read(round_step(kOrdinaryStep, i, p.axes[i])).smooth) return false;
    bool differs = !first.smooth || first.clarity < 1;
    for (int j = 0; j < p.function.outputs; ++j) {
      const Fit f = fit(p, i, j, k);
      const double gap = std::abs(f.slope - slopes[j]);
      if (!(gap * first.step + f.misfit <= kHiddenRounding + f.rounding)) return false;
      differs |= gap > 1e-9 * std::abs(f.slope);
    }
    return differs;
  }

  void walk(double longest, bool thorough, Findings& findings) const {
    Reading first = judge();
    const double shortest = std::max(kDepth * first.step, 4 * DBL_EPSILON * p.axes[i].largest);
    if (first.step < kOrdinaryStep && is_hidden(first)) first = judge(), thorough = false;
    Reading best = first, rung = first;

    // Up. A function that never shows keeps its first step.
    while (rung.smooth && rung.clarity < 1 && rung.step < longest) {
      rung = read(std::min(rung.step * (rung.clarity > 0 ? kRung : 256), longest));
      if (rung.smooth && rung.clarity > 0) best = rung;
    }

    // Down. On a kink all steps have the same error, so the first stays.
    Spot spot{&p.function, p.first + k, i, 0, 0, false, 0};
    for (rung = best;
         !(rung.smooth && (rung.exact || !thorough)) && rung.step >= kRung * shortest;) {
      const Reading last = std::exchange(rung, read(rung.step / kRung));
      if (rung.error < best.error / 4) best = rung;
      if (rung.error < last.error / 2) continue;
      if (last.smooth) break;  // What is left is noise.
      ++spot.stalls, spot.jumps = !(last.misfit < first.misfit / 4);
    }
    spot.output = best.output, spot.doubt = best.misfit;
    if (spot.stalls > 0 || spot.doubt > 0) findings.spots.push_back(spot);

    // On a jump, or at the end of the function's domain, one side still has a slope to move off by.
    for (int side = 1; side >= -1 && spot.jumps && !best.smooth; side -= 2) {
      rung = read(first.step, side);
      if (rung.error < best.error / 4) best = rung;
    }

    if (best.step != std::abs(p.steps(i)[k]) || spot.jumps) read(best.step, best.side);
    for (int j = 0, at = k; j < p.function.outputs; ++j, at += p.count) {
      const Fit f = fit(p, i, j, k);
      // No parabola fits x^4 at 0, but its misfit all but vanishes, and so counts as scatter.
      const double trace = f.misfit < 1e-12 * first.misfit ? 1e-12 * first.misfit : 0;
      findings.scatter[at] =
          std::max(findings.scatter[at], f.misfit <= f.allowed() ? f.fourth : trace);
      p.scratch(0)[at] = f.slope;
    }
  }

  Probes& p;
  int i, k;
  const double* units;
};

// Most plants are linear along some axes. If probes 0 and 3 lie on a line through every point, the
// other two would hold no news.
bool fit_lines(Probes& p, int i, double* slopes) {
  double *const near = p.changes(i, 0), *const far = p.changes(i, 1), *const last = p.changes(i, 3);
  const double* aside = p.asides(i);
  for (int at = 0; at < p.size; at += p.count) {
    const auto excess = [&](int k) {
      const double size = std::abs(p.values()[at + k]) + std::abs(last[at + k]);
      return std::abs(last[at + k] - p.multiple(3, aside[k]) * near[at + k]) -
             4 * DBL_EPSILON * size;
    };
    if (!none_exceeds(p.count, excess)) return false;
    for (int k = 0; k < p.count; ++k) far[at + k] = p.multiple(1, aside[k]) * near[at + k];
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

void measure_slopes(Probes& p, int i, double longest, bool thorough, const double* units,
                    Expansion& expansion, Findings& findings) {
  const Axis& axis = p.axes[i];
  if (axis.lower == axis.upper) return p.set_steps(i, 0, p.count, 0, 0, 0);
  const double extent = axis.extent > 1e-100 ? axis.extent : 1;
  const double step = round_step(std::max(kFirstStep * extent, 0x1p-36 * axis.largest), i, axis);
  if (longest > step) longest = round_step(longest, i, axis);

  // All points take the first step together, and mostly that will do.
  double* const slopes = p.scratch(0);
  const bool may_stay = longest <= step && !thorough;
  p.set_steps(i, 0, p.count, step, 0, 2), p.take(i, 0, p.count, {0, 3});
  if (!may_stay || !fit_lines(p, i, slopes)) {
    p.take(i, 0, p.count, {1, 2});
    const bool smooth = may_stay && fit_curves(p, i, slopes);
    for (int k = 0; k < p.count && !smooth; ++k)
      Walker{p, i, k, units}.walk(longest, thorough, findings);
  }
  p.write_slopes(i, slopes, expansion);
}

}  // namespace fastrl::ilqr
