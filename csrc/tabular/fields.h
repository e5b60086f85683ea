// The named columns in which a learner saves what its tables do not hold.
#pragma once

#include <cmath>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/errors.h"

namespace fastrl::tabular {

struct Fields {
  static constexpr int64_t kAnySize = -1;

  std::map<std::string, std::vector<int64_t>> integers;
  std::map<std::string, std::vector<double>> floats;

  // These readers check every item, as the columns may come from a file. `end` is excluded.
  const std::vector<int64_t>& within(const char* name, int64_t begin, int64_t end,
                                     int64_t size = kAnySize) const {
    const auto& column = find(integers, name, size);
    for (const int64_t item : column) {
      if (item < begin || item >= end) fail<ValueError>(name, ": holds ", item);
    }
    return column;
  }

  const std::vector<double>& finite(const char* name, int64_t size) const {
    const auto& column = find(floats, name, size);
    for (const double item : column) {
      if (!std::isfinite(item)) fail<ValueError>(name, ": holds ", item);
    }
    return column;
  }

 private:
  template <class T>
  static const std::vector<T>& find(const std::map<std::string, std::vector<T>>& columns,
                                    const char* name, int64_t size) {
    const auto found = columns.find(name);
    if (found == columns.end() || (size != kAnySize && int64_t(found->second.size()) != size)) {
      fail<ValueError>(name, ": is missing, or has the wrong size");
    }
    return found->second;
  }
};

}  // namespace fastrl::tabular
