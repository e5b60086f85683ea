// Other subjects' bindings take a model's sampler as std::shared_ptr<Sampler>.

#include "bindings/planning.h"
#include "planning/sampler.h"

namespace fastrl {
namespace {

std::shared_ptr<Sampler> make_sampler(const Model& model, CleanArray<double> start,
                                      CleanArray<int64_t> pairs, CleanArray<int64_t> first,
                                      CleanArray<int32_t> next, CleanArray<double> probability,
                                      MaybeArray<double> reward, MaybeArray<bool> terminated) {
  const int64_t entries = next.size();
  const OutcomeTable table{pairs.size(),
                           entries,
                           pairs.data(),
                           sized(first, pairs.size() + 1),
                           next.data(),
                           sized(probability, entries),
                           sized(reward, entries),
                           sized(terminated, entries)};
  const double* probabilities = sized(start, model.states());
  return long_call([&] { return std::make_shared<Sampler>(model, table, probabilities); });
}

py::tuple run(const Sampler& sampler, CleanArray<double> weights, int64_t steps, int64_t start,
              int64_t time_limit, CleanArray<uint64_t> seed) {
  require_memory(34.0 * steps, "steps: a trajectory this long");
  CleanArray<int64_t> state(steps), action(steps), next_state(steps);
  CleanArray<double> reward(steps);
  CleanArray<bool> terminated(steps), truncated(steps);
  const Trajectory out{steps,
                       state.mutable_data(),
                       action.mutable_data(),
                       reward.mutable_data(),
                       next_state.mutable_data(),
                       terminated.mutable_data(),
                       truncated.mutable_data()};
  Random random;
  std::copy_n(sized(seed, 4), 4, random.state);
  const double* policy = sized(weights, sampler.pairs().count());
  long_call([&] { simulate(sampler, policy, start, time_limit, random, out); });
  return py::make_tuple(state, action, reward, next_state, terminated, truncated);
}

}  // namespace

void bind_sampler(py::module_& module) {
  py::class_<Sampler, std::shared_ptr<Sampler>>(module, "Sampler")
      .def(py::init(&make_sampler))
      .def("simulate", run);
}

}  // namespace fastrl
