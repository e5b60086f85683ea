// Decides whether a path is a local minimum, from derivatives that are measured afresh.
#pragma once

#include <string>

#include "control/ilqr/descent.h"

namespace fastrl::ilqr {

struct Verdict {
  enum Kind {
    kMinimum,
    kNotYet,   // A step lowers the cost, or would if one were allowed.
    kStuck,    // Neither a minimum nor a way down can be shown.
    kRefused,  // The problem is at fault, as when a function jumps.
  };

  Kind kind;
  std::string reason;  // For the last two.
};

// A minimum has no feasible step that promises more than the tolerance, and no direction in which
// the cost curves down once the dynamics' second derivatives are counted. Any other path takes
// Newton's step, or leaves its saddle, if it `may_move`. A path that stays is left with the policy
// of the LQR problem around it.
Verdict certify(Descent& descent, bool may_move);

}  // namespace fastrl::ilqr
