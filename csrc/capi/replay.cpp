// Replay buffers.

#include "capi/guard.h"
#include "capi/options.h"
#include "capi/table.h"
#include "replay/shared.h"

namespace fastrl::capi {
namespace {

fastrl_replay* make_buffer(int64_t capacity, int64_t observation_bytes, int64_t action_bytes,
                           Options given) {
  in_range("observation_bytes", observation_bytes, 0);
  in_range("action_bytes", action_bytes, 0);
  ReplayOptions options;
  options.capacity = capacity;
  options.observation = {{observation_bytes, given.count("frame_stack", 0, 1)}};
  options.other_bytes = {action_bytes};
  options.num_envs = given.count("num_envs", 1, 1);
  options.n_step = given.count("n_step", 1, 1);
  options.discount = given.optional("discount", 0, 1);
  if (options.n_step > 1 && !options.discount) fail<ValueError>("n_step: above 1 needs discount");
  options.resets = Resets(given.count("resets", 0, FASTRL_ANNOUNCED, FASTRL_INFERRED));
  if (given.flag("prioritized", false)) {
    options.priority = {given.number("alpha", 0.6, 0), given.number("epsilon", 1e-6, 0)};
  }
  const Random random = given.seeded();
  given.require_all_read(options.priority ? "a buffer" : "a buffer that is not prioritized");
  return new fastrl_replay(options, random);
}

// Each of `columns` that is not null must hold `rows`.
void check_column_bytes(fastrl_replay& buffer, const void* const* columns, double rows,
                        const int64_t* bytes, int64_t count) {
  const std::vector<ReplayColumn>& layout = buffer.unlocked().columns();  // It never changes.
  require_array("column_bytes", bytes, count, layout.size());
  for (int64_t c = 0; c < count; ++c) {
    if (!not_null("columns", columns)[c] || bytes[c] == rows * layout[c].bytes) continue;
    fail<ValueError>("columns: number ", c, " must have ", rows * layout[c].bytes, " bytes, not ",
                     bytes[c]);
  }
}

}  // namespace

void add_steps(fastrl_replay* buffer, const fastrl_steps* steps) {
  const std::vector<ReplayColumn>& layout = not_null("buffer", buffer)->unlocked().columns();
  const int64_t count = not_null("steps", steps)->count;
  require_array("reward", steps->reward, count);
  require_array("terminated", steps->terminated, count);
  require_array("truncated", steps->truncated, count);
  for (size_t c = 0; count && c < layout.size(); ++c) {
    not_null("columns: an array", not_null("columns", steps->columns)[c]);
  }
  buffer->add(*steps);
}

}  // namespace fastrl::capi

using namespace fastrl;
using namespace fastrl::capi;

fastrl_status fastrl_replay_create(int64_t capacity, int64_t observation_bytes,
                                   int64_t action_bytes, const fastrl_option* options,
                                   int64_t num_options, fastrl_replay** buffer) {
  return hand_over("buffer", buffer, [&] {
    return make_buffer(capacity, observation_bytes, action_bytes, {options, num_options});
  });
}

void fastrl_replay_destroy(fastrl_replay* buffer) { delete buffer; }

fastrl_status fastrl_replay_size(fastrl_replay* buffer, int64_t* size) {
  return guarded([&] { *not_null("size", size) = not_null("buffer", buffer)->size(); });
}

fastrl_status fastrl_replay_add(fastrl_replay* buffer, const fastrl_steps* steps,
                                const int64_t* column_bytes, int64_t num_columns) {
  return guarded([&] {
    const double envs = not_null("buffer", buffer)->unlocked().options().num_envs;
    const double rows = envs * not_null("steps", steps)->count;
    check_column_bytes(*buffer, steps->columns, rows, column_bytes, num_columns);
    add_steps(buffer, steps);
  });
}

fastrl_status fastrl_replay_sample(fastrl_replay* buffer, const fastrl_batch* batch,
                                   const int64_t* column_bytes, int64_t num_columns) {
  return guarded([&] {
    not_null("buffer", buffer);
    if (not_null("batch", batch)->columns) {
      const double rows =
          std::max<double>(batch->batches, 1) * batch->size * std::max<double>(batch->length, 1);
      check_column_bytes(*buffer, batch->columns, rows, column_bytes, num_columns);
    }
    buffer->sample(*batch);
  });
}

fastrl_status fastrl_replay_update_priorities(fastrl_replay* buffer, int64_t count,
                                              const int64_t* ids, const double* errors) {
  return guarded([&] {
    require_array("ids", ids, count);
    require_array("errors", errors, count);
    not_null("buffer", buffer)->update_priorities(count, ids, errors);
  });
}
