#include "deep/q_perceptron.h"

#include <optional>

namespace fastrl::deep {
namespace {

constexpr int64_t kNoAction = -1;

// Parameters times batch size, from which an update is too long for Ctrl-C to wait out.
constexpr double kLongUpdate = 1e9;

// A NaN wins, so that it reaches the loss.
int64_t best_allowed(const Panels& values, int64_t row, const uint8_t* mask, int64_t actions) {
  int64_t best = kNoAction;
  float most = 0;
  for (int64_t action = 0; action < actions; ++action) {
    const float value = values.at(row, action);
    const bool better =
        (mask[action] != 0) & ((best == kNoAction) | (value > most) | std::isnan(value));
    best = better ? action : best;
    most = better ? value : most;
  }
  return best;
}

}  // namespace

QPerceptron::QPerceptron(Perceptron& network, Perceptron& target, UpdateOptions options)
    : adam(network.sizes(), options.adam_epsilon),
      network_(network),
      target_(target),
      options_(std::move(options)) {
  std::fill(weights_.begin(), weights_.end(), 1.0f);
}

void QPerceptron::evaluate(const void* entries, float* values) {
  const UninterruptedScope whole;
  set_input(single_.input(), static_cast<const float*>(entries));
  network_.forward(single_);
  for (int64_t action = 0; action < actions_; ++action)
    values[action] = single_.output().at(0, action);
}

double QPerceptron::update(fastrl_replay& buffer, UpdateRates rates, ValueLimit& limit) {
  std::optional<UninterruptedScope> whole(std::in_place);
  draw(buffer, rates.beta);
  if (double(network_.packed().size()) * rows_ > kLongUpdate) whole.reset();
  find_targets();
  const double loss = find_errors();
  if (!std::isfinite(float(loss))) fail<Diverged>("the loss is ", float(loss));
  const double norm = network_.backward(values_, slopes_, gradient_);
  if (!std::isfinite(norm)) fail<Diverged>("the gradient's norm is ", norm);

  whole.emplace();
  if (options_.prioritized) buffer.update_priorities(rows_, ids_.data(), errors_.data());
  const double scale = std::min(1.0, options_.max_gradient_norm / (norm + 1e-6));
  adam.step(network_, gradient_, scale, rates.learning_rate, rates.count);
  unused_at_ = -1;

  const float input = counts_.empty() ? largest_magnitude(obs_.data(), obs_.size()) : 1;
  limit.note(taken_values_.data(), rewards_.data(), discounts_.data(), rows_, input, rates.count);
  return loss;
}

void QPerceptron::copy_to_target() {
  std::copy(network_.packed().begin(), network_.packed().end(), target_.packed().begin());
}

void QPerceptron::draw(fastrl_replay& buffer, double beta) {
  int64_t next_id = 0;
  buffer.locked(fastrl_replay::Access::kRead, 0,
                [&](ReplayBuffer& stored) { next_id = stored.rows().next_id(); });
  if (next_id == unused_at_) return;

  unused_at_ = -1;
  void* const columns[] = {obs_.data(), nullptr, next_obs_.data(), next_mask_.data(),
                           taken_.data()};
  fastrl_batch request{};
  request.size = rows_;
  request.columns = columns;
  request.reward = rewards_.data();
  request.discount = discounts_.data();
  if (options_.prioritized) {
    request.ids = ids_.data();
    request.weights = weights_.data();
    request.beta = beta;
  }
  buffer.sample(request);
  unused_at_ = next_id;
}

// A user may have added to the buffer, so each state is checked before it is used as an index.
void QPerceptron::set_input(const Panels& input, const float* entries) const {
  if (counts_.empty()) return input.set_rows(entries, entries_);
  input.clear();
  for (int64_t r = 0; r < input.rows; ++r) {
    int64_t first = 0;
    for (const int64_t count : counts_) {
      const float entry = *entries++;
      if (!(entry >= 0 && entry < count)) {
        fail<IndexError>("buffer: holds the state ", entry, ", out of range for ", count,
                         " values");
      }
      input.set(r, first + int64_t(entry), 1);
      first += count;
    }
  }
}

void QPerceptron::find_targets() {
  const Panels& next_values = values_.output();
  set_input(values_.input(), next_obs_.data());
  (options_.double_q ? network_ : target_).forward(values_);
  for (int64_t r = 0; r < rows_; ++r) {
    next_actions_[r] = best_allowed(next_values, r, &next_mask_[r * actions_], actions_);
  }
  if (options_.double_q) target_.forward(values_);
  for (int64_t r = 0; r < rows_; ++r) {
    targets_[r] = rewards_[r];
    if (discounts_[r] == 0 || next_actions_[r] == kNoAction) continue;
    targets_[r] += discounts_[r] * next_values.at(r, next_actions_[r]);
  }
}

// Also sets the loss's gradient at the output, and returns the loss.
double QPerceptron::find_errors() {
  set_input(values_.input(), obs_.data());
  network_.forward(values_);
  slopes_.output().clear();
  double loss = 0;
  for (int64_t r = 0; r < rows_; ++r) {
    const int64_t action = taken_[r];
    if (action < 0 || action >= actions_) {
      fail<IndexError>("buffer: holds the action ", action, ", out of range for ", actions_);
    }
    taken_values_[r] = values_.output().at(r, action);
    const double error = errors_[r] = taken_values_[r] - targets_[r];
    const double slope = options_.huber ? std::min(std::max(error, -1.0), 1.0) : 2 * error;
    const double weight = double(weights_[r]) / rows_;
    loss += weight * (options_.huber ? slope * (error - slope / 2) : error * error);
    slopes_.output().set(r, action, weight * slope);
  }
  return loss;
}

}  // namespace fastrl::deep
