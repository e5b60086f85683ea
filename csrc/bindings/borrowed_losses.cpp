// The deep learners' policies and losses, on whole batches, in fastrl._core.borrowed.

#include "base/threads.h"
#include "bindings/borrowed.h"
#include "deep/dqn/td_loss.h"
#include "deep/on_policy/surrogate.h"
#include "deep/twin_critics/squashed_gaussian.h"

namespace fastrl::borrowed {
namespace {

void require_choice(float action, int64_t count) {
  if (action >= 0 && action < count) return;
  fail<ValueError>("actions: ", action, " is out of range for ", count, " values");
}

// Calls visit(row, distribution, action) for each row of an actor's outputs.
template <class Visit>
void each_distribution(const deep::ActionSpace& space, const Floats& outputs,
                       const Floats& log_deviations, const Floats& actions, Visit visit) {
  const int64_t rows = outputs.shape(0), width = space.outputs();
  require_shape("the actor's outputs", outputs, rows, width);
  require_shape("log_std", log_deviations, space.amounts.size(), 1);
  require_shape("actions", actions, rows, space.size());
  deep::Distribution distribution(space, log_deviations.data());
  std::vector<uint8_t> possible(space.logits());
  for (int64_t r = 0; r < rows; ++r) {
    const float *row = outputs.data() + r * width, *action = actions.data() + r * space.size();
    for (size_t i = 0; i < space.counts.size(); ++i) require_choice(action[i], space.counts[i]);
    for (size_t j = 0; j < possible.size(); ++j) possible[j] = row[j] != -INFINITY;
    distribution.set(row, possible.data());
    visit(r, distribution, action);
  }
}

Floats log_probabilities(const deep::ActionSpace& space, Floats outputs, Floats log_deviations,
                         Floats actions) {
  Floats results(outputs.shape(0));
  each_distribution(space, outputs, log_deviations, actions,
                    [to = results.mutable_data()](int64_t r, auto& policy, const float* action) {
                      to[r] = policy.log_probability(action);
                    });
  return results;
}

// Returns the slopes at the outputs and at the log deviations, and Surrogate's four means.
py::tuple surrogate(const deep::ActionSpace& space, Floats outputs, Floats log_deviations,
                    Floats actions, Floats old_log_probabilities, Floats advantages, float clip,
                    float bonus) {
  const int64_t rows = outputs.shape(0), width = space.outputs();
  require_shape("log_probs", old_log_probabilities, rows, 1);
  require_shape("advantages", advantages, rows, 1);
  Floats slopes({rows, width}), deviation_slopes(log_deviations.size());
  float *to = slopes.mutable_data(), *sums = deviation_slopes.mutable_data();
  std::fill_n(sums, deviation_slopes.size(), 0.0f);
  deep::Surrogate total{clip, bonus, 1.0f / rows};
  each_distribution(space, outputs, log_deviations, actions,
                    [&](int64_t r, auto& policy, const float* action) {
                      total.add(policy, action, old_log_probabilities.data()[r],
                                advantages.data()[r], to + r * width, sums);
                    });
  return py::make_tuple(slopes, deviation_slopes,
                        py::make_tuple(total.loss, total.entropy, total.kl, total.clipped));
}

// Returns the slopes of the weighted Huber loss at the `values`, that loss, and the TD errors.
py::tuple td_loss(Floats values, Floats actions, Floats rewards, Floats discounts,
                  Floats next_values, std::optional<Floats> weights) {
  const int64_t rows = values.shape(0), width = values.shape(1);
  require_shape("next_observations", next_values, rows, width);
  for (const Floats& column : {actions, rewards, discounts, weights.value_or(rewards)}) {
    require_shape("each field of a sample", column, rows, 1);
  }
  Floats slopes({rows, width}), errors(rows);
  std::fill_n(slopes.mutable_data(), slopes.size(), 0.0f);
  double loss = 0;
  for (int64_t r = 0; r < rows; ++r) {
    require_choice(actions.data()[r], width);
    const int64_t taken = r * width + int64_t(actions.data()[r]);
    const float* next = next_values.data() + r * width;
    const float target =
        rewards.data()[r] + discounts.data()[r] * *std::max_element(next, next + width);
    const deep::dqn::TdLoss td(errors.mutable_data()[r] = target - values.data()[taken], true);
    const double weight = (weights ? weights->data()[r] : 1.0) / rows;
    slopes.mutable_data()[taken] = -weight * td.slope;
    loss += weight * td.value;
  }
  return py::make_tuple(slopes, loss, errors);
}

// Returns the actions and their log probabilities. The `noise` becomes the offsets.
py::tuple sample(const deep::SquashedGaussian& policy, Floats outputs, Floats noise) {
  constexpr int64_t kGrain = 512;  // Amounts.
  const int64_t rows = outputs.shape(0), size = policy.size;
  require_shape("the actor's outputs", outputs, rows, 2 * size);
  require_shape("noise", noise, rows, size);
  Floats actions({rows, size}), logs({rows, int64_t{1}});
  float *offsets = noise.mutable_data(), *action = actions.mutable_data(),
        *log = logs.mutable_data();
  parallel_for(rows, count_blocks(kGrain, size), [&](int64_t r, int64_t end) {
    for (; r < end; ++r) {
      log[r] = policy.sample(outputs.data() + 2 * r * size, offsets + r * size, action + r * size);
    }
  });
  return py::make_tuple(actions, logs);
}

Floats gradient(const deep::SquashedGaussian& policy, Floats outputs, Floats offsets,
                Floats actions, Floats action_slopes, float weight) {
  const int64_t rows = outputs.shape(0), size = policy.size;
  require_shape("the actor's outputs", outputs, rows, 2 * size);
  for (const Floats& each : {offsets, actions, action_slopes})
    require_shape("actions", each, rows, size);
  Floats slopes({rows, 2 * size});
  for (int64_t at = 0; at < rows * size; at += size) {
    policy.gradient(outputs.data() + 2 * at, offsets.data() + at, actions.data() + at,
                    action_slopes.data() + at, weight, slopes.mutable_data() + 2 * at);
  }
  return slopes;
}

}  // namespace

void bind_losses(py::module_& module) {
  module.def("log_probabilities", log_probabilities);
  module.def("surrogate", surrogate);
  module.def("td_loss", td_loss);
  py::class_<deep::SquashedGaussian>(module, "SquashedGaussian")
      .def(py::init([](int64_t size, float least, float most, float least_squash) {
        return deep::SquashedGaussian{size, least, most, least_squash};
      }))
      .def("sample", sample)
      .def("gradient", gradient);
}

}  // namespace fastrl::borrowed
