// Changes a plant's units by powers of two, so that a unit of any state or input costs about 1.
// The new units follow from the plant alone, whatever units it came in.
#pragma once

#include <vector>

#include "control/riccati/steps.h"

namespace fastrl::riccati {

// `convert` goes to the new units, and `restore` back to the caller's. Both are exact.
class Scaling {
 public:
  explicit Scaling(const Plant<Matrix>& plant);

  Plant<Matrix> convert(const Plant<Matrix>& plant) const;
  Matrix convert_cost(const Matrix& X) const;
  Matrix restore_cost(const Matrix& X) const;
  Matrix restore_covariance(const Matrix& covariance) const;
  Matrix restore_gain(const Matrix& K) const;

 private:
  // An old unit of state i is 2^states_[i] new ones.
  std::vector<int> states_;
  std::vector<int> inputs_;
};

}  // namespace fastrl::riccati
