// The forward pass of a Population.

#include "nn/activations_simd.h"

inline constexpr int kWidth = kLanes<double>;

// Several outputs at once share each input's load, and hide the latency of each other's sums.
template <int Outputs = 4>
[[gnu::always_inline]] inline void dense_layer(const double* weights, const double* in,
                                               int64_t inputs, double* out, int64_t outputs) {
  for (; outputs >= Outputs; outputs -= Outputs) {
    Vec<double> sums[Outputs] = {};
    for (int64_t i = 0; i < inputs; ++i) {
      const Vec<double> x = load(in + i * kWidth);
#pragma GCC unroll 8
      for (int o = 0; o < Outputs; ++o) {
        sums[o] = mul_add(load(weights + (o * inputs + i) * kWidth), x, sums[o]);
      }
    }
#pragma GCC unroll 8
    for (int o = 0; o < Outputs; ++o) store(out + o * kWidth, sums[o]);
    weights += Outputs * inputs * kWidth, out += Outputs * kWidth;
  }
  if constexpr (Outputs > 1) dense_layer<Outputs / 2>(weights, in, inputs, out, outputs);
}

// Takes the inputs in `values`, and returns the outputs. With `offsets`, the inputs are one-hot:
// each of the first `count` lanes has a row of `categories`, whose entry e sets the input at
// offsets[e] plus its value. Those pick columns, so the cost does not grow with their number.
[[gnu::always_inline]] inline const double* forward(nn::Population& population,
                                                    const std::vector<int64_t>& offsets,
                                                    const int64_t* categories, int count) {
  const auto& sizes = population.architecture.sizes;
  const double* weights = population.weights.data();
  double *in = population.values.data(), *out = population.scratch.data();
  for (int l = 0, layers = population.architecture.layers(); l < layers; ++l) {
    const int64_t inputs = sizes[l], end = sizes[l + 1] * kWidth;
    if (l || offsets.empty()) {
      dense_layer(weights, in, inputs, out, sizes[l + 1]);
    } else {
      std::fill_n(out, end, 0.0);
      for (int lane = 0; lane < count; ++lane) {
        for (const int64_t offset : offsets) {
          const double* column = weights + (offset + *categories++) * kWidth + lane;
          for (int64_t at = 0; at < end; at += kWidth) out[at + lane] += column[at * inputs];
        }
      }
    }
    weights += inputs * end;
    for (int64_t at = 0; population.bias && at < end; at += kWidth, weights += kWidth) {
      store(out + at, load(out + at) + load(weights));
    }
    for (int64_t at = 0; l + 1 < layers && at < end; at += kWidth) {
      store(out + at, tanh(load(out + at)));
    }
    std::swap(in, out);
  }
  return in;
}
