// Models, and single backups of them.

#include "bindings/planning.h"

#include "planning/backup.h"
#include "planning/build.h"
#include "planning/function_rows.h"
#include "planning/stable_order.h"

namespace fastrl {
namespace {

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

// The same, but read-only, and None if the array is empty.
template <class T>
py::object view_of(const Array<T>& array, std::shared_ptr<const void> owner) {
  if (!array.size()) return py::none();
  const CleanArray<T> view = shared_array(array, std::move(owner));
  view.attr("setflags")(false);
  return view;
}

Pairs make_pairs(int64_t states, int64_t actions, const MaybeArray<int64_t>& first_pair,
                 const MaybeArray<int32_t>& action, const MaybeArray<int32_t>& row_of) {
  return {states, actions, copy_of(first_pair), copy_of(action), copy_of(row_of)};
}

Model build(int64_t states, int64_t actions, MaybeArray<int64_t> first_pair,
            MaybeArray<int32_t> action, MaybeArray<int32_t> row_of, MaybeArray<int64_t> first,
            std::optional<py::array> next, CleanArray<double> probability,
            MaybeArray<bool> terminated, MaybeArray<double> exit, int64_t roundings,
            bool borrowed) {
  Source source;
  source.columns = states;
  source.entries = probability.size();
  source.probability = probability.data();
  if (first) {
    source.rows = first->size() - 1;
    source.first = first->data();
    if (py::isinstance<CleanArray<int32_t>>(next.value())) {
      source.next = sized(CleanArray<int32_t>(*next), source.entries);
    } else {
      next = CleanArray<int64_t>(*next);
      source.wide_next = sized(CleanArray<int64_t>(*next), source.entries);
    }
    source.terminated = sized(terminated, source.entries);
    source.exit = sized(exit, source.rows);
  } else {
    source.rows = source.entries / std::max<int64_t>(states, 1);
    source.owner = keep_alive(probability);
    source.borrowed = borrowed;
  }
  source.roundings = roundings;
  Pairs pairs = make_pairs(states, actions, first_pair, action, row_of);
  return long_call([&] { return build_model(std::move(pairs), source); });
}

// `owner` keeps the code at `kernel` and the data at `params` alive.
Model from_function(int64_t states, int64_t actions, uintptr_t kernel, uintptr_t params,
                    py::object owner, double length, int64_t roundings, bool terminates,
                    double relative, double absolute) {
  const auto pairs = std::make_shared<Pairs>(make_pairs(states, actions, {}, {}, {}));
  pairs->check();
  const auto rows = std::make_shared<FunctionRows>();
  rows->count = pairs->count();
  rows->columns = states;
  rows->sweep = Callback<FunctionRows::Arguments>::at(kernel, params);
  rows->owner = keep_alive(std::move(owner));
  rows->surveyed = {roundings, terminates, {relative, absolute}};
  rows->length = length;
  return {pairs, rows, nullptr, {}};
}

Model with_pairs(const Model& model, MaybeArray<int64_t> first_pair, MaybeArray<int32_t> action,
                 CleanArray<int32_t> row_of) {
  return rearrange(model,
                   make_pairs(model.states(), model.pairs->actions, first_pair, action, row_of));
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
  double* out = copy.mutable_data();
  long_call([&] { rows->copy_to(out); });
  return copy;
}

CleanArray<double> bellman(const Model& model, CleanArray<double> values, double discount) {
  const double* in = sized(values, model.states());
  CleanArray<double> result(model.states());
  double* out = result.mutable_data();
  long_call([&] {
    require_finite("values", in, model.states());
    backup(model, in, discount, out, nullptr);
  });
  return result;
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
  CleanArray<int64_t> order(keys.size());
  int64_t* out = order.mutable_data();
  long_call([&] { stable_order(keys.data(), keys.size(), out); });
  return order;
}

void bind_planning(py::module_& module) {
  using py::arg;
  const auto getter = [](auto field) {
    return [field](const Model& model) { return view_of(*model.pairs.*field, model.pairs); };
  };
  py::class_<Model>(module, "Model")
      .def(py::init(&build), arg("states"), arg("actions"), arg("first_pair"), arg("action"),
           arg("row_of"), arg("first"), arg("next"), arg("probability"),
           arg("terminated") = py::none(), arg("exit") = py::none(), arg("roundings") = 0,
           arg("borrowed") = false)
      .def_static("from_function", from_function)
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
  bind_sampler(module);
  bind_solvers(module);
}

const Submodule planning("planning", bind_planning);

}  // namespace

}  // namespace fastrl
