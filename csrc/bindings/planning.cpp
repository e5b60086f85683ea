// Models, their samplers and their solvers. Other subjects' bindings take a sampler as
// std::shared_ptr<Sampler>.

#include <pybind11/functional.h>
#include <pybind11/stl.h>

#include "base/errors.h"
#include "bindings/python.h"
#include "planning/build.h"
#include "planning/choices.h"
#include "planning/discounted/iteration.h"
#include "planning/function_rows.h"
#include "planning/ordered_sweeps.h"
#include "planning/sampler.h"
#include "planning/stable_order.h"
#include "planning/sweeps.h"

namespace fastrl {
namespace {

template <class T>
using MaybeArray = std::optional<CleanArray<T>>;

// What Pairs.layout and Table.layout return, in fastrl/planning/_models/tables.py.
using PairsLayout =
    std::tuple<int64_t, int64_t, MaybeArray<int64_t>, MaybeArray<int32_t>, MaybeArray<int32_t>>;
using TableLayout = std::tuple<CleanArray<int64_t>, py::array, CleanArray<double>,
                               MaybeArray<double>, MaybeArray<bool>>;

// The items of an array that must hold `count` of them.
template <class T>
const T* sized(const CleanArray<T>& array, int64_t count) {
  if (array.size() != count) fail<ValueError>("expected ", count, " items, not ", array.size());
  return array.data();
}

template <class T>
const T* sized(const MaybeArray<T>& array, int64_t count) {
  return array ? sized(*array, count) : nullptr;
}

// Calls `work` with the GIL released and Ctrl-C armed.
template <class Work>
auto long_call(const Work& work) {
  const LongCall released;
  return work();
}

// A new array of `count` items, which fill(items) writes with the GIL released.
template <class T, class Fill>
CleanArray<T> filled_array(int64_t count, const Fill& fill) {
  CleanArray<T> array(count);
  long_call([&, items = array.mutable_data()] { fill(items); });
  return array;
}

// Keeps a Python object alive for a kernel, which may let go of it without the GIL.
std::shared_ptr<const void> keep_alive(py::object object) {
  return {object.release().ptr(), [](PyObject* kept) {
            const py::gil_scoped_acquire gil;
            Py_DECREF(kept);
          }};
}

template <class T>
Array<T> copy_of(const MaybeArray<T>& array) {
  if (!array) return {};
  Array<T> copy(array->size());
  std::copy_n(array->data(), array->size(), copy.data());
  return copy;
}

// A NumPy array on the same memory, which keeps `owner` alive.
template <class T>
CleanArray<T> shared_array(const Array<T>& array, std::shared_ptr<const void> owner) {
  const py::capsule base(new auto(std::move(owner)), [](void* kept) {
    delete static_cast<std::shared_ptr<const void>*>(kept);
  });
  return CleanArray<T>(array.size(), array.data(), base);
}

// The same, but read-only, and None if the array was never allocated.
template <class T>
py::object view_of(const Array<T>& array, std::shared_ptr<const void> owner) {
  if (!array.data()) return py::none();
  const CleanArray<T> view = shared_array(array, std::move(owner));
  view.attr("setflags")(false);
  return view;
}

Pairs pairs_from(const PairsLayout& layout) {
  const auto& [states, actions, first, action, row_of] = layout;
  return {states, actions, copy_of(first), copy_of(action), copy_of(row_of)};
}

Model from_dense(const PairsLayout& layout, CleanArray<double> rows, bool borrowed) {
  Source source{rows.shape(0), rows.shape(1), rows.size(), rows.data()};
  source.owner = keep_alive(rows);
  source.borrowed = borrowed;
  return long_call([&] { return build_model(pairs_from(layout), source); });
}

Model from_table(const PairsLayout& layout, TableLayout table, MaybeArray<double> exit,
                 int64_t roundings) {
  auto& [first, next, probability, reward, terminated] = table;
  Source source{first.size() - 1, std::get<0>(layout), probability.size(), probability.data(),
                first.data()};
  if (py::isinstance<CleanArray<int32_t>>(next)) {
    source.next = sized(CleanArray<int32_t>(next), source.entries);
  } else {
    next = CleanArray<int64_t>(next);
    source.wide_next = sized(CleanArray<int64_t>(next), source.entries);
  }
  source.terminated = sized(terminated, source.entries);
  source.exit = sized(exit, source.rows);
  source.roundings = roundings;
  return long_call([&] { return build_model(pairs_from(layout), source); });
}

// `owner` keeps the code at `kernel` and the data at `params` alive.
Model from_function(const PairsLayout& layout, uintptr_t kernel, uintptr_t params, py::object owner,
                    double length, std::tuple<int64_t, bool, double, double> traits) {
  const auto [roundings, terminates, relative, absolute] = traits;
  const auto pairs = std::make_shared<Pairs>(pairs_from(layout));
  const auto rows = std::make_shared<FunctionRows>(pairs->count(), pairs->states);
  rows->sweep = Callback<FunctionRows::Arguments>::at(kernel, params);
  rows->owner = keep_alive(std::move(owner));
  rows->surveyed = {roundings, terminates, {relative, absolute}};
  rows->length = length;
  return {pairs, rows, nullptr, {}};
}

Model from_choices(int64_t levels, CleanArray<double> shocks, uintptr_t kernel, uintptr_t params,
                   py::object owner) {
  const int64_t count = shocks.shape(0);
  const auto rows = std::make_shared<ChoiceRows>(
      std::make_shared<ShockRows>(levels, count, sized(shocks, count * count)));
  rows->reward = Callback<ChoiceRows::Arguments>::at(kernel, params);
  rows->owner = keep_alive(std::move(owner));
  return {std::make_shared<Pairs>(Pairs{levels * count, levels, {}, {}, {}}), rows, nullptr, {}};
}

Model mix(const Model& model, CleanArray<double> probabilities) {
  const double* items = sized(probabilities, model.pairs->count());
  return long_call([&] { return model.mix(items); });
}

Model with_pairs(const Model& model, const PairsLayout& layout) {
  return rearrange(model, pairs_from(layout));
}

Model with_rewards(const Model& model, CleanArray<double> rewards, double relative,
                   double absolute) {
  const double* items = sized(rewards, model.pairs->count());
  return long_call([&] { return model.with_rewards(items, {relative, absolute}); });
}

py::object rewards_of(const Model& model) {
  return model.stored() ? view_of(*model.rewards, model.rewards) : py::none();
}

std::pair<double, double> reward_error_of(const Model& model) {
  return {model.reward_error.relative, model.reward_error.absolute};
}

py::tuple sparse_rows(const Model& model) {
  const auto rows = long_call([&] { return model.rows->sparse(); });
  CleanArray<int64_t> first(rows->count + 1);
  int64_t* offsets = first.mutable_data();
  for (int64_t row = 0; row <= rows->count; ++row) offsets[row] = rows->begin(row);
  return py::make_tuple(first, view_of(rows->next, rows), view_of(rows->probability, rows),
                        view_of(rows->exit, rows));
}

// A copy of the rows as the caller gave them, if they are dense.
MaybeArray<double> dense_rows(const Model& model) {
  const auto* rows = dynamic_cast<const DenseRows*>(model.rows.get());
  if (!rows) return std::nullopt;
  CleanArray<double> copy({rows->count, rows->columns});
  long_call([&, out = copy.mutable_data()] { rows->copy_to(out); });
  return copy;
}

CleanArray<double> bellman(const Model& model, CleanArray<double> values, double discount) {
  const double* in = sized(values, model.states());
  return filled_array<double>(model.states(), [&](double* out) {
    require_finite("values", in, model.states());
    backup(model, in, discount, out, nullptr);
  });
}

CleanArray<double> score(const Model& model, CleanArray<double> values, double discount,
                         bool rewarded) {
  const double* in = sized(values, model.states());
  const auto result = std::make_shared<Array<double>>(model.pairs->count());
  long_call([&] { score_pairs(model, in, discount, rewarded, result->data()); });
  return shared_array(*result, result);
}

// The chain in which each state takes its `chosen` pair.
Model follow(const Model& model, CleanArray<int64_t> chosen) {
  const int64_t* given = sized(chosen, model.states());
  Array<int32_t> choices(model.states());
  for (int64_t state = 0; state < model.states(); ++state) {
    const int64_t pair = given[state], first = model.pairs->begin(state);
    if (pair < first || pair >= model.pairs->end(state)) {
      fail<IndexError>("policy: state ", state, " has no such action");
    }
    choices[state] = pair - first;
  }
  return long_call([&] { return model.follow(choices.data()); });
}

CleanArray<int64_t> order_of(CleanArray<int64_t> keys) {
  const auto sort = [&](int64_t* order) { stable_order(keys.data(), keys.size(), order); };
  return filled_array<int64_t>(keys.size(), sort);
}

std::shared_ptr<Sampler> make_sampler(const Model& model, CleanArray<double> start,
                                      CleanArray<int64_t> pairs, const TableLayout& table) {
  const auto& [first, successors, probability, reward, terminated] = table;
  const CleanArray<int32_t> next(successors);
  const int64_t count = pairs.size(), entries = next.size();
  OutcomeTable outcomes{count, pairs.data(), sized(first, count + 1), next.data()};
  outcomes.probability = sized(probability, entries);
  outcomes.reward = sized(reward, entries);
  outcomes.terminated = sized(terminated, entries);
  const double* probabilities = sized(start, model.states());
  return long_call([&] { return std::make_shared<Sampler>(model, outcomes, probabilities); });
}

py::tuple follow_policy(const Sampler& sampler, CleanArray<double> weights, int64_t steps,
                        int64_t start, int64_t time_limit, CleanArray<uint64_t> seed) {
  require_memory(34.0 * steps, "steps: a trajectory this long");
  CleanArray<int64_t> state(steps), action(steps), next_state(steps);
  CleanArray<double> reward(steps);
  CleanArray<bool> terminated(steps), truncated(steps);
  const Trajectory out{state.mutable_data(),      action.mutable_data(),
                       reward.mutable_data(),     next_state.mutable_data(),
                       terminated.mutable_data(), truncated.mutable_data()};
  Random random;
  std::copy_n(sized(seed, 4), 4, random.state);
  const double* policy = sized(weights, sampler.pairs().count());
  long_call([&] { simulate(sampler, policy, steps, start, time_limit, random, out); });
  return py::make_tuple(state, action, reward, next_state, terminated, truncated);
}

// The discounted and finite-horizon solvers, and the kernels of the solvers that are in Python.
// Python makes these objects anew in each call, so no two threads share one.

// Returns the finished Iteration. `observer`, unless None, is called with it after each iteration.
// `tolerance` is (absolute, relative), or None for the default.
py::object solve_discounted(const Model& model, double discount, const std::string& method,
                            int64_t sweeps, std::optional<std::pair<double, double>> tolerance,
                            std::optional<int64_t> max_iterations, MaybeArray<double> initial,
                            const std::function<void(py::handle)>& observer, double temperature) {
  Criterion criterion{discount};
  criterion.temperature = temperature;
  criterion.max_iterations = max_iterations.value_or(Criterion::kUnlimited);
  if (tolerance) criterion.tolerance = {tolerance->first, tolerance->second};
  const double* start = sized(initial, model.states());
  const py::object result =
      py::cast(long_call([&] { return std::make_unique<Iteration>(model, criterion, start); }));
  Iteration& iteration = result.cast<Iteration&>();
  if (observer) iteration.observer = [&] { observer(result); };
  long_call([&] { iteration.run(method, sweeps); });
  return result;
}

const char* status_name(const Iteration& iteration) {
  constexpr const char* kNames[] = {"running",        "converged", "max_iterations",
                                    "rounding_floor", "stalled",   "too_slow"};
  return kNames[int(iteration.status())];
}

CleanArray<double> iterate_values(const Iteration& iteration) {
  CleanArray<double> values(iteration.model().states());
  iteration.result(values.mutable_data());
  return values;
}

CleanArray<double> relative_values(const Iteration& iteration) {
  return CleanArray<double>(iteration.model().states(), iteration.relative_values().data());
}

CleanArray<double> iterate_probabilities(const Iteration& iteration) {
  return CleanArray<double>(iteration.probabilities().size(), iteration.probabilities().data());
}

CleanArray<int64_t> iterate_policy(const Iteration& iteration) {
  CleanArray<int64_t> policy(iteration.model().states());
  write_actions(*iteration.model().pairs, iteration.choices().data(), policy.mutable_data());
  return policy;
}

py::bytes history(const Iteration& iteration, size_t from) {
  const std::vector<Record>& records = iteration.history();
  from = std::min(from, records.size());
  return {reinterpret_cast<const char*>(records.data() + from),
          (records.size() - from) * sizeof(Record)};
}

double solve_finite_horizon(const Model& model, double discount, int64_t horizon,
                            CleanArray<double> values, CleanArray<int64_t> policy,
                            const std::function<void(int64_t)>& progress) {
  const int64_t kept = policy.size() / model.states();
  sized(values, (kept + 1) * model.states());
  return long_call([&, v = values.mutable_data(), actions = policy.mutable_data()] {
    return backward_induction(model, discount, horizon, kept, v, actions, progress);
  });
}

py::tuple sweep_undiscounted(const Model& model, CleanArray<double> start, bool in_place,
                             int64_t policy_sweeps, int64_t count) {
  CleanArray<double> values(model.states(), sized(start, model.states())), log({int64_t{3}, count});
  long_call([&, v = values.mutable_data(), entries = log.mutable_data()] {
    undiscounted_sweeps(model, in_place, policy_sweeps, count, v, entries);
  });
  return py::make_tuple(values, log);
}

// Values at discount 1 from ordered sweeps, or None if those do not suit the model. Without a
// `start`, they begin from the estimates that the order goes by.
MaybeArray<double> sweep_in_order(const Model& model, MaybeArray<double> start, double sweeps) {
  if (!OrderedSweeps::suits(model)) return std::nullopt;
  const double* given = sized(start, model.states());
  return filled_array<double>(model.states(), [&](double* values) {
    const OrderedSweeps ordered(model, 1);
    std::copy_n(given ? given : ordered.estimates().data(), model.states(), values);
    ordered.sweep(values, {0x1p14 * kLeastDouble, 4 * kRoundoff}, sweeps);
  });
}

py::tuple find_end_components(const Graph& graph, CleanArray<bool> usable) {
  CleanArray<bool> inside(usable.size(), sized(usable, graph.pairs->count()));
  const auto find = [&, flags = inside.mutable_data()](int32_t* component) {
    end_components(graph, flags, component);
  };
  return py::make_tuple(inside, filled_array<int32_t>(graph.pairs->states, find));
}

CleanArray<int64_t> find_attractor(const Graph& graph, CleanArray<bool> usable,
                                   CleanArray<bool> targets, bool terminating) {
  const int64_t states = graph.pairs->states;
  const bool *pairs = sized(usable, graph.pairs->count()), *to = sized(targets, states);
  return filled_array<int64_t>(states,
                               [&](int64_t* out) { attract(graph, pairs, to, terminating, out); });
}

CleanArray<bool> find_sure_pairs(const Graph& graph, CleanArray<bool> targets) {
  const bool* to = sized(targets, graph.pairs->states);
  return filled_array<bool>(graph.pairs->count(), [&](bool* out) { sure_pairs(graph, to, out); });
}

CleanArray<double> solve_chain(ChainSolver& solver, CleanArray<double> b, double accuracy,
                               const Model* transposed) {
  CleanArray<double> x(b.size(), sized(b, solver.chain().states()));
  long_call([&, out = x.mutable_data()] { solver.solve(out, accuracy, false, transposed); });
  return x;
}

py::tuple find_advantages(const Model& model, CleanArray<double> values) {
  const double* in = sized(values, model.states());
  CleanArray<double> error(model.pairs->count());
  const auto find = [&, bound = error.mutable_data()](double* out) {
    advantages(model, in, out, bound);
  };
  return py::make_tuple(filled_array<double>(error.size(), find), error);
}

void bind_planning(py::module_& module) {
  using py::arg;
  const auto getter = [](auto field) {
    return [field](const Model& model) { return view_of(*model.pairs.*field, model.pairs); };
  };
  py::class_<Model>(module, "Model")
      .def_static("from_dense", from_dense)
      .def_static("from_table", from_table)
      .def_static("from_function", from_function)
      .def_static("from_choices", from_choices)
      .def("mix", mix)
      .def("with_pairs", with_pairs)
      .def("with_rewards", with_rewards, arg("rewards"), arg("relative") = 0.0,
           arg("absolute") = 0.0)
      .def("follow", follow)
      .def("sparse_rows", sparse_rows)
      .def("dense_rows", dense_rows)
      .def("bellman", bellman)
      .def("score", score)
      .def("bytes", &Model::bytes)
      .def("handle", [](const Model& model) { return reinterpret_cast<uintptr_t>(&model); })
      .def_property_readonly("states", &Model::states)
      .def_property_readonly("stored", &Model::stored)
      .def_property_readonly("actions", [](const Model& model) { return model.pairs->actions; })
      .def_property_readonly("pairs", [](const Model& model) { return model.pairs->count(); })
      .def_property_readonly("first_pair", getter(&Pairs::first))
      .def_property_readonly("action", getter(&Pairs::action))
      .def_property_readonly("row_of", getter(&Pairs::row_of))
      .def_property_readonly("rewards", rewards_of)
      .def_property_readonly("reward_error", reward_error_of)
      .def_property_readonly("roundings",
                             [](const Model& model) { return model.rows->traits().roundings; })
      .def_property_readonly("terminates",
                             [](const Model& model) { return model.rows->traits().terminates; });
  module.def("stable_order", order_of);
  py::class_<Sampler, std::shared_ptr<Sampler>>(module, "Sampler")
      .def(py::init(&make_sampler))
      .def("simulate", follow_policy);

  const py::call_guard<LongCall> released;
  py::class_<Iteration>(module, "Iteration")
      .def("history", history)
      .def_property_readonly("values", iterate_values)
      .def_property_readonly("relative_values", relative_values)
      .def_property_readonly("policy", iterate_policy)
      .def_property_readonly("probabilities", iterate_probabilities)
      .def_property_readonly("error_bound", &Iteration::error_bound)
      .def_property_readonly("status", status_name)
      .def_property_readonly("methods", &Iteration::methods)
      .def_property_readonly("iterations", &Iteration::iterations)
      .def_property_readonly("floor", &Iteration::floor);
  py::class_<Graph>(module, "Graph")
      .def(py::init<const Model&>(), released)
      .def("end_components", find_end_components)
      .def("sure_pairs", find_sure_pairs)
      .def("attract", find_attractor, arg("usable"), arg("targets"), arg("terminating") = true);
  py::class_<ChainSolver>(module, "ChainSolver")
      .def(py::init<double>())
      .def("follow", &ChainSolver::follow)
      .def("solve", solve_chain, arg("b"), arg("accuracy"), arg("transposed") = py::none())
      .def("eliminate", &ChainSolver::eliminate, released)
      .def_property_readonly("relative_error", &ChainSolver::relative_error);
  module.def("solve_discounted", solve_discounted, arg("model"), arg("discount"), arg("method"),
             arg("sweeps"), arg("tolerance"), arg("max_iterations"), arg("initial"),
             arg("observer"), arg("temperature") = 0.0);
  module.def("solve_finite_horizon", solve_finite_horizon);
  module.def("undiscounted_sweeps", sweep_undiscounted);
  module.def("sweep_in_order", sweep_in_order);
  module.def("advantages", find_advantages);
}

const Submodule planning("planning", bind_planning);

}  // namespace

}  // namespace fastrl
