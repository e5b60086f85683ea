// A change of basis that orders the states by how hard they are to reach. X is huge along what is
// hard to reach, and once those directions are axes, its small entries keep digits of their own.
#pragma once

#include "control/riccati/steps.h"

namespace fastrl::riccati {

// A is (n, n) and B is (n, m). `convert` goes to the new basis, and `restore` back.
class Staircase {
 public:
  Staircase(const Matrix& A, const Matrix& B);

  WidePlant convert(const WidePlant& plant) const;
  WideMatrix restore_cost(const WideMatrix& X) const;
  WideMatrix restore_gain(const WideMatrix& K) const { return K * to_new_; }

 private:
  WideMatrix to_old_;
  WideMatrix to_new_;
};

}  // namespace fastrl::riccati
