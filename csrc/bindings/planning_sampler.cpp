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

// `numbers` (4, steps) gets the state, action, reward (as a double) and next state of each step,
// and `flags` (2, steps) whether it terminated and whether it was truncated.
void run(const Sampler& sampler, CleanArray<double> weights, int64_t start, int64_t time_limit,
         CleanArray<uint64_t> seed, CleanArray<int64_t> numbers, CleanArray<bool> flags) {
  const int64_t steps = flags.size() / 2;
  sized(numbers, 4 * steps);
  int64_t* n = numbers.mutable_data();
  bool* f = flags.mutable_data();
  const Trajectory out{steps,         n, n + steps, reinterpret_cast<double*>(n + 2 * steps),
                       n + 3 * steps, f, f + steps};
  Random random;
  std::copy_n(sized(seed, 4), 4, random.state);
  const double* policy = sized(weights, sampler.pairs().count());
  long_call([&] { simulate(sampler, policy, start, time_limit, random, out); });
}

}  // namespace

void bind_sampler(py::module_& module) {
  py::class_<Sampler, std::shared_ptr<Sampler>>(module, "Sampler")
      .def(py::init(&make_sampler))
      .def("simulate", run);
}

}  // namespace fastrl
