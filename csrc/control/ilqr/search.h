// A search from one guess: iLQR on cheap derivatives, then Newton's method, then the certificate.
#pragma once

#include <vector>

#include "control/ilqr/certificate.h"
#include "control/ilqr/descent.h"

namespace fastrl::ilqr {

class Search {
 public:
  Search(const Problem& problem, const double* x0, Plan<const double> guess,
         const Settings& settings);

  // Goes on until the status is final, or pauses after this many iterations in all.
  void run(int64_t pause = INT64_MAX);

  int64_t iterations() const { return costs.size() - 1; }

  Descent descent;
  std::vector<double> costs;  // Of the guess, and after each iteration.
  Status status{Status::kImprovable, {}};
  bool quadratic = true;  // Every step has gained just what was expected.

 private:
  enum class Stage { kFar, kNear, kDone };  // iLQR, Newton's method, the certificate

  bool iterate();
  Stage next_stage(double drop, bool certified) const;

  const Settings settings_;
  Stage stage_ = Stage::kFar;
};

}  // namespace fastrl::ilqr
