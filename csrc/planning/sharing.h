// Finds the pairs that have the same transition row, as when an action fixes a post-decision state.
#pragma once

#include "planning/build.h"

namespace fastrl {

// Points `pairs.row_of` at one copy of each row, if a sample shows that most rows are repeats.
void share_equal_rows(Pairs& pairs, const Source& source);

}  // namespace fastrl
