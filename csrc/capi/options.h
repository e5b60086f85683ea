// Reads a list of fastrl_option, as Python reads keyword arguments. Each call names one, and gives
// its default and its range.
#pragma once

#include <cfloat>
#include <optional>
#include <string>
#include <vector>

#include "base/random.h"
#include "fastrl.h"
#include "learning/schedule.h"

namespace fastrl::capi {

// Returns `value`, if it is finite and within the range.
double in_range(const std::string& name, double value, double low, double high = DBL_MAX);

class Options {
 public:
  static constexpr int64_t kMostCount = int64_t{1} << 53;  // Doubles hold every integer up to it.

  Options(const fastrl_option* options, int64_t count);

  std::optional<double> optional(const std::string& name, double low, double high = DBL_MAX);
  double number(const char* name, double usual, double low, double high = DBL_MAX) {
    return optional(name, low, high).value_or(usual);
  }
  int64_t count(const std::string& name, int64_t usual, int64_t low, int64_t high = kMostCount);
  bool flag(const char* name, bool usual) { return count(name, usual, 0, 1); }
  double limit(const char* name, double usual);  // Above 0, and infinite for none.
  std::vector<double> list(const std::string& name);
  std::vector<int64_t> widths(const char* name, std::vector<int64_t> usual);
  Random seeded();

  // A constant, or with `name_end` and `name_steps`, a linear schedule.
  Schedule rate(const std::string& name, const Schedule& usual, double high);
  Schedule rate(const std::string& name, double usual, double high) {
    return rate(name, {Schedule::Shape::kConstant, Schedule::Clock::kSteps, 1, {usual}}, high);
  }

  // Throws if any was given that no call has named. `owner` is what would have taken it.
  void require_all_read(const char* owner) const;

 private:
  std::optional<double> single(const std::string& name);

  std::vector<fastrl_option> given_;
  std::vector<std::string> known_;
};

}  // namespace fastrl::capi
