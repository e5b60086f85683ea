// What SAC and TD3 share: an actor of bounded real actions, and two critics with target networks.
#pragma once

#include <array>

#include "base/threads.h"
#include "deep/off_policy/learner.h"
#include "nn/trainee.h"

namespace fastrl::deep {

struct TwinOptions {
  // The centre, unit, low and high of each amount. The networks see actions from -1 to 1, and an
  // environment gets centre + unit * action.
  std::vector<std::array<double, 4>> amounts;
  nn::Architecture actor, critic;  // A critic's input is the actor's, and then the action.
  double target_rate, adam_epsilon;
};

// A range of a batch's rows.
struct Rows {
  int64_t begin, end;
};

// An update alternates two kinds of stage. In one, each thread takes some rows through the networks
// and back. In the other, each steps some weights. No result depends on how either is shared out.
class TwinCritics : public off_policy::Learner {
 public:
  TwinCritics(off_policy::Units& units, const Collector& collector,
              off_policy::LearnerOptions shared, TwinOptions options, bool has_target_actor);

  void act(const void* entries, Copies& copies) final;
  void update(fastrl_replay& buffer, int64_t step) final;

  // Writes the actions, (rows, amounts), in the user's units. Its draws are not those of learning.
  void decide(const double* entries, int64_t rows, bool greedy, double* results);

  // Writes the lower critic's values, (rows,), with actions and values in the user's units.
  void evaluate(const double* entries, const double* amounts, int64_t rows, double* results) const;

  const TwinOptions twin;
  nn::Trainee actor;
  std::array<nn::Trainee, 2> critics;
  Random user_random{};

 protected:
  enum class Which { kOnline, kTarget };

  // Turns the actor's outputs for one observation into an action that explores.
  virtual void explore(const float* outputs, Random& draws, float* action) const = 0;

  // Fills `next_values_` in these rows.
  virtual void find_next_values(Rows rows) = 0;

  // Follows the critics' step number `step.count`.
  virtual void improve_actor(const nn::AdamStep& step) = 0;

  // Whether the critics' targets move after this update, which is counted from 1.
  virtual bool moves_targets(int64_t /*update*/) const { return true; }

  virtual double loss_weight() const { return 1; }  // Of each critic's mean squared error.
  virtual double most_bonus() const { return 0; }   // About the most that it adds to a reward.

  template <class Work>
  void each_block(const Work& work) const {
    parallel_for(rows_, block_rows(), [&](int64_t begin, int64_t end) { work(Rows{begin, end}); });
  }

  // These take `batch.obs` or `batch.next_obs`, and a critic takes `actions_` with it.
  void run_actor(Which which, const std::vector<uint8_t>& obs, Rows rows);
  void run_critic(int i, Which which, const std::vector<uint8_t>& obs, Rows rows);
  float value(int i, int64_t row) const { return *critics[i].values.output(row); }
  float lower_value(int64_t row) const;

  // Takes the slopes at critic i's output back to its action, into `action_slopes_[i]`.
  void backward_to_action(int i, Rows rows);

  // Steps the actor after its backward pass, and moves any target of it.
  void step_actor(const nn::AdamStep& step);

  // Standard normals, (amounts,), for a row of this update. They do not depend on the other rows.
  void draw_noise(int64_t row, bool at_next_obs, float* noise) const;

  float taken_action(int64_t row, int64_t j) const {
    return in_network_units(batch.amounts[row * size_ + j], j);
  }

  const int64_t size_ = twin.amounts.size();  // Of an action.
  int64_t stored_ = 0;  // The transitions that this update's batch was drawn from.
  Array<float> actions_{rows_ * size_}, next_values_{rows_};
  Array<float> action_slopes_[2] = {Array<float>(rows_ * size_), Array<float>(rows_ * size_)};

 private:
  void mute_constants() final;
  int64_t block_rows() const;
  void find_errors(Rows rows, double most_reward);
  void step(nn::Trainee* trainees, int64_t count, const nn::AdamStep& step, float target_rate);
  void choose(const float* outputs, Random* draws, double* result) const;
  void write_observations(const void* entries, const nn::Panels& input, Rows rows) const;
  void write_action(const float* action, const nn::Panels& input, int64_t row) const;

  float in_network_units(double amount, int64_t j) const {
    const auto& [centre, unit, low, high] = twin.amounts[j];
    return unit ? (amount - centre) / unit : 0;
  }

  nn::Activations acting_;
  Array<double> losses_{rows_};
  uint64_t noise_seed_ = 0;  // Of this update.
};

}  // namespace fastrl::deep
