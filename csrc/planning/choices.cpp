#include "planning/choices.h"

#include <cmath>

#include "base/errors.h"
#include "base/threads.h"

namespace fastrl {
namespace {

struct RewardCheck {
  bool feasible;
  bool valid;
};

}  // namespace
}  // namespace fastrl

#define FASTRL_KERNELS "planning/choices_simd.h"
#include "base/each_level.h"

namespace fastrl {
namespace {

// The Q-values of runs of choices, for one thread.
class ChoiceScorer {
 public:
  explicit ChoiceScorer(const ChoiceRows& rows) : rows_(rows) {}

  // out[i] = reward(level, shock, begin + i) + future[i], for i < count.
  void operator()(int64_t level, int64_t shock, int64_t begin, int64_t count, const double* future,
                  double* out) {
    frame_.level = level, frame_.shock = shock, frame_.out = out;
    if (!rows_.reward.attempt(frame_, begin, begin + count)) {
      throw CallbackFailed(frame_.failure, "reward: raised this at " + place());
    }
    const RewardCheck check = add_future_(out, future, count);
    if (!check.valid) {
      const double* bad = std::find_if(out, out + count, [](double q) { return !(q < INFINITY); });
      fail<ValueError>("reward: is ", *bad > 0 ? "inf" : "nan", " at ", place(), ", choice ",
                       begin + (bad - out), "; it must be finite, or -inf to forbid the choice");
    }
    if (!check.feasible && count == rows_.levels) {
      fail<ValueError>("reward: is -inf for every choice at ", place(),
                       "; allow one, or leave the level out");
    }
  }

 private:
  std::string place() const { return concat("level ", frame_.level, ", shock ", frame_.shock); }

  const ChoiceRows& rows_;
  ChoiceRows::Arguments frame_{};
  const decltype(&baseline::add_future) add_future_ = FASTRL_DISPATCH(add_future);
};

// Divide and conquer over the levels of one shock, which takes about log2(levels) rewards for each.
// The choices may rise or fall with the level.
class MonotoneSearch {
 public:
  MonotoneSearch(const ChoiceRows& rows, int64_t shock, const double* future)
      : score_(rows), levels_(rows.levels), shock_(shock), future_(future) {}

  // `choices` and `out` have an item for each level, `stride` apart.
  void run(double* out, int32_t* choices, int64_t stride) {
    for (int64_t level = 0; level < levels_; ++level) best_[level].choice = choices[level * stride];
    choose(0, 0, levels_ - 1);
    choose(levels_ - 1, 0, levels_ - 1);
    choose_between(0, levels_ - 1);
    for (int64_t level = 0; level < levels_; ++level) {
      out[level * stride] = best_[level].value;
      choices[level * stride] = best_[level].choice;
    }
  }

 private:
  struct Best {
    double value;
    int64_t choice;
  };

  void choose_between(int64_t below, int64_t above) {
    if (above - below < 2) return;
    const int64_t middle = (below + above) / 2;
    const auto [first, last] = std::minmax(best_[below].choice, best_[above].choice);
    choose(middle, first, last);
    choose_between(below, middle);
    choose_between(middle, above);
  }

  void choose(int64_t level, int64_t first, int64_t last) {
    const int64_t old = best_[level].choice;
    Best best = best_among(level, first, last);
    if (old < first || old > last) {
      if (const Best kept = best_among(level, old, old); kept.value > best.value) best = kept;
    }
    best_[level] = best.value > -INFINITY ? best : best_among(level, 0, levels_ - 1);
  }

  Best best_among(int64_t level, int64_t first, int64_t last) {
    score_(level, shock_, first, last + 1 - first, future_ + first, q_.data());
    const double* top = std::max_element(q_.data(), q_.data() + (last + 1 - first));
    return {*top, first + (top - q_.data())};
  }

