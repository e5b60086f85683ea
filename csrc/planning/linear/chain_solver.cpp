#include "planning/linear/chain_solver.h"

#include "base/interrupt.h"
#include "base/random.h"
#include "planning/backup.h"

namespace fastrl {
namespace {

// Past this many sweeps the best iterate is returned as it is, and the caller's check rejects it.
constexpr double kMostSweeps = 1 << 20;

// Factors take memory in proportion to the chain, and up to a gigabyte more if much time is at
// stake.
Budget budget_for(const Model& chain, double sweeps) {
  const double work = sweeps * (chain.work() + 6 * chain.states());
  return {work, 24 * chain.work() + std::clamp(work / 64, 0x1p24, 0x1p27)};
}

// Two sums that one pass over the states makes.
struct Sums {
  double first = 0, second = 0;

  void add(Sums more) { first += more.first, second += more.second; }
};

// Adds up what term(i) returns, in a fixed order, whatever the number of threads.
template <class Term>
Sums sum_over(int64_t count, const Term& term) {
  constexpr int64_t kGrain = 1 << 13;
  std::vector<Sums> parts(count_blocks(count, kGrain));
  parallel_for(count, kGrain, [&](int64_t begin, int64_t end) {
    Sums part;
    for (int64_t i = begin; i < end; ++i) part.add(term(i));
    parts[begin / kGrain] = part;
  });
  Sums whole;
  for (const Sums& part : parts) whole.add(part);
  return whole;
}

// Iterates on x - discount * P x = b. If it `deflates`, discount * mean(x) joins the left side,
// which takes out the slow mode that every chain without termination has.
class Iterate {
 public:
  Iterate(const Model& matrix, double discount, bool deflates, const double* b)
      : matrix_(matrix), discount_(discount), deflates_(deflates), b_(b) {}

  // Van der Vorst's BiCGSTAB. It may wander or break down, so the best iterate is kept. It runs on
  // past its `sweeps` for as long as it is on course to finish in four times as many.
  bool bicgstab(double accuracy, double sweeps) {
    std::vector<double> x = best_, direction(size_), image(size_), second(size_), shadow(size_);
    std::vector<double>& r = residual_;
    Random random{{0x9e3779b97f4a7c15, 0xbf58476d1ce4e5b9, 0x94d049bb133111eb, uint64_t(sweeps)}};
    for (double& weight : shadow) weight = random.uniform() - 0.25;
    double least = find_residual(), last_rho = 1, alpha = 0, omega = 1;
    double rho = sum_over(size_, [&](int64_t i) { return Sums{shadow[i] * r[i]}; }).first;
    const double initial = least, target = accuracy / unit_;
    for (double done = 0; least > target; done += 2) {
      const double share = std::log(least / initial) / std::log(target / initial);
      if (done >= sweeps && !(4 * sweeps * share > done)) break;
      const double beta = rho / last_rho * alpha / omega;
      for_each_state(size_, [&](int64_t i) {
        direction[i] = r[i] + beta * (direction[i] - omega * image[i]);
      });
      apply(direction, image);
      alpha = rho / sum_over(size_, [&](int64_t i) { return Sums{shadow[i] * image[i]}; }).first;
      for_each_state(size_, [&](int64_t i) { r[i] -= alpha * image[i]; });
      apply(r, second);
      const auto [along, square] =
          sum_over(size_, [&](int64_t i) { return Sums{second[i] * r[i], second[i] * second[i]}; });
      omega = square > 0 ? along / square : 0;
      last_rho = rho;
      rho = sum_over(size_, [&](int64_t i) {
              x[i] += alpha * direction[i] + omega * r[i];
              r[i] -= omega * second[i];
              return Sums{shadow[i] * r[i]};
            }).first;
      const double error = extent_of(r.data(), nullptr, size_).magnitude();
      if (!std::isfinite(rho) || error > 1e10) return false;
      if (error < least) least = error, best_ = x;
    }
    // Rounding takes the recurrence away from the true residual, which the caller goes on from.
    return least <= target && find_residual() <= std::max(2 * target, 1e-3);
  }

