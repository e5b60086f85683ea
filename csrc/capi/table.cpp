#include "capi/table.h"

#include <climits>
#include <cstdio>
#include <exception>
#include <new>

#include "base/errors.h"
#include "control/riccati/riccati.h"
#include "planning/backup.h"
#include "replay/shared.h"
#include "updates/q_update.h"

namespace fastrl {
namespace {

thread_local char last_message[512];

fastrl_status report(fastrl_status status, const std::exception& error) {
  std::snprintf(last_message, sizeof last_message, "%s", error.what());
  return status;
}

// No exception may cross into C.
template <class Call>
fastrl_status guarded(Call call) {
  try {
    call();
    return FASTRL_OK;
  } catch (const IndexError& error) {
    return report(FASTRL_INDEX_ERROR, error);
  } catch (const LinAlgError& error) {
    return report(FASTRL_LINALG_ERROR, error);
  } catch (const std::bad_alloc& error) {
    return report(FASTRL_MEMORY_ERROR, error);
  } catch (const std::exception& error) {
    return report(FASTRL_VALUE_ERROR, error);
  }
}

void checked_backup(const Model& model, const double* values, double discount, double* out) {
  if (!(discount >= 0 && discount <= 1)) {
    fail<ValueError>("discount: must be from 0 to 1, not ", discount);
  }
  if (values < out + model.states() && out < values + model.states()) {
    fail<ValueError>("out: must not overlap values");
  }
  require_finite("values", values, model.states());
  backup(model, values, discount, out, nullptr);
}

void solve_or_fail(riccati::Time time, const fastrl_lq_problem& p, double* cost_to_go,
                   double* gain) {
  if (uint64_t(p.states | p.inputs) > INT_MAX) fail<ValueError>("states or inputs: out of range");
  riccati::Status status;
  riccati::solve(time, {1, int(p.states), int(p.inputs), {p.A}, {p.B}, {p.Q}, {p.R}, {p.N}},
                 {cost_to_go, gain, &status});
  if (!solved(status)) throw LinAlgError(explain(status));
}

constexpr fastrl_api make_table() {
  fastrl_api api{};
  api.version = FASTRL_API_VERSION;
  api.last_error = []() -> const char* { return last_message; };
  api.q_update = [](const fastrl_table* q, const fastrl_transition* step, double learning_rate,
                    double discount, double* errors) {
    return guarded([&] {
      const double error = q_update(*q, *step, learning_rate, discount);
      if (errors) *errors = error;
    });
  };
  api.q_update_batch = [](const fastrl_table* q, const fastrl_transitions* batch,
                          double learning_rate, double discount, double* errors) {
    return guarded([&] { rule_update(*q, {}, *batch, learning_rate, discount, errors); });
  };
  api.replay_size = [](fastrl_replay* buffer) { return buffer->size(); };
  api.replay_add = [](fastrl_replay* buffer, const fastrl_steps* steps) {
    return guarded([&] { buffer->add(*steps); });
  };
  api.replay_sample = [](fastrl_replay* buffer, const fastrl_batch* batch) {
    return guarded([&] { buffer->sample(*batch); });
  };
  api.replay_update_priorities = [](fastrl_replay* buffer, int64_t count, const int64_t* ids,
                                    const double* errors) {
    return guarded([&] { buffer->update_priorities(count, ids, errors); });
  };
  api.rule_update = [](const fastrl_table* q, const fastrl_target* target,
                       const fastrl_transitions* batch, double learning_rate, double discount,
                       double* errors) {
    return guarded([&] { rule_update(*q, *target, *batch, learning_rate, discount, errors); });
  };
  api.bellman = [](const fastrl_mdp* mdp, const double* values, double discount, double* out) {
    const Model& model = *reinterpret_cast<const Model*>(mdp);
    return guarded([&] { checked_backup(model, values, discount, out); });
  };
  api.solve_dare = [](const fastrl_lq_problem* problem, double* cost_to_go, double* gain) {
    return guarded([&] { solve_or_fail(riccati::Time::kDiscrete, *problem, cost_to_go, gain); });
  };
  api.solve_care = [](const fastrl_lq_problem* problem, double* cost_to_go, double* gain) {
    return guarded([&] { solve_or_fail(riccati::Time::kContinuous, *problem, cost_to_go, gain); });
  };
  return api;
}

}  // namespace

const fastrl_api c_table = make_table();

}  // namespace fastrl
