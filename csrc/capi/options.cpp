#include "capi/options.h"

#include <random>

#include "capi/guard.h"

namespace fastrl::capi {
namespace {

int64_t whole(const std::string& name, double value, int64_t low, int64_t high) {
  if (value != std::floor(value)) fail<ValueError>(name, ": must be a whole number, not ", value);
  return in_range(name, value, low, high);
}

}  // namespace

double in_range(const std::string& name, double value, double low, double high) {
  if (value >= low && value <= high) return value;
  if (!std::isfinite(value)) fail<ValueError>(name, ": must be finite, not ", value);
  if (value < low) fail<ValueError>(name, ": must be at least ", low, ", not ", value);
  fail<ValueError>(name, ": must be at most ", high, ", not ", value);
}

Options::Options(const fastrl_option* options, int64_t count) {
  require_array("options", options, count);
  given_.assign(options, options + count);
  for (const fastrl_option& option : given_) not_null("options: a name", option.name);
}

std::vector<double> Options::list(const std::string& name) {
  known_.push_back(name);
  std::vector<double> values;
  for (const fastrl_option& option : given_) {
    if (option.name == name) values.push_back(option.value);
  }
  return values;
}

std::optional<double> Options::single(const std::string& name) {
  const std::vector<double> values = list(name);
  if (values.size() > 1) fail<ValueError>(name, ": is given twice");
  return values.empty() ? std::nullopt : std::optional(values[0]);
}

std::optional<double> Options::optional(const std::string& name, double low, double high) {
  const auto value = single(name);
  return value ? in_range(name, *value, low, high) : value;
}

int64_t Options::count(const std::string& name, int64_t usual, int64_t low, int64_t high) {
  const auto value = single(name);
  return value ? whole(name, *value, low, high) : usual;
}

double Options::limit(const char* name, double usual) {
  const double value = single(name).value_or(usual);
  if (!(value > 0)) fail<ValueError>(name, ": must be above 0, or INFINITY, not ", value);
  return value;
}

std::vector<int64_t> Options::widths(const char* name, std::vector<int64_t> usual) {
  const std::vector<double> values = list(name);
  if (values.empty()) return usual;
  std::vector<int64_t> widths;
  if (values == std::vector{0.0}) return widths;
  for (const double value : values) widths.push_back(whole(name, value, 1, INT32_MAX));
  return widths;
}

Random Options::seeded() {
  const int64_t seed = count("seed", -1, 0);
  if (seed >= 0) return Random::from_seed(seed);
  std::random_device entropy;
  return Random::from_seed(uint64_t{entropy()} << 32 | entropy());
}

Schedule Options::rate(const std::string& name, const Schedule& usual, double high) {
  const auto start = optional(name, 0, high), end = optional(name + "_end", 0, high);
  const int64_t steps = count(name + "_steps", 0, 1);
  if (!end && !steps) {
    return start ? Schedule{Schedule::Shape::kConstant, usual.clock, 1, {*start}} : usual;
  }
  if (usual.constant() && !(end && steps)) {
    fail<ValueError>(name, ": a schedule needs both ", name, "_end and ", name, "_steps");
  }
  return {Schedule::Shape::kLinear,
          usual.clock,
          steps ? steps : usual.span,
          {start.value_or(usual.values.front()), end.value_or(usual.values.back())}};
}

void Options::require_all_read(const char* owner) const {
  for (const fastrl_option& option : given_) {
    if (std::count(known_.begin(), known_.end(), option.name)) continue;
    std::string names;
    for (const std::string& name : known_) names += (names.empty() ? "" : ", ") + name;
    fail<ValueError>(option.name, ": is not an option of ", owner, ", which takes ", names);
  }
}

}  // namespace fastrl::capi
