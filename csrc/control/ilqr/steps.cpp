#include "control/ilqr/steps.h"

#include <cfloat>
#include <cmath>
#include <utility>

namespace fastrl::ilqr {
namespace {

// The first step is this share of the path's extent, so units do not matter. Five-point
// differences are accurate over so long a step, which keeps rounding small even far from 0.
constexpr double kFirstStep = 0x1p-8;
constexpr double kLongestStep = 0x1p44;
constexpr double kStepFactor = 8;
constexpr int kMostRejections = 24;

// Near an equilibrium a path has next to no extent, and a function such as 1 - cos(x) rounds more
// coarsely than its value shows. These are a step and a rounding error for terms of ordinary size.
constexpr double kOrdinaryStep = 0x1p-14;
constexpr double kHiddenRounding = 1e-13;

// Differences of the first four orders. The first is refined to be the slope times the step.
struct Orders {
  double first, second, third, fourth;
};

// Of five evenly spaced values, about the middle one, but with the slope `at_start` if so asked.
inline Orders orders(double y0, double y1, double y2, double y3, double y4, bool at_start) {
  const double d1 = (y3 - y1) / 2, d2 = y3 + y1 - 2 * y2;
  const double d3 = (y4 - y0) / 2 - 2 * d1, d4 = y4 + y0 - 2 * y2 - 4 * d2;
  const double middle = d1 - d3 * (1. / 6);
  return {at_start ? middle + 2 * (d3 - d2) - 7. / 6 * d4 : middle, d2, d3, d4};
}

// What five evenly spaced values show, with an array over the patch for each quantity.
struct Reading {
  explicit Reading(int size) : size(size), arrays(buffer(8 * size)) {}

  double* operator[](int part) { return &arrays[part * size]; }
  enum Part { kNear, kFar, kThird, kFourth, kSlope, kMisfit, kScatter, kRounding };

  int size;
  Buffer arrays;
  Stencil stencil;
  int rough = -1;      // A value that is far from a parabola, if there is one.
  double clarity = 0;  // How far the clearest output stands above rounding, where 1 is enough.
};

class Fitter {
 public:
  Fitter(Differences& differences, const double* extents)
      : differences_(differences),
        patch_(differences.patch),
        extents_(extents),
        best_(patch_.size),
        next_(patch_.size) {}

  bool fit(int i, double longest, Expansion& expansion) {
    i_ = i;
    const Axis& axis = differences_.axes[i];
    if (axis.lower == axis.upper) return true;
    const double extent = axis.extent > 1e-100 ? axis.extent : 1;
    const double step = exact(std::max(kFirstStep * extent, 0x1p-36 * axis.largest));
    if (differences_.free_side(i, 2 * step) == Differences::kMixed) return false;

    read(step, 0, best_);
    if (step < kOrdinaryStep) widen();
    if (best_.rough < 0) {
      if (best_.clarity < 1) lengthen(exact(longest));
    } else if (!shorten()) {
      return false;
    }
    patch_.stencils[i] = best_.stencil;
    std::copy_n(best_[Reading::kNear], 2 * patch_.size, patch_.along(i));
    differences_.write_slopes(i, best_[Reading::kSlope], expansion);
    const double* scatter = best_[Reading::kScatter];
    for (int at = 0; at < patch_.size && best_.rough < 0; ++at) {
      patch_.scatter[at] = std::max(patch_.scatter[at], scatter[at]);
    }
    return true;
  }

 private:
  // A step of few significant bits is added to a coordinate exactly. Each axis has its own bits, so
  // that the cross terms of a symmetric function do not cancel.
  double exact(double step) const {
    const int bits = 1024 + (int64_t{i_} * i_ * 157 + i_ * 389 + 211) % 1021;
    const double room = differences_.axes[i_].upper - differences_.axes[i_].lower;
    return std::ldexp(bits, std::ilogb(std::min(step, room / 12)) - 10);
  }

