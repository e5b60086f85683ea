// The forward pass of a Pack.

using namespace search;

using Doubles = Vec<double>;
using Words = Vec<int64_t>;
inline constexpr int kWidth = kLanes<double>;

// tanh |x| = t / (t + 2) for t = expm1(2 |x|), to a few units in the last place.
inline Doubles tanh(Doubles x) {
  constexpr double kRounder = 0x1.8p52, kLog2High = 0x1.62e42fee00000p-1;
  constexpr double kLog2Low = 0x1.a39ef35793c76p-33;
  const Doubles y = min(splat(40.0), 2 * abs(x));  // Keeps a NaN.
  const Doubles rounded = mul_add(y, splat(1 / (kLog2High + kLog2Low)), splat(kRounder));
  const Doubles twos = rounded - kRounder;
  const Doubles rest = mul_add(twos, splat(-kLog2Low), mul_add(twos, splat(-kLog2High), y));

  Doubles series = splat(kExpSeries[13]);
#pragma GCC unroll 12
  for (int k = 12; k >= 1; --k) series = mul_add(series, rest, splat(kExpSeries[k]));
  const Doubles power = Doubles((Vec<uint64_t>(rounded) + 1023) << 52);
  const Doubles t = mul_add(power, series * rest, power - 1);
  const Doubles magnitude = t / (t + 2);
  return x < 0 ? -magnitude : magnitude;
}

// Gathers a column of a (count, stride) array into a vector. Lanes past the last row repeat it.
template <class T>
struct LaneRows {
  LaneRows(const T* first, int count, int64_t stride) {
#pragma GCC unroll 8
    for (int lane = 0; lane < kWidth; ++lane) rows[lane] = first + min(lane, count - 1) * stride;
  }

  template <class To>
  Vec<To> column(int64_t item) const {
    return column<To>(item, std::make_index_sequence<kWidth>());
  }

  template <class To, size_t... Lanes>
  Vec<To> column(int64_t item, std::index_sequence<Lanes...>) const {
    return Vec<To>{To(rows[Lanes][item])...};
  }

  const T* rows[kWidth];
};

inline void read_observations(Pack& pack, Whitening whitening, const Rows& rows) {
  const int64_t size = pack.network.widths[0];
  const LaneRows observations(static_cast<const double*>(rows.observation), rows.count, size);
  const double* origin = pack.origin.data();
  double *sums = pack.sums.data(), *squares = pack.squares.data(), *inputs = pack.inputs.data();
  for (int64_t i = 0, at = 0; i < size; ++i, at += kWidth) {
    const Doubles x = observations.column<double>(i);
    const Doubles offset = x - load(origin + at);
    store(sums + at, load(sums + at) + offset);
    store(squares + at, mul_add(offset, offset, load(squares + at)));
    store(inputs + at, (x - whitening.mean[i]) * whitening.scale[i]);
  }
}

// Several outputs at once share each input's load, and hide the latency of each other's sums.
template <int Outputs>
inline void multiply(const double* weights, const double* in, int64_t inputs, double* out) {
  Doubles sums[Outputs] = {};
  for (int64_t i = 0; i < inputs; ++i) {
    const Doubles x = load(in + i * kWidth);
#pragma GCC unroll 8
    for (int o = 0; o < Outputs; ++o) {
      sums[o] = mul_add(load(weights + (o * inputs + i) * kWidth), x, sums[o]);
    }
  }
#pragma GCC unroll 8
  for (int o = 0; o < Outputs; ++o) store(out + o * kWidth, sums[o]);
}

inline void dense_layer(const double* weights, const double* in, int64_t inputs, double* out,
                        int64_t outputs) {
  const int64_t row = inputs * kWidth;
  int64_t o = 0;
  for (; o + 4 <= outputs; o += 4) multiply<4>(weights + o * row, in, inputs, out + o * kWidth);
  for (; o + 2 <= outputs; o += 2) multiply<2>(weights + o * row, in, inputs, out + o * kWidth);
  if (o < outputs) multiply<1>(weights + o * row, in, inputs, out + o * kWidth);
}

