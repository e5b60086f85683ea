// A learned policy by itself: from an observation's numbers to those of its greedy action.
#pragma once

#include <mutex>
#include <vector>

#include "nn/inputs.h"

namespace fastrl {

// All that defines a policy. Its stages are those of fastrl/_learning/policy.py, in this order.
struct PolicyParts {
  struct ObservationNumber {
    double first;   // It is taken away.
    int64_t count;  // The values of a category, or 0.
  };

  // As nn::Inputs has them.
  struct Entry {
    int64_t count;
    double centre, scale;
  };

  enum Rounding : int64_t { kExact, kToFloat32, kToNearest, kTowardsZero };

  // A choice is centre + the index of its best score. An amount is clip(centre + unit * output).
  struct ActionNumber {
    int64_t count;  // The values of a choice, or 0.
    double centre, unit, low, high;
    Rounding rounding;
  };

  std::vector<ObservationNumber> observation;
  bool one_hot = false;       // Whether a category becomes an entry for each of its values.
  std::vector<double> edges;  // None, or a row for each entry, which becomes how many it reaches.
  std::vector<Entry> entries;
  double limit = INFINITY;

  // Its outputs are the scores of each choice, end to end, and then one for each amount.
  nn::Architecture architecture;
  std::vector<float> parameters;  // In PyTorch's order.

  std::vector<ActionNumber> action;
  bool joint = false;           // Whether there is a score for each combination of the choices.
  bool first_positive = false;  // Whether a choice is its first positive score, if it has any.
  bool squashed = false;        // Whether an amount's output goes through tanh.
  bool needs_mask = false;      // Whether it learned with a mask that was in its observations.
};

// It never changes, so threads that each have a Workspace can share one.
class Policy {
 public:
  struct Workspace {
    // For acting on this many observations at a time.
    Workspace(const Policy& policy, int64_t rows);

    const int64_t rows;
    std::vector<double> entries;
    nn::Activations values;
  };

  // The parts may come from a damaged file. Throws ValueError unless they fit together.
  explicit Policy(PolicyParts parts);

  int64_t observation_size() const { return parts.observation.size(); }
  int64_t action_size() const { return parts.action.size(); }
  int64_t mask_size() const { return scores_; }
  double multiply_adds() const { return network_.multiply_adds(); }

  // The arrays are (rows, size), and `masks` may be null. Observations are double, float or uint8.
  // One row is done with no allocation and no other thread, unless it is refused.
  template <class T>
  void act(const T* observations, const uint8_t* masks, int64_t rows, double* actions,
           Workspace& workspace) const;

  const PolicyParts parts;

 private:
  template <class T>
  void encode(const T* observation, double* entries) const;
  bool allows_an_action(const uint8_t* mask) const;
  int64_t best_allowed(const float* scores, const uint8_t* mask, int64_t begin, int64_t end) const;
  double amount_of(const PolicyParts::ActionNumber& number, float output) const;
  void decide(const float* outputs, const uint8_t* mask, double* action) const;

  const std::vector<int64_t> choices_;  // How many scores each choice has. A joint one is just one.
  const int64_t scores_;
  const bool encodes_;  // Whether entries differ from an observation's numbers, or need checks.
  nn::Inputs inputs_;
  nn::Perceptron network_;
};

}  // namespace fastrl

// The C interface's handle.
struct fastrl_policy {
  explicit fastrl_policy(fastrl::PolicyParts parts) : policy(std::move(parts)) {}

  const fastrl::Policy policy;
  fastrl::Policy::Workspace workspace{policy, 1};
  std::mutex mutex;  // Guards the workspace.
};
