#include "planning/discounted/iteration.h"

#include <utility>

#include "base/errors.h"
#include "base/interrupt.h"
#include "planning/choices.h"

namespace fastrl {

// Past this many iterations the history keeps one in 1024, and the last.
constexpr int64_t kFullHistory = 1 << 20;

Iteration::Iteration(Model model, Criterion criterion, const double* start)
    : model_(std::move(model)), criterion_(criterion) {
  if (!(criterion_.discount >= 0 && criterion_.discount < 1)) {
    fail<ValueError>("discount: must be at least 0 and below 1, not ", criterion_.discount);
  }
  if (start) require_finite("initial", start, model_.states());
  std::fill(choices_.begin(), choices_.end(), 0);

  // If every state's best reward is 0 then so is the optimum, which no other start would reach. In
  // a model of choices, finding those rewards would take as long as the solve.
  const bool of_choices = choice_rows(model_);
  if (!of_choices) {
    const SweepSummary best =
        criterion_.temperature ? back_up() : backup(model_, nullptr, 0, backed_up_.data(), nullptr);
    least_scale_ = best.values.magnitude() / 2;
  }
  if (start && (least_scale_ > 0 || of_choices)) {
    std::copy_n(start, values_.size(), values_.data());
    note_new_values();
  } else {
    std::fill(values_.begin(), values_.end(), 0);
  }
}

void Iteration::note_new_values() {
  input_ = extent_of(values_.data(), nullptr, values_.size());
  all_zero_ = false;
}

void Iteration::advance() {
  std::swap(values_, backed_up_);
  offset_ *= criterion_.discount;
  input_ = last_sweep_.values;
  all_zero_ = false;
}

// Moves the values' common part into the offset. Values on both sides of zero are left alone, so
// that one which is exactly 0 stays so.
void Iteration::centre() {
  const double middle = input_.middle();
  if (!centres() || std::abs(middle) <= input_.span()) return;
  for_each_state(values_.size(), [&](int64_t state) { values_[state] -= middle; });
  offset_ += middle;
  input_ = {input_.low - middle, input_.high - middle, 0};
}

SweepSummary Iteration::back_up() {
  const double discount = criterion_.discount;
  const double* values = all_zero_ && model_.stored() ? nullptr : values_.data();
  double* out = backed_up_.data();
  if (searches_) {
    choice_rows(model_)->search(values, discount, out, choices_.data());
    return {extent_of(out, nullptr, model_.states()), extent_of(out, values, model_.states())};
  }
  if (criterion_.temperature) {
    return soft_backup(model_, values, discount, criterion_.temperature, out, choices_.data(),
                       probabilities_.data());
  }
  // Gaps between rewards alone rule out too few short rows to pay for noting them.
  const bool eliminates = eliminates_ && (values || model_.rows->mean_length() >= kLongRow);
  if (eliminates) elimination_.track(model_, values_.data(), discount, rounding_);
  return backup(model_, values, discount, out, choices_.data(),
                eliminates ? &elimination_ : nullptr);
}

Model Iteration::greedy_chain() const {
  if (!criterion_.temperature) return model_.follow(choices_.data());
  Array<double> sizes(model_.states());  // The mean of |reward|, plus the entropy's worth.
  for_each_state(sizes.size(), [&](int64_t state) {
    sizes[state] = 0;
    for (int64_t pair = model_.pairs->begin(state); pair < model_.pairs->end(state); ++pair) {
      const double p = probabilities_[pair], reward = std::abs((*model_.rewards)[pair]);
      if (p > 0) sizes[state] += p * (reward - criterion_.temperature * std::log(p));
    }
  });
  return model_.mix(probabilities_.data()).with_rewards(sizes.data(), {});
}

bool Iteration::step(bool in_place) {
  if (in_place) {
    std::copy(values_.begin(), values_.end(), backed_up_.begin());
    last_sweep_ =
        gauss_seidel(model_, backed_up_.data(), criterion_.discount, choices_.data(), last_first_);
  } else {
    centre();
    last_sweep_ = back_up();
  }
  ++iterations_;
  update_bound(!in_place);
  status_ = check_convergence();
  if (!over() && is_too_slow()) status_ = Status::kTooSlow;
  if (!over() && iterations_ >= criterion_.max_iterations) status_ = Status::kOutOfIterations;
  record();
  if (over() || entrywise_ || lowered_target_ > 0) return over();
  switch_to_entrywise();
  return step(in_place);
}

void Iteration::update_bound(bool shiftable) {
  const double discount = criterion_.discount, largest = last_sweep_.values.magnitude();

  // Weighted by their probabilities, Q-values lie within the entropy's worth of their soft maximum.
  const double entropy = softened_ ? criterion_.temperature * std::log(softened_) : 0;
  rounding_ = model_.rounding(std::max(input_.magnitude(), shiftable ? 0 : largest),
                              softened_ ? 2 * (largest + 4 * entropy) : largest);
  rounding_ += kRoundoff * criterion_.temperature * (softened_ + 8);

  // Termination is a state whose value never changes.
  Extent change = last_sweep_.change;
  if (terminates_ || !shiftable) change.merge({0, 0, 0});
  const double horizon = discount / (1 - discount);
  slack_ = rounding_ / (1 - discount) + 8 * kRoundoff * (horizon * change.magnitude() + largest);
  range_ = {horizon * change.low - slack_, horizon * change.high + slack_, 0};
  floor_ = 3 * slack_;

  const bool near_as_is = offset_ == 0 && range_.low <= 0 && range_.high >= 0;
  shift_ = near_as_is || entrywise_ ? 0 : range_.middle();
  gap_ = bound_ = std::max(range_.high - shift_, shift_ - range_.low);
  scale_ = std::max(last_sweep_.values.high + shift_, -last_sweep_.values.low - shift_);
  if (!std::isfinite(bound_)) {
    fail<ValueError>("rewards: the values overflow float64; use smaller units");
  }
}

Status Iteration::check_convergence() {
  const auto [absolute, relative] = criterion_.tolerance;
  if (bound_ <= absolute) return Status::kConverged;

  // The floor is that of the answer only once the iterate has the answer's size.
  const bool to_scale = input_.magnitude() <= 2 * scale_;
  if (relative > 0) {
    if (entrywise_ || bound_ <= target_bound() || (to_scale && bound_ <= floor_)) {
      return check_each_state();
    }
  } else if (to_scale && absolute < slack_ && bound_ <= std::max(floor_, input_.span() / 100)) {
    return Status::kUnderFloor;
  } else if (!all_zero_ && absolute < kRoundoff * least_scale_ / (1 - criterion_.discount)) {
    return Status::kUnderFloor;
  }
  return check_progress();
}

// Measuring the scales costs sweeps. Old scales are enough to show that the solve must go on, but
// it ends only on fresh ones.
Status Iteration::check_each_state() {
  const Tolerance tolerance = criterion_.tolerance;
  if (bound_ <= tolerance.at(smallest_value() - bound_)) return Status::kConverged;
  const bool first_time = !scales_;
  if (first_time) scales_.emplace(model_, criterion_.discount, tolerance);
  const BackedUp values{values_.data(), backed_up_.data(), shift_, bound_};
  if (first_time || !entrywise_) scales_->measure(values);
  Unproven unproven = scales_->find_unproven(values);
  if (entrywise_ ? !unproven.any() || iterations_ >= next_measurement_ : unproven.any()) {
    const int64_t sweeps = 2 + (entrywise_ ? (iterations_ - entrywise_since_) / 4 : 0);
    scales_->measure(values, sweeps, greedy_chain());
    next_measurement_ = iterations_ + sweeps;
    unproven = scales_->find_unproven(values);
  }
  if (!unproven.any()) return unproven.at_floor ? Status::kUnderFloor : Status::kConverged;
  if (entrywise_) {
    gap_ = unproven.largest_move;
    return check_progress();
  }
  ++targets_reached_;
  const double needed = tolerance.at(unproven.least_scale) / 2;
  lowered_target_ = needed > floor_ ? needed : 0;
  return Status::kRunning;
}

// Exact arithmetic would always make progress, so a lack of it is down to rounding.
Status Iteration::check_progress() {
  const double horizon = 1 / (1 - criterion_.discount);
  if (gap_ < 0.9 * best_gap_ || (!entrywise_ && gap_ > 4 * slack_ * horizon)) {
    best_gap_ = gap_;
    last_progress_ = iterations_;
  }
  // Entrywise, progress may wait for value to spread. At the floor it is not worth a long wait.
  const bool floored =
      entrywise_ ? scales_->floored() && !criterion_.tolerance.absolute : bound_ <= floor_;
  const double patience = 30 + (floored ? 0 : horizon) + (entrywise_ ? values_.size() : 0);
  if (iterations_ - last_progress_ <= patience) return Status::kRunning;
  return floored && !entrywise_ ? Status::kUnderFloor : Status::kStalled;
}

// Restarts with 0 for each value that is under the bound. Such a value is noise from larger states,
// which could take very long to die away.
void Iteration::switch_to_entrywise() {
  for_each_state(values_.size(), [&](int64_t state) {
    const double value = backed_up_[state] + shift_;
    values_[state] = std::abs(value) > bound_ ? value : 0;
  });
  offset_ = 0;
  note_new_values();
  entrywise_ = true;
  entrywise_since_ = next_measurement_ = iterations_;
  best_gap_ = INFINITY;
}

// Whether, with no limit given, the gap falls so slowly that it would take some 1e10 iterations.
// It may rightly stand still for one iteration a state, while value spreads.
bool Iteration::is_too_slow() {
  if (iterations_ % (1 << 16) || criterion_.max_iterations < Criterion::kUnlimited) return false;
  const double earlier = std::exchange(earlier_gap_, gap_);
  return iterations_ > values_.size() && std::abs(gap_ - earlier) < 1e-4 * gap_;
}

void Iteration::record() {
  if (over() || iterations_ <= kFullHistory || iterations_ % 1024 == 0) {
    const double lost = (1 - criterion_.discount) * offset_;
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - started_;
    history_.push_back(
        {iterations_, std::max(last_sweep_.change.high - lost, lost - last_sweep_.change.low),
         bound_, last_sweep_.values.sum / values_.size() + criterion_.discount * offset_,
         elapsed.count()});
    check_interrupt();
  }
  if (observer) observer();
}

double Iteration::result(double* out) const {
  const double shift = result_shift();
  for_each_state(values_.size(), [&](int64_t state) { out[state] = backed_up_[state] + shift; });
  return error_bound();
}

double Iteration::error_bound() const {
  if (status_ == Status::kConverged) return bound_;
  const double shift = result_shift(), bound = std::max(range_.high - shift, shift - range_.low);
  return bound + 4 * kRoundoff * (bound + std::abs(shift));
}

double Iteration::smallest_value() const {
  return std::max({last_sweep_.values.low + shift_, -last_sweep_.values.high - shift_, 0.0});
}

// A value near 0 says little of its scale, so until those are measured the smallest is a guess.
double Iteration::target_bound() const {
  const auto [absolute, relative] = criterion_.tolerance;
  if (absolute > 0) return absolute;
  const double share = smallest_value() > scale_ / 16 ? smallest_value() / scale_ : 1.0 / 16;
  return std::min(lowered_target_, relative * share * std::max(least_scale_, scale_ - bound_));
}

}  // namespace fastrl
