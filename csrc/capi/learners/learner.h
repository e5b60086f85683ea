// A learner that runs with no Python. The files here put together the same kernels, with the same
// defaults, as the classes of fastrl/deep do.
#pragma once

#include <array>
#include <atomic>

#include "capi/options.h"
#include "envs/from_c.h"
#include "learning/collector.h"
#include "learning/policy.h"

// The C interface's handle.
struct fastrl_learner {
  // The centre, unit, low and high of each real action.
  using Amounts = std::vector<std::array<double, 4>>;

  // Its collector has room for `ticks`.
  fastrl_learner(const fastrl_env& given, fastrl::capi::Options& options, int64_t count,
                 int64_t ticks);
  virtual ~fastrl_learner() = default;

  virtual void learn(fastrl::Goal goal) = 0;
  virtual int64_t updates() const = 0;
  virtual fastrl::PolicyParts greedy_policy() const = 0;

  // For each entry of an observation, its count if it is a category, and else 0.
  std::vector<int64_t> categories() const;
  int64_t input_width() const { return fastrl::nn::Inputs(categories()).width(); }

  // With `scaled`, outputs from -1 to 1 span an action's bounds. One that lacks a bound has a unit
  // of 1.
  Amounts output_map(bool scaled) const;

  // Any outputs of `network` beyond those of an action are left out, as are its free parameters.
  fastrl::PolicyParts policy_of(const fastrl::nn::Inputs& inputs,
                                const fastrl::nn::Perceptron& network,
                                const Amounts& amounts) const;

  const std::shared_ptr<const fastrl::CEnvironment> env;
  fastrl::Random random;  // It seeds all else.
  fastrl::Copies copies;
  fastrl::Collector collector;
  std::atomic<bool> busy{false};
};

namespace fastrl::capi {

// From 1e18 up, as with the largest float, a bound stands for the lack of one.
inline bool has_bounds(double low, double high) { return low > -1e18 && high < 1e18; }

// Throws unless the memory holds such a network, with its gradient, Adam's moments and the like.
nn::Architecture architecture(int64_t inputs, const std::vector<int64_t>& hidden, int64_t outputs,
                              nn::Activation activation);

std::unique_ptr<fastrl_learner> make_ppo(const fastrl_env& env, double discount, Options& options);
std::unique_ptr<fastrl_learner> make_sac(const fastrl_env& env, double discount, Options& options);
std::unique_ptr<fastrl_learner> make_dqn(const fastrl_env& env, double discount, Options& options);

}  // namespace fastrl::capi
