// Copies rows into a batch's arrays, a tile of rows at a time while the next tile is fetched.

// Two moves of `Width` bytes that may overlap cover any size from Width to twice that.
template <int Width>
inline void copy_short_spans(const uint8_t* const* rows, int count, RowSpan span, uint8_t* to) {
  const int64_t tail = span.bytes - Width;
  for (int i = 0; i < count; ++i, to += span.bytes) {
    const uint8_t* from = rows[i] + span.offset;
    std::memcpy(to, from, Width);
    std::memcpy(to + tail, from + tail, Width);
  }
}

inline void copy_spans(const uint8_t* const* rows, int count, RowSpan span, uint8_t* to) {
  if (span.bytes > 128) {
    for (int i = 0; i < count; ++i)
      std::memcpy(to + i * span.bytes, rows[i] + span.offset, span.bytes);
    return;
  }
  if (span.bytes > 64) return copy_short_spans<64>(rows, count, span, to);
  if (span.bytes > 32) return copy_short_spans<32>(rows, count, span, to);
  if (span.bytes > 16) return copy_short_spans<16>(rows, count, span, to);
  if (span.bytes > 8) return copy_short_spans<8>(rows, count, span, to);
  if (span.bytes >= 4) return copy_short_spans<4>(rows, count, span, to);
  if (span.bytes >= 2) return copy_short_spans<2>(rows, count, span, to);
  if (span.bytes == 1) return copy_short_spans<1>(rows, count, span, to);
}

inline void copy_stacks(const uint8_t* const* rows, int count, const ReplayColumn& column,
                        uint8_t* to) {
  for (int i = 0; i < count; ++i) column.frames->prefetch(rows[i] + column.span.offset);
  for (int i = 0; i < count; ++i) {
    column.frames->copy_out(rows[i] + column.span.offset, to + i * column.bytes);
  }
}

// A window's first and last rows are copied from. Those between give only a reward.
[[gnu::always_inline]] inline void prefetch_window(const RowGather& job, int64_t slot) {
  if (slot == kPadding) return;
  prefetch_start(job.rows[slot], job.rows.stride());
  for (int64_t step = 2; step <= min<int64_t>(job.n_step, 10); ++step) {
    slot = job.rows.slot_after(slot, job.num_envs);
    prefetch_start(job.rows[slot], step == job.n_step ? job.rows.stride() : 1);
  }
}

// Writes the scalars of entry `i`, whose window starts at `row`, and returns the window's last row.
inline const uint8_t* sum_window(const RowGather& job, int64_t i, const uint8_t* row) {
  double reward = read_unaligned<float>(row + kRewardOffset), discount = job.discount;
  for (int64_t step = 1, slot = job.slots[i]; step < job.n_step && row[kFlagsOffset] & kLinked;
       ++step) {
    slot = job.rows.slot_after(slot, job.num_envs);
    row = job.rows[slot];
    reward += discount * read_unaligned<float>(row + kRewardOffset);
    discount *= job.discount;
  }
  const uint8_t flags = row[kFlagsOffset];
  const fastrl_batch& batch = job.batch;
  if (batch.reward) batch.reward[i] = reward;
  if (batch.terminated) batch.terminated[i] = bool(flags & kTerminated);
  if (batch.truncated) batch.truncated[i] = bool(flags & kTruncated);
  if (batch.discount) batch.discount[i] = discount * ((flags & (kReal | kTerminated)) == kReal);
  if (batch.mask) batch.mask[i] = bool(flags & kReal);
  return row;
}

inline void gather_rows(const RowGather job, int64_t begin, int64_t end) {
  constexpr int kTile = 16;
  for (int64_t i = begin; i < min(end, begin + kTile); ++i) prefetch_window(job, job.slots[i]);
  for (int64_t start = begin; start < end; start += kTile) {
    const int count = min<int64_t>(kTile, end - start);
    const uint8_t *first[kTile], *last[kTile];
    for (int t = 0; t < count; ++t) {
      const int64_t i = start + t;
      if (i + kTile < end) prefetch_window(job, job.slots[i + kTile]);
      first[t] = job.slots[i] == kPadding ? job.blank_row : job.rows[job.slots[i]];
      last[t] = sum_window(job, i, first[t]);
    }
    for (size_t c = 0; job.batch.columns && c < job.buffer.columns().size(); ++c) {
      const ReplayColumn& column = job.buffer.columns()[c];
      if (!job.batch.columns[c]) continue;
      uint8_t* to = static_cast<uint8_t*>(job.batch.columns[c]) + start * column.bytes;
      const uint8_t* const* rows = column.from_last_row ? last : first;
      column.frames ? copy_stacks(rows, count, column, to)
                    : copy_spans(rows, count, column.span, to);
    }
  }
}