  void read(double step, int side, Reading& reading) {
    if (!side) side = differences_.free_side(i_, 2 * step);
    reading.rough = 0;
    if (side == Differences::kMixed) return;
    const Stencil stencil = reading.stencil = {step, side};
    double *near = reading[Reading::kNear], *far = reading[Reading::kFar];
    double *third = reading[Reading::kThird], *fourth = reading[Reading::kFourth];
    differences_.probe(i_, stencil.near(), near);
    differences_.probe(i_, stencil.near() * (side ? 4 : -2), fourth);
    if (!side && is_straight(near, fourth)) {  // Then the other two probes hold no news.
      for (int at = 0; at < patch_.size; ++at) far[at] = -near[at];
      return judge(reading, [=](int at) { return Orders{-fourth[at] / 2, 0, 0, 0}; });
    }
    differences_.probe(i_, stencil.far(), far);
    differences_.probe(i_, stencil.near() * (side ? 3 : 2), third);
    // Where the function's domain ends nearby, the probes keep to the side that is in it.
    if (!side && patch_.count == 1 && !all_finite(near, 4 * patch_.size) &&
        !differences_.free_side(i_, 4 * step)) {
      return read(step, all_finite(third, patch_.size) ? 1 : -1, reading);
    }
    judge(reading, [=](int at) {
      return side ? orders(0, near[at], far[at], third[at], fourth[at], true)
                  : orders(fourth[at], far[at], 0, near[at], third[at], false);
    });
  }

  bool is_straight(const double* ahead, const double* twice_behind) const {
    for (int at = 0; at < patch_.size; ++at) {
      const double size = std::abs(differences_.centre[at]) + std::abs(twice_behind[at]);
      if (!(std::abs(twice_behind[at] + 2 * ahead[at]) - 4 * DBL_EPSILON * size <= 0)) return false;
    }
    return true;
  }

  // A parabola has no third or fourth difference, so those are the misfit, whether a long step, a
  // kink or noise made them.
  template <class OrdersAt>
  void judge(Reading& reading, const OrdersAt& orders_at) const {
    const double inverse = 1 / reading.stencil.near(), largest = differences_.axes[i_].largest;
    const double* centre = differences_.centre.data();
    double *slopes = reading[Reading::kSlope], *misfits = reading[Reading::kMisfit];
    double *scatter = reading[Reading::kScatter], *rounding = reading[Reading::kRounding];
    int rough = -1;
    reading.clarity = 0;
    for (int j = 0, outputs = patch_.function->outputs; j < outputs; ++j) {
      const double negligible = 1e-12 * extents_[j];
      double signal = 0, noise = 0;
      for (int at = j; at < patch_.size; at += outputs) {
        const Orders d = orders_at(at);
        const double slope = d.first * inverse, rise = std::abs(d.first), bend = std::abs(d.second);
        const double misfit = std::abs(d.fourth) + std::abs(d.third) / 32;
        const double error = 8 * DBL_EPSILON * (std::abs(centre[at]) + largest * std::abs(slope));
        if (!(misfit - error <= 1e-5 * rise + 1e-3 * bend + negligible)) rough = at;
        signal += 0x1p-28 * rise + 0x1p-14 * bend, noise += error;
        slopes[at] = slope, misfits[at] = misfit, rounding[at] = error;
        scatter[at] = std::abs(d.fourth);
      }
      if (signal > 0) reading.clarity = std::max(reading.clarity, signal / noise);
    }
    reading.rough = rough;
  }

  // Takes the ordinary step if it sees more, and only rounding can have made the slopes differ.
  void widen() {
    read(exact(kOrdinaryStep), 0, next_);
    if (next_.rough >= 0) return;
    bool differs = best_.rough >= 0 || best_.clarity < 1;
    for (int at = 0; at < patch_.size; ++at) {
      const double slope = next_[Reading::kSlope][at];
      const double gap = std::abs(slope - best_[Reading::kSlope][at]);
      if (!(gap * best_.stencil.step <= best_[Reading::kRounding][at] + kHiddenRounding)) return;
      differs |= gap > 1e-9 * std::abs(slope);
    }
    if (differs) std::swap(best_, next_);
  }

