#include "deep/twin_critics/twin_critics.h"

#include <numeric>

#include "deep/diverged.h"

namespace fastrl::deep {
namespace {

// A block of rows has its activations in the second-level cache, and pays for the weights' journey.
constexpr int64_t kMostBlockRows = 128, kLeastBlockRows = 16;

// The multiply-adds in one pass over a batch from which an update gains by threads.
constexpr double kSharedWork = 1 << 18;

}  // namespace

TwinCritics::TwinCritics(off_policy::Units& units, const Collector& collector,
                         off_policy::LearnerOptions shared, TwinOptions options,
                         bool has_target_actor)
    : Learner(units, collector, std::move(shared)),
      twin(std::move(options)),
      actor(twin.actor, rows_, units.inputs.sparse(), has_target_actor),
      critics{nn::Trainee(twin.critic, rows_, units.inputs.sparse(), true),
              nn::Trainee(twin.critic, rows_, units.inputs.sparse(), true)},
      acting_(twin.actor, collector.copies.count, units.inputs.sparse()) {}

void TwinCritics::act(const void* entries, Copies& copies) {
  const UninterruptedScope whole;
  if (updates) {
    write_observations(entries, acting_.input(), {0, copies.count});
    actor.network.forward(acting_, 0, copies.count);
  }
  for (int64_t copy = 0; copy < copies.count; ++copy) {
    if (!copies.ended(copy))
      choose(acting_.output(copy), &random, &copies.vector_action[copy * size_]);
  }
}

void TwinCritics::decide(const double* entries, int64_t rows, bool greedy, double* results) {
  const nn::Inputs& inputs = units_.inputs;
  nn::Activations values(twin.actor, rows, inputs.sparse());
  for (int64_t r = 0; r < rows; ++r)
    inputs.write(entries + r * inputs.entries(), values.input(), r);
  actor.network.forward(values, 0, rows);
  for (int64_t r = 0; r < rows; ++r) {
    choose(values.output(r), greedy ? nullptr : &user_random, results + r * size_);
  }
}

// With no `draws` it is greedy. An actor that has learned nothing yet explores uniformly.
void TwinCritics::choose(const float* outputs, Random* draws, double* result) const {
  std::vector<float> action(size_);
  for (int64_t j = 0; j < twin.actor.sizes.back(); ++j) {
    require_finite("an output of the actor", outputs[j]);
  }
  if (!draws) {
    for (int64_t j = 0; j < size_; ++j) action[j] = std::tanh(outputs[j]);
  } else if (updates) {
    explore(outputs, *draws, action.data());
  } else {
    for (float& amount : action) amount = 2 * draws->uniform() - 1;
  }
  for (int64_t j = 0; j < size_; ++j) {
    const auto& [centre, unit, low, high] = twin.amounts[j];
    result[j] = std::clamp(centre + unit * action[j], low, high);
  }
}

void TwinCritics::evaluate(const double* entries, const double* amounts, int64_t rows,
                           double* results) const {
  const nn::Inputs& inputs = units_.inputs;
  nn::Activations values(twin.critic, std::min(rows, kMostBlockRows), inputs.sparse());
  std::vector<float> action(size_);
  std::fill_n(results, rows, INFINITY);
  for (int64_t first = 0; first < rows; first += kMostBlockRows, check_interrupt()) {
    const int64_t count = std::min(kMostBlockRows, rows - first);
    for (int64_t r = 0; r < count; ++r, entries += inputs.entries()) {
      for (int64_t j = 0; j < size_; ++j) action[j] = in_network_units(*amounts++, j);
      inputs.write(entries, values.input(), r);
      write_action(action.data(), values.input(), r);
    }
    for (const nn::Trainee& critic : critics) {
      critic.network.forward(values, 0, count);
      for (int64_t r = 0; r < count; ++r) {
        require_finite("an action's value", *values.output(r));
        results[first + r] = std::min(results[first + r], *values.output(r) * units_.value());
      }
    }
  }
}

void TwinCritics::update(fastrl_replay& buffer, int64_t step_count) {
  const UninterruptedScope whole;
  draw_batch(buffer, step_count);
  stored_ = buffer.unlocked().size();
  Random draws = random;  // If the loss is refused, nothing has been drawn.
  noise_seed_ = draws.next();
  const double most_reward = units_.most_reward(buffer.unlocked().options().n_step);
  each_block([&](Rows rows) {
    find_next_values(rows);
    find_errors(rows, most_reward);
  });
  const double mean_loss = std::accumulate(losses_.begin(), losses_.end(), 0.0) / rows_;
  if (!std::isfinite(float(mean_loss))) batch.require_finite(units_.format);
  require_finite("the loss", float(mean_loss));
  set_priorities(buffer);

  const nn::AdamStep adam{learning_rate(step_count), twin.adam_epsilon, updates + 1};
  step(critics.data(), 2, adam, moves_targets(adam.count) ? twin.target_rate : 0);
  random = draws, loss = mean_loss;
  count_update();
  improve_actor(adam);
}

// Also takes each critic's slopes back through it.
void TwinCritics::find_errors(Rows rows, double most_reward) {
  const double per_unit = 1 / units_.value(), bonus = most_bonus(), factor = loss_weight();
  for (int64_t r = rows.begin; r < rows.end; ++r) {
    const float reward = std::clamp(batch.reward[r] * per_unit, -most_reward, most_reward);
    targets_[r] = batch.discount[r] ? reward + batch.discount[r] * next_values_[r] : reward;
    rewards_[r] = std::abs(reward) + bonus;
    errors_[r] = losses_[r] = 0;
    for (int64_t j = 0; j < size_; ++j) actions_[r * size_ + j] = taken_action(r, j);
  }
  for (int i = 0; i < 2; ++i) {
    run_critic(i, Which::kOnline, batch.obs, rows);
    for (int64_t r = rows.begin; r < rows.end; ++r) {
      const double error = value(i, r) - targets_[r], weight = factor * batch.weights[r];
      errors_[r] += std::abs(error) / 2;
      losses_[r] += weight * error * error;
      *critics[i].slopes.output(r) = 2 * weight * error / rows_;
    }
    critics[i].network.backward(critics[i].values, critics[i].slopes, rows.begin, rows.end);
  }
  for (int64_t r = rows.begin; r < rows.end; ++r) taken_values_[r] = lower_value(r);
}

void TwinCritics::run_actor(Which which, const std::vector<uint8_t>& obs, Rows rows) {
  write_observations(obs.data(), actor.values.input(), rows);
  (which == Which::kTarget ? *actor.target : actor.network)
      .forward(actor.values, rows.begin, rows.end);
}

void TwinCritics::run_critic(int i, Which which, const std::vector<uint8_t>& obs, Rows rows) {
  nn::Trainee& critic = critics[i];
  write_observations(obs.data(), critic.values.input(), rows);
  for (int64_t r = rows.begin; r < rows.end; ++r) {
    write_action(&actions_[r * size_], critic.values.input(), r);
  }
  (which == Which::kTarget ? *critic.target : critic.network)
      .forward(critic.values, rows.begin, rows.end);
}

// A NaN wins, so that it reaches the loss.
float TwinCritics::lower_value(int64_t row) const {
  const float first = value(0, row), second = value(1, row);
  return std::isnan(second) ? second : std::min(first, second);
}

void TwinCritics::backward_to_action(int i, Rows rows) {
  nn::Trainee& critic = critics[i];
  critic.network.backward(critic.values, critic.slopes, rows.begin, rows.end);
  critic.network.backward_to_input(critic.slopes, rows.begin, rows.end, units_.inputs.width(),
                                   action_slopes_[i].data());
}

void TwinCritics::step_actor(const nn::AdamStep& adam) { step(&actor, 1, adam, twin.target_rate); }

void TwinCritics::step(nn::Trainee* trainees, int64_t count, const nn::AdamStep& adam,
                       float target_rate) {
  const int64_t pieces = trainees->count_pieces(), tasks = count * pieces;
  parallel_for(tasks, block_rows() < rows_ ? 1 : tasks, [&](int64_t task, int64_t end) {
    for (; task < end; ++task)
      trainees[task / pieces].step(task % pieces, rows_, adam, target_rate);
  });
}

int64_t TwinCritics::block_rows() const {
  const bool shared = double(rows_) * critics[0].network.packed().size() >= kSharedWork;
  const int64_t threads = shared ? num_threads() : 1;
  const int64_t rounds = count_blocks(rows_, threads * kMostBlockRows);
  return std::max(count_blocks(rows_, threads * rounds), kLeastBlockRows);
}

void TwinCritics::draw_noise(int64_t row, bool at_next_obs, float* noise) const {
  Random::from_seed(noise_seed_ + 2 * row + at_next_obs).fill_normal(noise, size_);
}

void TwinCritics::mute_constants() {
  for (nn::Trainee* trainee : {&actor, &critics[0], &critics[1]}) {
    units_.inputs.mute_constants(trainee->network);
    if (trainee->target) units_.inputs.mute_constants(*trainee->target);
  }
}

void TwinCritics::write_observations(const void* entries, const nn::Panels& input,
                                     Rows rows) const {
  const nn::Inputs& inputs = units_.inputs;
  units_.format.typed(entries, [&](auto* all) {
    for (int64_t r = rows.begin; r < rows.end; ++r)
      inputs.write(all + r * inputs.entries(), input, r);
  });
}

void TwinCritics::write_action(const float* action, const nn::Panels& input, int64_t row) const {
  for (int64_t j = 0; j < size_; ++j) input.set(row, units_.inputs.width() + j, action[j]);
}

}  // namespace fastrl::deep