  ChoiceScorer score_;
  const int64_t levels_, shock_;
  const double* future_;
  Array<double> q_{levels_};
  Array<Best> best_{levels_};
};

}  // namespace

ShockRows::ShockRows(int64_t levels, int64_t shocks, const double* matrix)
    : Rows(levels * shocks, levels * shocks),
      shocks(shocks),
      transposed(shocks * shocks + kCacheLine / sizeof(double)) {
  for (int64_t i = 0; i < transposed.size(); ++i) {
    transposed[i] = i < shocks * shocks ? matrix[i % shocks * shocks + i / shocks] : 0;
  }
}

// These rows are always shared among pairs, so they are scored in runs and without rewards.
void ShockRows::score(const Operands& operands, RowList rows, double* out) const {
  FASTRL_DISPATCH(score_shocks)(*this, operands, rows, out);
}

std::shared_ptr<const SparseRows> ShockRows::sparse() const {
  Array<int64_t> lengths(count + 1);
  std::fill(lengths.begin(), lengths.end(), shocks);
  const auto copy = std::make_shared<SparseRows>(std::move(lengths), columns);
  copy->roundings = traits().roundings;
  parallel_for(count, grain_for(shocks), [&](int64_t from, int64_t to) {
    for (int64_t row = from; row < to; ++row) {
      int64_t k = copy->begin(row);
      for (int64_t shock = row % shocks, next = 0; next < shocks; ++next) {
        copy->next[k] = row - shock + next;
        copy->probability[k] = transposed[next * shocks + shock];
        k += copy->probability[k] > 0;
      }
      copy->pad(row, k);
    }
  });
  return copy;
}

ChoiceRows::ChoiceRows(std::shared_ptr<const ShockRows> after)
    : Rows(after->count / after->shocks * after->count, after->count),
      after_choice(after),
      shocks(after->shocks),
      levels(columns / shocks) {}

Array<double> ChoiceRows::precompute(const double* values, double discount) const {
  Array<double> futures(columns);
  parallel_for(levels, grain_for(shocks * after_choice->row_cost()), [&](int64_t from, int64_t to) {
    Array<double> by_level((to - from) * shocks);
    after_choice->score({values, discount, nullptr}, {from * shocks, by_level.size()},
                        by_level.data());
    for (int64_t level = from, i = 0; level < to; ++level) {
      for (int64_t shock = 0; shock < shocks; ++shock)
        futures[shock * levels + level] = by_level[i++];
    }
  });
  return futures;
}

void ChoiceRows::score(const Operands& operands, RowList rows, double* out) const {
  ChoiceScorer score_choices(*this);
  Array<double> own_future(operands.precomputed ? 0 : levels);
  for (int64_t done = 0, run; done < rows.count; done += run) {
    const int64_t state = (rows.begin + done) / levels, first = (rows.begin + done) % levels;
    const int64_t shock = state % shocks;
    run = std::min(levels - first, rows.count - done);
    const double* future = own_future.data();
    if (operands.precomputed) {
      future = operands.precomputed + shock * levels + first;
    } else {  // Gauss-Seidel changes the values between states.
      for (int64_t i = 0; i < run; ++i) {
        after_choice->score(operands, {(first + i) * shocks + shock, 1}, &own_future[i]);
      }
    }
    if (operands.own_rewards) {
      score_choices(state / shocks, shock, first, run, future, out + done);
    } else {
      std::copy_n(future, run, out + done);
    }
  }
}

Model ChoiceRows::follow(const int32_t* choices) const {
  auto chain = std::make_shared<Pairs>(Pairs{columns, 1, {}, {}, Array<int32_t>(columns)});
  auto rewards = std::make_shared<Array<double>>(columns);
  parallel_for(levels, grain_for(8 * shocks), [&](int64_t from, int64_t to) {
    ChoiceScorer score_choices(*this);
    const double no_future = 0;
    for (int64_t level = from, state = from * shocks; level < to; ++level) {
      for (int64_t shock = 0; shock < shocks; ++shock, ++state) {
        score_choices(level, shock, choices[state], 1, &no_future, &(*rewards)[state]);
        chain->row_of[state] = choices[state] * shocks + shock;
      }
    }
  });
  return {chain, after_choice, rewards, {}};
}

void ChoiceRows::search(const double* values, double discount, double* out,
                        int32_t* choices) const {
  const Array<double> futures = precompute(values, discount);
  parallel_for(shocks, grain_for(search_work() / shocks), [&](int64_t from, int64_t to) {
    for (int64_t shock = from; shock < to; ++shock) {
      MonotoneSearch(*this, shock, &futures[shock * levels])
          .run(out + shock, choices + shock, shocks);
    }
  });
}

double ChoiceRows::search_work() const { return columns * (shocks + 40 + 4 * std::log2(levels)); }

std::shared_ptr<const Rows> ChoiceRows::select(RowList rows) const {
  return sparse()->select(rows);
}

std::shared_ptr<const SparseRows> ChoiceRows::sparse() const {
  fail<ValueError>("mdp: its rows are not stored; call materialize()");
}

}  // namespace fastrl
