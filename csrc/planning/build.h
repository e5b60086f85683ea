// Turns a caller's arrays into a Model, or names what is wrong with them.
#pragma once

#include "planning/model.h"

namespace fastrl {

// A transition matrix as the caller has it: compressed rows in any order, with repeats and zeros,
// or dense if it has no offsets. None of it is trusted.
struct Source {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t entries = 0;
  const double* probability = nullptr;  // Of each entry. If dense, (rows, columns) by rows.
  const int64_t* first = nullptr;       // The rows + 1 offsets into the entries, or null if dense.
  const int32_t* next = nullptr;        // Each entry's next state, if there are offsets.
  const int64_t* wide_next = nullptr;   // The same in 64 bits. Only one of the two is given.
  const bool* terminated = nullptr;     // Of each entry, or null.

  // Keeps dense probabilities alive. They are `borrowed` if someone may still write to them.
  std::shared_ptr<const void> owner = nullptr;
  bool borrowed = false;

  // Rows that come from another Model are not normalised again. They bring each row's probability
  // of terminating, and the count of roundings that they have been through.
  const double* exit = nullptr;
  int64_t roundings = 0;

  bool derived() const { return roundings > 0; }
};

// Gives `pairs` their rows, each divided by its sum; the rewards come from Model::with_rewards.
//
// `pairs.row_of` names rows of the source, and only those are read. Equal rows are stored once if
// there are many, and a dense source is compressed if it is mostly zeros.
Model build_model(Pairs pairs, const Source& source);

// Other pairs on the same rows, which `pairs.row_of` names. The rewards are again still to come.
Model rearrange(const Model& model, Pairs pairs);

}  // namespace fastrl