// One-hot inputs pick columns, so a step's cost does not grow with the number of states.
inline void one_hot_layer(const Pack& pack, const Rows& rows, double* out) {
  const Network& network = pack.network;
  const int64_t entries = network.offsets.size(), inputs = network.widths[0];
  for (int lane = 0; lane < rows.count; ++lane) {
    const int64_t* values = static_cast<const int64_t*>(rows.observation) + lane * entries;
    for (int64_t o = 0; o < network.widths[1]; ++o) {
      double sum = 0;
      for (int64_t e = 0; e < entries; ++e) {
        sum += pack.weights[(o * inputs + network.offsets[e] + values[e]) * kWidth + lane];
      }
      out[o * kWidth + lane] = sum;
    }
  }
}

// The first of the best allowed actions, or -1 if a score is not finite.
inline void choose(const double* scores, int64_t actions, const Rows& rows) {
  Doubles best = load(scores), zero = best - best;  // Becomes NaN if any score is not finite.
  Words chosen{};
  const auto consider = [&](int64_t a, Doubles score, Words better) {
    zero += score - score;
    best = better ? score : best;
    chosen = better ? splat(a) : chosen;
  };
  if (rows.mask) {
    const LaneRows<uint8_t> mask(rows.mask, rows.count, actions);
    chosen = splat<int64_t>(-1);
    for (int64_t a = 0; a < actions; ++a) {
      const Doubles score = load(scores + a * kWidth);
      consider(a, score, ((score > best) | (chosen < 0)) & (mask.column<int64_t>(a) != 0));
    }
  } else {
    for (int64_t a = 1; a < actions; ++a) {
      const Doubles score = load(scores + a * kWidth);
      consider(a, score, score > best);
    }
  }
  chosen |= zero != 0;
  auto* slots = static_cast<int64_t*>(rows.action);
  if (rows.count == kWidth) return store(slots, chosen);
  for (int lane = 0; lane < rows.count; ++lane) slots[lane] = chosen[lane];
}

inline void scale_and_clip(const double* outputs, const Network& network, const Rows& rows) {
  const int64_t size = network.axes.size();
  for (int64_t i = 0; i < size; ++i) {
    const auto [centre, unit, low, high] = network.axes[i];
    const Doubles scaled = centre + unit * load(outputs + i * kWidth);
    const Doubles action = min(splat(high), max(splat(low), scaled));
    for (int lane = 0; lane < rows.count; ++lane) {
      static_cast<double*>(rows.action)[lane * size + i] = action[lane];
    }
  }
}

inline void decide(Pack& pack, Whitening whitening, const Rows& rows) {
  const Network& network = pack.network;
  const bool one_hot = !network.offsets.empty();
  if (!one_hot) read_observations(pack, whitening, rows);

  const double* weights = pack.weights.data();
  double *in = pack.inputs.data(), *out = pack.outputs.data();
  const int layers = network.widths.size() - 1;
  for (int layer = 0; layer < layers; ++layer) {
    const int64_t inputs = network.widths[layer], outputs = network.widths[layer + 1];
    if (layer == 0 && one_hot) {
      one_hot_layer(pack, rows, out);
    } else {
      dense_layer(weights, in, inputs, out, outputs);
    }
    weights += inputs * outputs * kWidth;
    const int64_t end = outputs * kWidth;
    if (network.bias) {
      for (int64_t at = 0; at < end; at += kWidth) {
        store(out + at, load(out + at) + load(weights + at));
      }
      weights += end;
    }
    if (layer + 1 < layers) {
      for (int64_t at = 0; at < end; at += kWidth) store(out + at, tanh(load(out + at)));
    }
    std::swap(in, out);
  }

  if (network.axes.empty()) {
    choose(in, network.widths.back(), rows);
  } else {
    scale_and_clip(in, network, rows);
  }
}

inline void bind_kernel(Pack& pack) {
  pack.width = kWidth;
  pack.kernel = decide;
}
