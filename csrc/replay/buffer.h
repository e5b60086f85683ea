// The replay buffer. It knows its columns by size alone, and takes no lock: see shared.h for that.
// A call that is refused changes nothing.
#pragma once

#include <optional>
#include <vector>

#include "base/random.h"
#include "fastrl.h"
#include "replay/rows.h"

namespace fastrl {

struct ReplayOptions {
  int64_t capacity = 0;
  std::vector<int64_t> column_bytes;
  std::optional<double> discount;
};

class ReplayBuffer {
 public:
  ReplayBuffer(const ReplayOptions& options, Random random);

  void add(const fastrl_steps& steps);

  // Draws uniformly, with replacement.
  void sample(const fastrl_batch& batch);

  int64_t size() const { return rows_.filled(); }
  int64_t nbytes() const { return rows_.filled() * rows_.stride(); }
  int64_t transition_bytes() const { return rows_.stride(); }

  // What a checkpoint reads and writes.
  const std::vector<Column>& columns() const { return columns_; }
  Rows& rows() { return rows_; }
  Random& random() { return random_; }

 private:
  ReplayOptions options_;
  std::vector<Column> columns_;
  Rows rows_;
  Random random_;
};

}  // namespace fastrl
