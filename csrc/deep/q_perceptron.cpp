#include "deep/q_perceptron.h"

#include <optional>

namespace fastrl::deep {
namespace {

constexpr int64_t kNoAction = -1;

// Parameters times batch size, from which an update is too long for Ctrl-C to wait out.
constexpr double kLongUpdate = 1e9;

// A NaN wins, so that it reaches the loss.
int64_t best_allowed(const float* values, const uint8_t* mask, int64_t actions) {
  int64_t best = kNoAction;
  float most = 0;
  for (int64_t action = 0; action < actions; ++action) {
    const float value = values[action];
    const bool better =
        (mask[action] != 0) & ((best == kNoAction) | (value > most) | std::isnan(value));
    best = better ? action : best;
    most = better ? value : most;
  }
  return best;
}

}  // namespace

QPerceptron::QPerceptron(Perceptron& network, Perceptron& target, UpdateOptions options)
    : adam(network.architecture), network_(network), target_(target), options_(std::move(options)) {
  std::fill(weights_.begin(), weights_.end(), 1.0f);
}

void QPerceptron::evaluate(const void* entries, float* values) {
  const UninterruptedScope whole;
  set_input(single_, static_cast<const float*>(entries));
  network_.forward(single_, 0, 1);
  std::copy_n(single_.output(0), actions_, values);
}

double QPerceptron::update(fastrl_replay& buffer, UpdateRates rates, ValueLimit& limit) {
  std::optional<UninterruptedScope> whole(std::in_place);
  draw(buffer, rates.beta);
  if (double(network_.packed().size()) * rows_ > kLongUpdate) whole.reset();
  find_targets();
  const double loss = find_errors();
  if (!std::isfinite(float(loss))) fail<Diverged>("the loss is ", float(loss));
  network_.backward(values_, slopes_, rows_, &gradient_);
  const double norm = std::sqrt(gradient_.dot(gradient_));
  if (!std::isfinite(norm)) fail<Diverged>("the gradient's norm is ", norm);

  whole.emplace();
  if (options_.prioritized) buffer.update_priorities(rows_, ids_.data(), errors_.data());
  const double scale = nn::clipping_scale(norm, options_.max_gradient_norm);
  adam.step({rates.learning_rate, options_.adam_epsilon, rates.count, scale}, gradient_, network_);
  unused_at_ = -1;

  const float input = counts_.empty() ? largest_magnitude(obs_.data(), obs_.size()) : 1;
  limit.note(taken_values_.data(), rewards_.data(), discounts_.data(), rows_, input, rates.count);
  return loss;
}

void QPerceptron::copy_to_target() { target_ = network_; }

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

void QPerceptron::set_input(Activations& values, const float* entries) const {
  for (int64_t r = 0; r < values.input().rows; ++r) {
    inputs_.write(entries + r * entries_, values.input(), r);
  }
}

void QPerceptron::find_targets() {
  set_input(values_, next_obs_.data());
  (options_.double_q ? network_ : target_).forward(values_, 0, rows_);
  for (int64_t r = 0; r < rows_; ++r) {
    next_actions_[r] = best_allowed(values_.output(r), &next_mask_[r * actions_], actions_);
  }
  if (options_.double_q) target_.forward(values_, 0, rows_);
  for (int64_t r = 0; r < rows_; ++r) {
    targets_[r] = rewards_[r];
    if (discounts_[r] == 0 || next_actions_[r] == kNoAction) continue;
    targets_[r] += discounts_[r] * values_.output(r)[next_actions_[r]];
  }
}

// Also sets the loss's gradient at the output, and returns the loss.
double QPerceptron::find_errors() {
  set_input(values_, obs_.data());
  network_.forward(values_, 0, rows_);
  std::fill_n(slopes_.output(0), rows_ * actions_, 0.0f);
  double loss = 0;
  for (int64_t r = 0; r < rows_; ++r) {
    const int64_t action = taken_[r];
    if (action < 0 || action >= actions_) {
      fail<IndexError>("buffer: holds the action ", action, ", out of range for ", actions_);
    }
    taken_values_[r] = values_.output(r)[action];
    const double error = errors_[r] = taken_values_[r] - targets_[r];
    const double slope = options_.huber ? std::min(std::max(error, -1.0), 1.0) : 2 * error;
    const double weight = double(weights_[r]) / rows_;
    loss += weight * (options_.huber ? slope * (error - slope / 2) : error * error);
    slopes_.output(r)[action] = weight * slope;
  }
  return loss;
}

}  // namespace fastrl::deep
