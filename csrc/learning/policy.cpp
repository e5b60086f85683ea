#include "learning/policy.h"

#include <cmath>
#include <numeric>

#include "base/interrupt.h"

namespace fastrl {
namespace {

using Parts = PolicyParts;

void require(bool holds, const char* rule) {
  if (!holds) fail<ValueError>("policy: ", rule);
}

// Within this range, no product of two sizes overflows. Longer products are taken in doubles.
bool is_size(int64_t size, int64_t least = 1) { return size >= least && size <= INT32_MAX; }

template <class Items, class Test>
bool all(const Items& items, Test test) {
  return std::all_of(items.begin(), items.end(), test);
}

// The total width of some numbers, when those with a count are one-hot.
template <class Items>
double one_hot_width(const Items& items) {
  double width = 0;
  for (const auto& item : items) width += std::max<int64_t>(item.count, 1);
  return width;
}

void check_observations(const Parts& parts) {
  const auto is_number = [](auto& x) { return std::isfinite(x.first) && is_size(x.count, 0); };
  require(all(parts.observation, is_number), "a number of its observation is invalid");
  const auto is_entry = [](auto& x) {
    return is_size(x.count, 0) && std::isfinite(x.centre) && std::isfinite(x.scale);
  };
  require(all(parts.entries, is_entry) && parts.limit > 0, "its scaling is invalid");

  const size_t entries = parts.entries.size();
  const double given = parts.one_hot ? one_hot_width(parts.observation) : parts.observation.size();
  require(entries && entries == given, "its scaling does not fit its observation");
  const auto is_edge = [](double edge) { return !std::isnan(edge); };
  require(parts.edges.size() % entries == 0 && all(parts.edges, is_edge), "its grid is invalid");
}

// Returns how many parameters they have.
double check_convolutions(const Parts& parts) {
  const nn::Convolutions& convolutions = parts.architecture.convolutions;
  const nn::ImageShape& input = convolutions.input;
  require(is_size(input.height) && is_size(input.width) && is_size(input.channels) &&
              1.0 * input.height * input.width * input.channels == parts.entries.size() &&
              all(parts.entries, [](auto& entry) { return entry.count == 0; }),
          "its convolutions do not fit its observation");

  double parameters = 0;
  nn::Convolutions checked{input};
  for (const nn::Convolution& layer : convolutions.layers) {
    const auto [filters, size, stride, padding] = layer;
    const nn::ImageShape image = checked.shape(checked.count());
    require(is_size(filters) && is_size(size) && is_size(stride) && is_size(padding, 0) &&
                padding < size && size <= std::min(image.height, image.width) + 2 * padding,
            "a convolution does not fit its image");
    const double pixels = 1.0 * (image.height + 2 * padding) * (image.width + 2 * padding);
    require_memory(sizeof(float) * pixels * std::max(image.channels, filters), "policy: an image");
    parameters += (1.0 * size * size * image.channels + 1) * filters;
    checked.layers.push_back(layer);
  }
  const nn::ImageShape last = checked.shape(checked.count());
  require(last.pixels() * last.channels == parts.architecture.sizes[0],
          "its convolutions do not fit its dense layers");
  return parameters;
}

void check_network(const Parts& parts) {
  const nn::Architecture& network = parts.architecture;
  const auto& sizes = network.sizes;
  require(sizes.size() >= 2 && all(sizes, [](int64_t size) { return is_size(size); }),
          "its layers are invalid");
  const nn::ImageShape& image = network.convolutions.input;
  const bool has_image = image.height || image.width || image.channels;
  require(network.convolves() || (!has_image && one_hot_width(parts.entries) == sizes[0]),
          "its network does not fit its observation");

  double parameters = network.convolves() ? check_convolutions(parts) : 0;
  for (int l = 0; l < network.layers(); ++l) parameters += (sizes[l] + 1.0) * sizes[l + 1];
  require(parameters == parts.parameters.size(), "its weights do not fit its layers");
  require(all(parts.parameters, [](float x) { return std::isfinite(x); }),
          "a weight is not finite");
}

void check_actions(const Parts& parts) {
  const auto is_number = [](auto& x) {
    return is_size(x.count, 0) && std::isfinite(x.centre) && std::isfinite(x.unit) &&
           x.low <= x.high && x.rounding >= Parts::kExact && x.rounding <= Parts::kTowardsZero;
  };
  require(!parts.action.empty() && all(parts.action, is_number), "its action is invalid");
  double combinations = 1;
  for (const auto& number : parts.action) combinations *= number.count;
  require(
      (parts.joint ? combinations : one_hot_width(parts.action)) == parts.architecture.sizes.back(),
      "its network does not fit its action");
}

Parts checked(Parts parts) {
  check_observations(parts);
  check_network(parts);
  check_actions(parts);
  return parts;
}

std::vector<int64_t> scores_of_choices(const Parts& parts) {
  if (parts.joint) return {parts.architecture.sizes.back()};
  std::vector<int64_t> counts;
  for (const auto& number : parts.action) {
    if (number.count) counts.push_back(number.count);
  }
  return counts;
}

nn::Inputs inputs_of(const Parts& parts) {
  std::vector<int64_t> counts;
  for (const auto& entry : parts.entries) counts.push_back(entry.count);
  nn::Inputs inputs(counts, parts.architecture.convolutions);
  for (size_t i = 0; i < counts.size(); ++i) {
    inputs.centre[i] = parts.entries[i].centre, inputs.scale[i] = parts.entries[i].scale;
  }
  inputs.limit = parts.limit;
  return inputs;
}

// The index of the first of `numbers`, (count,), that is not finite, or else `count`.
template <class T>
int64_t first_not_finite(const T* numbers, int64_t count) {
  if constexpr (std::is_integral_v<T>) return count;
  return std::find_if(numbers, numbers + count, [](T x) { return !std::isfinite(x); }) - numbers;
}

}  // namespace

Policy::Workspace::Workspace(const Policy& policy, int64_t rows)
    : rows(rows),
      entries(policy.encodes_ ? policy.inputs_.entries() : 0),
      values(policy.parts.architecture, rows, policy.inputs_.sparse()) {}

Policy::Policy(PolicyParts given)
    : parts(checked(std::move(given))),
      choices_(scores_of_choices(parts)),
      scores_(std::accumulate(choices_.begin(), choices_.end(), int64_t{0})),
      encodes_(!parts.edges.empty() ||
               !all(parts.observation, [](auto& x) { return !x.first && !x.count; })),
      inputs_(inputs_of(parts)),
      network_(parts.architecture) {
  network_.set_parameters(parts.parameters.data());
}

template <class T>
void Policy::act(const T* observations, const uint8_t* masks, int64_t rows, double* actions,
                 Workspace& workspace) const {
  if (parts.needs_mask && !masks)
    fail<ValueError>("mask: is needed, as the policy learned with one");
  const int64_t size = observation_size(), outputs = parts.architecture.sizes.back();
  nn::Activations& values = workspace.values;
  for (int64_t first = 0; first < rows; first += workspace.rows) {
    if (first) check_interrupt();
    const int64_t count = std::min(workspace.rows, rows - first);
    for (int64_t r = 0; r < count; ++r, observations += size) {
      if (const int64_t i = first_not_finite(observations, size); i < size) {
        fail<ValueError>("observation: must be finite, not ", observations[i], " at index ", i);
      }
      if (encodes_) encode(observations, workspace.entries.data());
      encodes_ ? inputs_.write(workspace.entries.data(), values, r)
               : inputs_.write(observations, values, r);
    }

    network_.forward(values, 0, count, /*threads=*/rows > 1);
    if (first_not_finite(values.output(0), count * outputs) < count * outputs) {
      fail<ValueError>("obs: makes the policy's outputs overflow");
    }
    for (int64_t r = 0; r < count; ++r, actions += action_size()) {
      const uint8_t* mask = masks ? masks + (first + r) * scores_ : nullptr;
      if (mask && !allows_an_action(mask)) {
        fail<ValueError>("mask: allows no action", rows > 1 ? concat(" in row ", first + r) : "");
      }
      decide(values.output(r), mask, actions);
    }
  }
}

template void Policy::act(const double*, const uint8_t*, int64_t, double*, Workspace&) const;
template void Policy::act(const float*, const uint8_t*, int64_t, double*, Workspace&) const;
template void Policy::act(const uint8_t*, const uint8_t*, int64_t, double*, Workspace&) const;

template <class T>
void Policy::encode(const T* observation, double* entries) const {
  double* entry = entries;
  for (int64_t i = 0; i < observation_size(); ++i) {
    const auto [first, count] = parts.observation[i];
    const double value = observation[i] - first;
    if (count && !(value >= 0 && value < count && value == std::floor(value))) {
      fail<IndexError>("observation: must be a whole number from ", first, " to ",
                       first + count - 1, " at index ", i, ", not ", double(observation[i]));
    }
    if (count && parts.one_hot) {
      for (int64_t level = 0; level < count; ++level) *entry++ = level == value;
    } else {
      *entry++ = value;
    }
  }

  const int64_t width = parts.edges.size() / parts.entries.size();
  for (const double* row = parts.edges.data(); width && entries < entry; row += width, ++entries) {
    *entries = std::count_if(row, row + width, [&](double edge) { return *entries >= edge; });
  }
}

bool Policy::allows_an_action(const uint8_t* mask) const {
  for (const int64_t count : choices_) {
    if (std::count(mask, mask + count, 0) == count) return false;
    mask += count;
  }
  return true;
}

// It counts from `begin`, and ties go to the first.
int64_t Policy::best_allowed(const float* scores, const uint8_t* mask, int64_t begin,
                             int64_t end) const {
  int64_t best = begin;
  float most = -INFINITY;
  for (int64_t i = begin; i < end; ++i) {
    const float score = parts.first_positive && scores[i] > 0 ? 1 : scores[i];
    if ((!mask || mask[i]) && score > most) best = i, most = score;
  }
  return best - begin;
}

double Policy::amount_of(const Parts::ActionNumber& number, float output) const {
  const double unclipped =
      number.centre + number.unit * (parts.squashed ? std::tanh(output) : output);
  const double amount = std::clamp(unclipped, number.low, number.high);
  switch (number.rounding) {
    case Parts::kToFloat32:
      return float(amount);
    case Parts::kToNearest:
      return std::nearbyint(amount);
    case Parts::kTowardsZero:
      return std::trunc(amount);
    default:
      return amount;
  }
}

void Policy::decide(const float* outputs, const uint8_t* mask, double* action) const {
  if (parts.joint) {  // The combinations are in row-major order.
    int64_t rest = best_allowed(outputs, mask, 0, scores_);
    for (int64_t i = action_size(); i-- > 0; rest /= parts.action[i].count) {
      action[i] = parts.action[i].centre + rest % parts.action[i].count;
    }
    return;
  }
  int64_t score = 0, amount = scores_;
  for (const Parts::ActionNumber& number : parts.action) {
    *action++ = number.count
                    ? number.centre + best_allowed(outputs, mask, score, score + number.count)
                    : amount_of(number, outputs[amount++]);
    score += number.count;
  }
}

}  // namespace fastrl
