#include "planning/function_rows.h"

#include "base/errors.h"

namespace fastrl {

void FunctionRows::score(const Operands& operands, RowList rows, double* out) const {
  // A policy's rows have one action per state, so no caller lists any of them.
  const int64_t* listed = selected ? selected->data() + rows.begin : rows.listed;
  Arguments frame{{}, operands.values, operands.discount, operands.own_rewards, listed, out};
  if (!sweep.attempt(frame, rows.begin, rows.begin + rows.count)) {
    fail<ValueError>(
        "function: failed on a state and action that it had passed; its outcomes must depend on "
        "its arguments alone");
  }
}

std::shared_ptr<const Rows> FunctionRows::select(RowList rows) const {
  Array<int64_t> chosen(rows.count);
  for (int64_t i = 0; i < rows.count; ++i) chosen[i] = selected ? (*selected)[rows[i]] : rows[i];
  auto copy = std::make_shared<FunctionRows>(*this);
  copy->count = rows.count;
  copy->selected = std::make_shared<Array<int64_t>>(std::move(chosen));
  return copy;
}

std::shared_ptr<const SparseRows> FunctionRows::sparse() const {
  fail<ValueError>("mdp: its rows are not stored; call materialize()");
}

}  // namespace fastrl
