// Models and their solver. A fastrl_mdp is a Model.

#include <cmath>

#include "capi/guard.h"
#include "capi/options.h"
#include "planning/build.h"
#include "planning/discounted/iteration.h"

namespace fastrl::capi {
namespace {

const Model& model_of(const fastrl_mdp* mdp) {
  return *reinterpret_cast<const Model*>(not_null("mdp", mdp));
}

// The pairs whose reward is not -inf, and those rewards.
std::pair<Pairs, std::vector<double>> allowed_pairs(const fastrl_mdp_arrays& given) {
  Pairs pairs{given.states, given.actions, {}, {}, {}};
  pairs.check();
  const int64_t rows = pairs.count();
  if (rows > INT32_MAX) fail<ValueError>("states, actions: must make fewer than 2^31 pairs");
  const double* all = not_null("rewards", given.rewards);
  std::vector<double> rewards;
  std::remove_copy(all, all + rows, std::back_inserter(rewards), -INFINITY);
  if (int64_t(rewards.size()) == rows) return {std::move(pairs), std::move(rewards)};

  pairs.first = Array<int64_t>(given.states + 1);
  pairs.action = Array<int32_t>(rewards.size());
  pairs.row_of = Array<int32_t>(rewards.size());
  int64_t pair = pairs.first[0] = 0;
  for (int64_t state = 0, row = 0; state < given.states; pairs.first[++state] = pair) {
    for (int64_t action = 0; action < given.actions; ++action, ++row) {
      if (all[row] != -INFINITY) pairs.action[pair] = action, pairs.row_of[pair++] = row;
    }
    if (pair == pairs.first[state])
      fail<ValueError>("rewards: forbid every action of state ", state);
  }
  return {std::move(pairs), std::move(rewards)};
}

Model build(const fastrl_mdp_arrays& given) {
  auto [pairs, rewards] = allowed_pairs(given);
  const int64_t rows = given.states * given.actions, entries = given.entries;
  Source source{rows, given.states, entries, given.probability, given.first};
  Array<bool> terminated;
  if (given.first) {
    require_array("probability", given.probability, entries, given.first[rows]);
    source.wide_next = not_null("next_state", given.next_state);
    if (given.terminated) {  // A caller's true may be any byte but 0.
      terminated = Array<bool>(entries);
      source.terminated = terminated.data();
      std::copy_n(given.terminated, entries, terminated.data());
    }
  } else {
    if (given.next_state || given.terminated)
      fail<ValueError>("next_state, terminated: need first");
    require_array("probability", given.probability, entries, double(rows) * given.states);
    const auto copy = std::make_shared<Array<double>>(entries);  // Dense rows are read in place.
    std::copy_n(given.probability, entries, copy->data());
    source.probability = copy->data(), source.owner = copy;
  }
  return build_model(std::move(pairs), source).with_rewards(rewards.data(), {});
}

void require_converged(const Iteration& iteration, double tolerance) {
  if (iteration.status() == Status::kConverged) return;
  if (iteration.status() == Status::kUnderFloor && tolerance) {
    fail<ConvergenceError>("tolerance: ", tolerance, " is under the rounding floor, which is ",
                           iteration.floor(), " or more for this model and discount");
  }
  fail<ConvergenceError>("the error bound is still ", iteration.error_bound(), " after ",
                         iteration.iterations(),
                         " iterations; give a tolerance above that, or a discount further from 1");
}

}  // namespace
}  // namespace fastrl::capi

using namespace fastrl;
using namespace fastrl::capi;

fastrl_status fastrl_mdp_create(const fastrl_mdp_arrays* arrays, fastrl_mdp** mdp) {
  return hand_over("mdp", mdp, [&] {
    return reinterpret_cast<fastrl_mdp*>(new Model(build(*not_null("arrays", arrays))));
  });
}

void fastrl_mdp_destroy(fastrl_mdp* mdp) { delete reinterpret_cast<Model*>(mdp); }

fastrl_status fastrl_mdp_solve(const fastrl_mdp* mdp, double discount, double tolerance,
                               double* values, int64_t* policy, int64_t size, double* error_bound) {
  return guarded([&] {
    const Model& model = model_of(mdp);
    require_array("values", values, size, model.states());
    not_null("policy", policy);
    Criterion criterion{discount};
    if (in_range("tolerance", tolerance, 0)) criterion.tolerance = {tolerance, 0};

    Iteration iteration(model, criterion, nullptr);
    iteration.run("automatic", 0);
    require_converged(iteration, tolerance);
    const double bound = iteration.result(values);
    write_actions(*model.pairs, iteration.choices().data(), policy);
    if (error_bound) *error_bound = bound;
  });
}

fastrl_status fastrl_mdp_bellman(const fastrl_mdp* mdp, double discount, const double* values,
                                 double* out, int64_t size) {
  return guarded([&] {
    const Model& model = model_of(mdp);
    if (!(discount >= 0 && discount <= 1)) {
      fail<ValueError>("discount: must be from 0 to 1, not ", discount);
    }
    require_array("values", values, size, model.states());
    require_apart({"out", not_null("out", out), size}, {{"values", values, size}});
    require_finite("values", values, size);
    backup(model, values, discount, out, nullptr);
  });
}
