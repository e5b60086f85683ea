#include "planning/discounted/state_scales.h"

#include <utility>

#include "base/interrupt.h"

namespace fastrl {

Scales::Scales(const Model& model, double discount, Tolerance error)
    : model_(model), discount_(discount), error_(error), scales_(model.states()) {}

void Scales::measure(const BackedUp& values, int64_t sweeps) {
  const int64_t states = model_.states();
  for_each_state(states, [&](int64_t s) { scales_[s] = std::abs(values.after[s] + values.shift); });
  if (sweeps) {
    const Model chain = model_.follow(values.choices);
    Array<double> rewards(states), ahead(states);
    backup(chain, nullptr, 0, rewards.data(), nullptr);
    for (int64_t done = 0; done < sweeps; ++done) {
      check_interrupt();
      score_pairs(chain, scales_.data(), discount_, false, ahead.data());
      for_each_state(states, [&](int64_t s) { scales_[s] = std::abs(rewards[s]) + ahead[s]; });
    }
  }

  // A state of scale 0 does not move, so it is as accurate as those that it leads to.
  double least = INFINITY, most = 0;
  for (const double scale : scales_) {
    least = std::min(least, scale > 0 ? scale : INFINITY);
    most = std::max(most, scale);
  }
  const double range = most > 0 ? std::log(most) - std::log(least) : 0;
  const double rounding = (model_.rows->traits().roundings + 2) * kRoundoff;
  const double share = error_.relative * (1 - discount_) / (1 + range) - rounding;
  floored_ = share < 4 * rounding;
  move_ = {std::max(error_.absolute * (1 - discount_), 0x1p14 * kLeastDouble),
           std::max(share, 4 * rounding)};
}

Unproven Scales::find_unproven(const BackedUp& values) const {
  Unproven found;
  for (int64_t state = 0; state < scales_.size(); ++state) {
    const double scale = of(state, values.after[state] + values.shift);
    if (values.bound <= error_.at(scale)) continue;
    const double move = std::abs(values.after[state] - values.before[state]);
    if (values.shift == 0 && move <= move_.at(scale)) {
      found.at_floor |= floored_ && scale > 0;
    } else {
      found.least_scale = std::min(found.least_scale, scale);
      found.largest_move = std::max(found.largest_move, move);
    }
  }
  return found;
}

}  // namespace fastrl