  // Plain sweeps, which are slow but cannot fail.
  bool sweep(double accuracy, double sweeps) {
    for (double done = 0; done < sweeps; ++done) {
      if (find_residual() <= std::max(accuracy / unit_, 1e-9)) return true;
      for_each_state(size_, [&](int64_t i) { best_[i] += residual_[i]; });
    }
    return false;
  }

  void write(double* x) const {
    for_each_state(size_, [&](int64_t i) { x[i] = best_[i] * unit_; });
  }

  double work() const { return products_ * (matrix_.work() + 6 * size_); }

 private:
  void apply(const std::vector<double>& x, std::vector<double>& out) {
    check_interrupt();
    ++products_;
    score_pairs(matrix_, x.data(), discount_, false, out.data());
    const double mean = deflates_ ? extent_of(x.data(), nullptr, size_).sum / size_ : 0;
    for_each_state(size_, [&](int64_t i) { out[i] = x[i] - out[i] + discount_ * mean; });
  }

  double find_residual() {
    apply(best_, residual_);
    for_each_state(size_, [&](int64_t i) { residual_[i] = b_[i] / unit_ - residual_[i]; });
    return extent_of(residual_.data(), nullptr, size_).magnitude();
  }

  const Model& matrix_;
  const double discount_;
  const bool deflates_;
  const double* b_;
  const int64_t size_ = matrix_.states();
  // b is divided by this, so that no square overflows.
  const double unit_ = extent_of(b_, nullptr, size_).magnitude();
  std::vector<double> best_ = std::vector<double>(size_), residual_ = best_;
  double products_ = 0;
};

}  // namespace

bool ChainSolver::iterate_or_factor(const Model& matrix, bool deflates, double* b,
                                    double accuracy) {
  const auto factor = [&](auto method, double sweeps) {
    if (!chain_.stored()) return false;
    factors_ = method(chain_, discount_, budget_for(chain_, sweeps));
    work_ += factors_ ? factors_->work : 0;
    return factors_ != nullptr;
  };
  const auto eliminate = [&](double sweeps) {
    return elimination_won_ = factor(factor_band, sweeps) || factor(factor_sparse, sweeps);
  };
  if (extent_of(b, nullptr, chain_.states()).magnitude() == 0) return true;
  if (factors_ || (elimination_won_ && eliminate(4 * sweeps_))) return false;
  const bool first_of_short_rows = work_ == 0 && chain_.rows->mean_length() < 4;
  if (first_of_short_rows ? eliminate(32) : factor(factor_band, 32)) return false;

  Iterate iterate(matrix, discount_, deflates, b);
  for (; !iterate.bicgstab(accuracy, sweeps_) && !eliminate(4 * sweeps_); sweeps_ *= 3) {
    if (sweeps_ > kMostSweeps || iterate.sweep(accuracy, sweeps_ / 2)) break;
  }
  work_ += iterate.work();
  if (!factors_) iterate.write(b);
  return !factors_;
}

void ChainSolver::eliminate() {
  if (factors_) return;
  factors_ = factor_sparse(chain_, discount_, budget_for(chain_, 1e5 + 1e11 / chain_.work()));
}

// The solution is a ratio of sums of products with one probability from each row (the matrix-tree
// theorem). So changing a row by some share changes it by at most twice that, and elimination
// changes a row by a few roundings for each of its entries in the factors.
double ChainSolver::relative_error() const {
  if (!factors_) return INFINITY;
  const double stored = (chain_.rows->traits().roundings + 2.0) * chain_.states();
  return 2 * kRoundoff * (stored + 6.0 * factors_->entries);
}

double ChainSolver::solve(double* b, double accuracy, bool deflates, const Model* transposed) {
  if (!iterate_or_factor(transposed ? *transposed : chain_, deflates, b, accuracy)) {
    transposed ? factors_->solve_transposed(b) : factors_->solve(b);
    return 0;
  }
  const double mean = extent_of(b, nullptr, chain_.states()).sum / chain_.states();
  return deflates ? discount_ * mean / (1 - discount_) : 0;
}

}  // namespace fastrl
