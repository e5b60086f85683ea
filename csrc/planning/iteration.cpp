#include "planning/iteration.h"

#include <utility>

#include "base/errors.h"
#include "base/interrupt.h"

namespace fastrl {
namespace {

constexpr double kDefaultTolerance = 1e-8;

// Past this many iterations the history keeps one in 1024, and the last.
constexpr int64_t kFullHistory = 1 << 20;

}  // namespace

Iteration::Iteration(Model model, Criterion criterion, const double* start)
    : model_(std::move(model)),
      criterion_(std::move(criterion)),
      values_(model_.states()),
      backed_up_(model_.states()),
      choices_(model_.states()),
      solver_(criterion_.discount) {
  if (!(criterion_.discount >= 0 && criterion_.discount <= 1)) {
    fail<ValueError>("discount: must be from 0 to 1, not ", criterion_.discount);
  }
  if (criterion_.discount == 1 && criterion_.lower.empty())
    fail<ValueError>("discount: 1 needs bounds");
  if (start) require_finite("initial", start, model_.states());
  least_scale_ = backup(model_, nullptr, 0, backed_up_.data(), nullptr).values.magnitude() / 2;
  terminates_ = model_.rows->traits().terminates;
  std::fill(choices_.begin(), choices_.end(), 0);

  const Pairs& pairs = *model_.pairs;
  eliminates_ = model_.stored() && !pairs.share_rows() && pairs.count() >= 3 * pairs.states &&
                model_.rows->mean_length() >= 8;

  // If every state's best reward is 0 then so is the optimum, which no other start would reach.
  if (start && least_scale_ > 0) {
    restart(start);
  } else {
    std::fill(values_.begin(), values_.end(), 0);
    input_ = {0, 0, 0};
    zero_ = true;
  }
}

void Iteration::restart(const double* values) {
  std::copy_n(values, values_.size(), values_.data());
  offset_ = 0;
  input_ = extent_of(values_.data(), nullptr, values_.size());
  zero_ = false;
}

void Iteration::advance() {
  std::swap(values_, backed_up_);
  offset_ *= criterion_.discount;
  input_ = swept_.values;
  zero_ = false;
}

// Values that straddle zero are left alone, so that one which is exactly 0 stays so.
void Iteration::centre() {
  const double middle = input_.middle();
  if (!centres() || std::abs(middle) <= input_.span()) return;
  for_each_state(values_.size(), [&](int64_t state) { values_[state] -= middle; });
  offset_ += middle;
  input_ = {input_.low - middle, input_.high - middle, 0};
}

void Iteration::account_for_drift() {
  if (last_input_.size()) {
    Extent moved = extent_of(values_.data(), last_input_.data(), values_.size());
    if (terminates_) moved.merge({0, 0, 0});
    elimination_.drift +=
        criterion_.discount * moved.span() + 4 * (rounding_ + kRoundoff * moved.magnitude());
  } else {
    last_input_ = Array<double>(values_.size());
  }
  std::copy(values_.begin(), values_.end(), last_input_.begin());
}

bool Iteration::step() {
  centre();
  if (eliminates_) account_for_drift();
  swept_ = backup(model_, zero_ && model_.stored() ? nullptr : values_.data(), criterion_.discount,
                  backed_up_.data(), choices_.data(), eliminates_ ? &elimination_ : nullptr);
  return conclude(true);
}

void Iteration::prove(bool shiftable) {
  const double discount = criterion_.discount, largest = swept_.values.magnitude();
  rounding_ = model_.rounding(std::max(input_.magnitude(), shiftable ? 0 : largest), largest);
  scale_ = largest;
  if (discount == 1) {
    const double below = extent_of(criterion_.lower.data(), backed_up_.data(), values_.size()).low;
    const double above = extent_of(criterion_.upper.data(), backed_up_.data(), values_.size()).high;
    range_ = {below, above, 0};
    bound_ = range_.magnitude() * (1 + 4 * kRoundoff);
    return;
  }

  // Termination is a state whose value never changes.
  Extent change = swept_.change;
  if (terminates_ || !shiftable) change.merge({0, 0, 0});
  const double horizon = discount / (1 - discount);
  slack_ = rounding_ / (1 - discount) + 8 * kRoundoff * (horizon * change.magnitude() + largest);
  range_ = {horizon * change.low - slack_, horizon * change.high + slack_, 0};
  floor_ = 3 * slack_;

  const bool near_as_is = offset_ == 0 && range_.low <= 0 && range_.high >= 0;
  shift_ = near_as_is ? 0 : range_.middle();
  bound_ = std::max(range_.high - shift_, shift_ - range_.low);
  scale_ = std::max(swept_.values.high + shift_, -swept_.values.low - shift_);
  if (!std::isfinite(bound_)) {
    fail<ValueError>("rewards: the values overflow float64; use smaller units");
  }
}

Status Iteration::judge() {
  const double discount = criterion_.discount, tolerance = criterion_.tolerance;
  const Status otherwise =
      iterations_ >= criterion_.max_iterations ? Status::kOutOfIterations : Status::kRunning;
  if (discount == 1) {
    if (bound_ <= tolerance) return Status::kConverged;
    if (bound_ < best_bound_) best_bound_ = bound_, last_progress_ = iterations_;
    const bool stuck = iterations_ > 2 * last_progress_ + values_.size() + 100;
    return stuck || swept_.change.magnitude() == 0 ? Status::kStalled : otherwise;
  }
  if (bound_ <= (tolerance ? tolerance : kDefaultTolerance * scale_)) return Status::kConverged;

  // The floor is that of the answer only once the iterate has the answer's size.
  const bool to_scale = input_.magnitude() <= 2 * scale_;
  if (tolerance == 0 || criterion_.floor_suffices) {
    if (to_scale && bound_ <= floor_) return Status::kConverged;
  } else if (to_scale && tolerance < slack_ && bound_ <= std::max(floor_, input_.span() / 100)) {
    return Status::kUnderFloor;
  } else if (const double least = kRoundoff * least_scale_ / (1 - discount); tolerance < least) {
    if (!zero_) return Status::kUnderFloor;
  }

  // Exact arithmetic would always make progress, so a lack of it is down to rounding.
  if (bound_ < 0.9 * best_bound_ || bound_ > 4 * slack_ / (1 - discount)) {
    best_bound_ = bound_;
    last_progress_ = iterations_;
  }
  const double patience = bound_ <= floor_ ? 30 : 30 + 1 / (1 - discount);
  if (iterations_ - last_progress_ <= patience) return otherwise;
  return bound_ <= floor_ ? Status::kUnderFloor : Status::kStalled;
}

// Whether, with no limit given, the bound falls so slowly that it would take some 1e10 iterations.
// It may rightly stand still for one iteration a state, while value spreads.
bool Iteration::crawls() {
  if (iterations_ % (1 << 16) || criterion_.max_iterations < Criterion::kUnlimited) return false;
  const double earlier = std::exchange(earlier_bound_, bound_);
  return iterations_ > values_.size() && std::abs(bound_ - earlier) < 1e-4 * bound_;
}

bool Iteration::conclude(bool shiftable) {
  ++iterations_;
  prove(shiftable);
  status_ = judge();
  if (!over() && crawls()) status_ = Status::kTooSlow;
  if (over() || iterations_ <= kFullHistory || iterations_ % 1024 == 0) {
    const double lost = (1 - criterion_.discount) * offset_;
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - started_;
    history_.push_back({iterations_, std::max(swept_.change.high - lost, lost - swept_.change.low),
                        bound_, swept_.values.sum / values_.size() + criterion_.discount * offset_,
                        elapsed.count()});
    check_interrupt();
  }
  if (observer) observer();
  return over();
}

double Iteration::result(double* out) const {
  const bool converged = status_ == Status::kConverged;
  const double shift = converged ? shift_ : criterion_.discount * offset_;
  for_each_state(values_.size(), [&](int64_t state) { out[state] = backed_up_[state] + shift; });
  if (converged || criterion_.discount == 1) return bound_;
  const double bound = std::max(range_.high - shift, shift - range_.low);
  return bound + 4 * kRoundoff * (bound + std::abs(shift));
}

double Iteration::target_change() const {
  const double scale = std::max(least_scale_, scale_ - bound_);
  const double tolerance = criterion_.tolerance ? criterion_.tolerance : kDefaultTolerance * scale;
  return tolerance * (1 - criterion_.discount) / 2;
}

}  // namespace fastrl
