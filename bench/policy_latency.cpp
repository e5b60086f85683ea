// The time of one action from C, beside ONNX Runtime's. policy_latency.py builds and runs this.

#include <fastrl.h>
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <random>
#include <vector>

namespace {

constexpr int kInputs = 17, kOutputs = 6, kObservations = 256;

// Prints the median and the 99.9th percentile of calls that are timed one by one, with the clock.
template <class Act>
void time(const char* name, Act act) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> times(200'000);
  for (size_t i = 0; i < times.size(); ++i) {
    const auto began = Clock::now();
    act(i % kObservations);
    times[i] = std::chrono::duration<double, std::nano>(Clock::now() - began).count();
  }
  std::sort(times.begin(), times.end());
  std::printf("%-32s %6.0f ns %6.0f ns\n", name, times[times.size() / 2],
              times[times.size() * 999 / 1000]);
}

Ort::SessionOptions one_thread() {
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(1);
  return options;
}

// With every optimisation, and with both tensors bound beforehand.
struct Runtime {
  Runtime(const Ort::Env& env, const char* path) : session(env, path, one_thread()) {
    const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
    const int64_t in[] = {1, kInputs}, out[] = {1, kOutputs};
    binding.BindInput(session.GetInputNames()[0].c_str(),
                      Ort::Value::CreateTensor(memory, input, kInputs, in, 2));
    binding.BindOutput(session.GetOutputNames()[0].c_str(),
                       Ort::Value::CreateTensor(memory, output, kOutputs, out, 2));
  }

  void act(const double* observation) {
    std::copy_n(observation, kInputs, input);
    session.Run(options, binding);
  }

  float input[kInputs], output[kOutputs];
  Ort::Session session;
  Ort::IoBinding binding{session};
  Ort::RunOptions options;
};

}  // namespace

int main() {
  fastrl_policy* policy;
  if (fastrl_policy_load("policy.flat", &policy)) return std::puts(fastrl_last_error()), 1;
  const Ort::Env env;
  Runtime whole(env, "policy.onnx"), bare(env, "network.onnx");

  double observations[kObservations][kInputs], action[kOutputs];
  const auto act = [&](int i) {
    return fastrl_policy_act(policy, observations[i], kInputs, nullptr, 0, action, kOutputs);
  };
  std::mt19937 random;
  for (int i = 0; i < kObservations; ++i) {
    for (double& entry : observations[i]) entry = std::normal_distribution()(random);
    whole.act(observations[i]);
    const auto agree = [](double ours, double theirs) { return std::abs(ours - theirs) < 1e-5; };
    if (act(i) || !std::equal(action, action + kOutputs, whole.output, agree)) {
      return std::puts("The actions differ."), 1;
    }
  }

  std::printf("%-32s %9s %9s\n", "", "median", "99.9%");
  time("The clock alone", [](int) {});
  time("fastrl", act);
  time("ONNX Runtime", [&](int i) { whole.act(observations[i]); });
  time("ONNX Runtime, the network alone", [&](int i) { bare.act(observations[i]); });
  fastrl_policy_destroy(policy);
}
