// Copies rows into a batch's arrays, a tile of rows at a time while the next tile is fetched.

// Two moves of `Width` bytes that may overlap cover any size from Width to twice that.
template <int Width>
inline void copy_short(const uint8_t* const* rows, int count, Column column, uint8_t* to) {
  const int64_t tail = column.bytes - Width;
  for (int i = 0; i < count; ++i, to += column.bytes) {
    const uint8_t* from = rows[i] + column.offset;
    std::memcpy(to, from, Width);
    std::memcpy(to + tail, from + tail, Width);
  }
}

inline void copy_column(const uint8_t* const* rows, int count, Column column, uint8_t* to) {
  if (column.bytes > 128) {
    for (int i = 0; i < count; ++i) {
      std::memcpy(to + i * column.bytes, rows[i] + column.offset, column.bytes);
    }
    return;
  }
  if (column.bytes > 64) return copy_short<64>(rows, count, column, to);
  if (column.bytes > 32) return copy_short<32>(rows, count, column, to);
  if (column.bytes > 16) return copy_short<16>(rows, count, column, to);
  if (column.bytes > 8) return copy_short<8>(rows, count, column, to);
  if (column.bytes >= 4) return copy_short<4>(rows, count, column, to);
  if (column.bytes >= 2) return copy_short<2>(rows, count, column, to);
  if (column.bytes == 1) return copy_short<1>(rows, count, column, to);
}

// The processor's own prefetcher takes over on a long row.
[[gnu::always_inline]] inline void prefetch_row(const uint8_t* row, int64_t bytes) {
  const int64_t last = std::min<int64_t>(bytes, 8 * kCacheLine) - 1;
  for (int64_t offset = 0; offset < last; offset += kCacheLine) __builtin_prefetch(row + offset);
  __builtin_prefetch(row + last);
}

inline void gather_rows(const Rows& rows, const std::vector<Column>& columns, float discount,
                        const int64_t* slots, int64_t begin, int64_t end, fastrl_batch batch) {
  constexpr int kTile = 16;
  for (int64_t i = begin; i < std::min(end, begin + kTile); ++i) {
    prefetch_row(rows[slots[i]], rows.stride());
  }
  for (int64_t first = begin; first < end; first += kTile) {
    const int count = std::min<int64_t>(kTile, end - first);
    const uint8_t* tile[kTile];
    for (int64_t i = first; i < first + count; ++i) {
      if (i + kTile < end) prefetch_row(rows[slots[i + kTile]], rows.stride());
      const uint8_t* row = tile[i - first] = rows[slots[i]];
      const uint8_t flags = row[kFlagsOffset];
      if (batch.reward) batch.reward[i] = read_unaligned<float>(row + kRewardOffset);
      if (batch.terminated) batch.terminated[i] = bool(flags & kTerminated);
      if (batch.truncated) batch.truncated[i] = bool(flags & kTruncated);
      if (batch.discount) batch.discount[i] = flags & kTerminated ? 0 : discount;
      if (batch.ids) batch.ids[i] = rows.id_in(slots[i]);
    }
    for (size_t c = 0; batch.columns && c < columns.size(); ++c) {
      if (auto* to = static_cast<uint8_t*>(batch.columns[c])) {
        copy_column(tile, count, columns[c], to + first * columns[c].bytes);
      }
    }
  }
}
