// Where an entry takes fewer sizes than the function that it stands for, it passes the right ones.

#include "capi/table.h"

#include "capi/guard.h"
#include "planning/model.h"
#include "replay/shared.h"

namespace fastrl::capi {
namespace {

template <auto kSolve>
fastrl_status solve_riccati(const fastrl_lq_problem* problem, double* cost_to_go, double* gain) {
  const uint64_t n = problem ? problem->states : 0, m = problem ? problem->inputs : 0;
  return kSolve(problem, cost_to_go, n * n, gain, m * n);
}

constexpr fastrl_api make_table() {
  fastrl_api api{};
  api.version = FASTRL_API_VERSION;
  api.last_error = fastrl_last_error;
  api.q_update = fastrl_q_update;
  api.q_update_batch = [](const fastrl_table* q, const fastrl_transitions* batch,
                          double learning_rate, double discount, double* errors) {
    const fastrl_target q_learning{};
    return fastrl_rule_update(q, &q_learning, batch, learning_rate, discount, errors);
  };
  api.replay_size = [](fastrl_replay* buffer) {
    int64_t size = -1;
    fastrl_replay_size(buffer, &size);
    return size;
  };
  api.replay_add = [](fastrl_replay* buffer, const fastrl_steps* steps) {
    return guarded([&] { add_steps(buffer, steps); });
  };
  api.replay_sample = [](fastrl_replay* buffer, const fastrl_batch* batch) {
    return guarded([&] { not_null("buffer", buffer)->sample(*not_null("batch", batch)); });
  };
  api.replay_update_priorities = fastrl_replay_update_priorities;
  api.rule_update = fastrl_rule_update;
  api.bellman = [](const fastrl_mdp* mdp, const double* values, double discount, double* out) {
    const int64_t states = mdp ? reinterpret_cast<const Model*>(mdp)->states() : 0;
    return fastrl_mdp_bellman(mdp, discount, values, out, states);
  };
  api.solve_dare = solve_riccati<fastrl_solve_dare>;
  api.solve_care = solve_riccati<fastrl_solve_care>;
  api.mdp_solve = fastrl_mdp_solve;
  api.returns = fastrl_returns;
  api.policy_act = fastrl_policy_act;
  return api;
}

}  // namespace

const fastrl_api table = make_table();

}  // namespace fastrl::capi