  // The step stays as it was if the function does not depend on this axis at all.
  void lengthen(double longest) {
    for (double step = best_.stencil.step; best_.clarity < 1 && step < longest;) {
      step = std::min(step * (best_.clarity > 0 ? kStepFactor : 256), longest);
      read(step, 0, next_);
      if (next_.rough >= 0) return;
      if (next_.clarity > 0) std::swap(best_, next_);
    }
  }

  // Only single points are shortened more than once, since it costs the others digits.
  bool shorten() {
    Roughness roughness{i_};
    const bool resolved = descend_ladder(roughness);
    const int at = roughness.output = best_.rough;
    const double first = best_.stencil.step, misfit = best_[Reading::kMisfit][at];
    if (resolved) {
      std::swap(best_, next_), best_.rough = -1;
      // The slope keeps a trace of the misfit, which matters where the whole cost is 0.
      patch_.scatter[at] = std::max(patch_.scatter[at], 1e-12 * misfit);
    }
    if (patch_.count > 1) return resolved;
    if (roughness.jumps && misfit < kHiddenRounding) {  // Rounding makes steps of every function.
      best_.rough = -1;
      return true;
    }
    if (!resolved) roughness.doubt = misfit;
    patch_.roughness.push_back(roughness);

    // On a jump the function is smooth to one side, whose slope lets the search move off it.
    for (const int side : {1, -1}) {
      if (!roughness.jumps || best_.rough < 0 || differences_.free_side(i_, 4 * first)) break;
      read(first, side, next_);
      if (next_.rough < 0) std::swap(best_, next_);
    }
    return true;
  }

  // Tries ever shorter steps, and returns whether the last, in next_, gives a better slope. Its
  // error is about the misfit over the step, which at a kink stays as it is. The value that is
  // judged, best_.rough, is the one that stays rough longest.
  bool descend_ladder(Roughness& roughness) {
    int& at = best_.rough;
    const double first = best_.stencil.step;
    double step = first, last_error = 0;
    while (++roughness.rejected < kMostRejections) {
      if ((step /= kStepFactor) < 4 * DBL_EPSILON * std::abs(differences_.points[i_])) break;
      read(step, 0, next_);
      if (next_.rough >= 0 && patch_.count > 1) break;
      if (next_.rough >= 0) at = next_.rough;
      const double first_misfit = best_[Reading::kMisfit][at], misfit = next_[Reading::kMisfit][at];
      const double rounding = next_[Reading::kRounding][at], error = (misfit + rounding / 8) / step;
      if (next_.rough < 0) {  // A jump also vanishes, once rounding swallows the step.
        const double change =
            std::abs(next_[Reading::kNear][at]) + std::abs(next_[Reading::kFar][at]);
        if (roughness.jumps && roughness.rejected > 6 && change < 1e3 * rounding) return false;
        return !(std::max(first_misfit / first, last_error) < 4 * error);
      }
      if (error < 1e-9 * first_misfit / first) return true;  // No parabola fits x^4 at 0.
      roughness.jumps = misfit > first_misfit / 4;
      last_error = misfit / step;
    }
    return false;
  }

  Differences& differences_;
  Patch& patch_;
  const double* const extents_;
  int i_ = 0;  // The axis in hand.
  Reading best_, next_;
};

}  // namespace

bool fit_steps(Differences& differences, const double* extents, const double* longest,
               Expansion& expansion) {
  Patch& patch = differences.patch;
  patch.scatter.assign(patch.size, 0);
  Fitter fitter(differences, extents);
  // Inputs come first, since their bounds often split a patch.
  for (int i = patch.function->axes - 1; i >= 0; --i) {
    if (!fitter.fit(i, longest ? longest[i] : kLongestStep, expansion)) return false;
  }
  return true;
}

}  // namespace fastrl::ilqr
