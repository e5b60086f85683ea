// Decides whether a path is a local minimum, from derivatives that are measured afresh.
#pragma once

#include <string>

#include "control/ilqr/descent.h"

namespace fastrl::ilqr {

struct Status {
  enum Kind {
    kMinimum,
    kImprovable,    // A step lowers the cost, or would if one were allowed.
    kInconclusive,  // Neither a minimum nor a way down can be shown.
    kInvalid,       // The problem is at fault, as when a function jumps.
  };

  Kind kind;
  std::string reason;  // For the last two.
};

// A minimum has no feasible step that is expected to gain more than the tolerance, and no direction
// in which the cost curves down once the dynamics' second derivatives are counted. Any other path
// takes Newton's step, or leaves its saddle, if it `may_move`. A path that stays is left with the
// policy of the LQR problem around it.
Status certify(Descent& descent, bool may_move);

}  // namespace fastrl::ilqr
