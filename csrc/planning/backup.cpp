#include "planning/backup.h"

#include <numeric>

#include "base/errors.h"
#include "base/interrupt.h"

#define FASTRL_KERNELS "planning/backup_simd.h"
#include "base/each_level.h"

namespace fastrl {
namespace {

// Room for a block's Q-values, on the stack unless a state has very many actions.
template <class T>
class Scratch {
 public:
  explicit Scratch(int64_t count) {
    if (count > kLocal) heap_ = Array<T>(count);
    local_[0] = 0;  // Silences a false warning about an uninitialised read.
  }
  T* data() { return heap_.size() ? heap_.data() : local_; }

 private:
  static constexpr int64_t kLocal = 2048;
  Array<T> heap_;
  T local_[kLocal];
};

// The Q-values of any pairs, from one vector of values. Shared rows are summed once, up front.
class Scorer {
 public:
  Scorer(const Model& model, const double* values, double discount, bool rewarded)
      : model_(model),
        operands_{values, discount, rewarded && model.stored() ? model.rewards->data() : nullptr,
                  rewarded} {
    if (!values) return;
    const Rows& rows = *model.rows;
    precomputed_ = rows.precompute(values, discount);
    operands_.precomputed = precomputed_.data();
    if (!model.pairs->share_rows()) return;
    shared_ = Array<double>(rows.count);
    parallel_for(rows.count, grain_for(rows.row_cost()), [&](int64_t begin, int64_t end) {
      rows.score({values, discount, nullptr}, {begin, end - begin}, &shared_[begin]);
    });
  }

  // How many states make a block.
  int64_t grain() const {
    const double length = shared_.size() || !operands_.values ? 0 : model_.rows->row_cost();
    return grain_for((length + 2) * model_.pairs->count() / model_.states());
  }

  void operator()(RowList pairs, double* q) const {
    const double* rewards = operands_.rewards;
    if (!operands_.values) {
      for (int64_t i = 0; i < pairs.count; ++i) q[i] = rewards[pairs[i]];
    } else if (shared_.size()) {
      const int32_t* row_of = &model_.pairs->row_of[pairs.begin];
      for (int64_t i = 0; i < pairs.count; ++i) {
        q[i] = shared_[row_of[i]] + (rewards ? rewards[pairs.begin + i] : 0);
      }
    } else {
      model_.rows->score(operands_, pairs, q);
    }
  }

  // The same for some states of a chain that was made from the model.
  void of_chain(const Model& chain, RowList states, double* q) const {
    chain.rows->score({operands_.values, operands_.discount, chain.rewards->data()}, states, q);
  }

 private:
  const Model& model_;
  Operands operands_;
  Array<double> shared_, precomputed_;
};

auto maximiser(bool choosing) {
  return choosing ? FASTRL_DISPATCH(maximise<true>) : FASTRL_DISPATCH(maximise<false>);
}

void back_up_all(const Pairs& pairs, const Scorer& score, int64_t begin, int64_t end, double* out,
                 int32_t* choices) {
  if (pairs.actions == 1) {
    if (choices) std::fill(choices + begin, choices + end, 0);
    return score({begin, end - begin}, out + begin);
  }
  const auto reduce = maximiser(choices);
  // A few states at a time, so that their Q-values stay in the first-level cache.
  const int64_t step = 1 + 512 * (end - begin) / (pairs.begin(end) - pairs.begin(begin));
  for (int64_t from = begin; from < end; from += step) {
    const int64_t to = std::min(end, from + step), count = pairs.begin(to) - pairs.begin(from);
    Scratch<double> q(count);
    score({pairs.begin(from), count}, q.data());
    reduce(pairs, from, to, q.data(), out, choices);
  }
}

// A backup of a block of states that scores only the contenders: pairs that could be the best.
class Contest {
 public:
  Contest(const Model& model, const Scorer& score, ActionElimination& elimination, int64_t begin,
          int64_t end)
      : model_(model), score_(score), elimination_(elimination), begin_(begin), end_(end) {}

  void run(bool first_time, double* out, int32_t* choices) {
    // Picking a short row out of memory takes as long as reading four in turn.
    const int64_t most = model_.rows->mean_length() < kLongRow ? count_ / 4 : count_ - 1;
    if (first_time || list_contenders() > most) return score_all(out, choices);
    score_listed();
    const int64_t* listed = listed_.data();
    const double* q = q_.data();
    for (int64_t state = begin_, from = 0; state < end_; from = ends_.data()[state++ - begin_]) {
      const int64_t to = ends_.data()[state - begin_];
      int32_t position;
      out[state] = baseline::largest_of_few<true>(q + from, to - from, &position);
      for (int64_t i = from; i < to; ++i) safe_until_[listed[i]] = safe_until(out[state] - q[i]);
      if (choices) choices[state] = listed[from + position] - pairs_.begin(state);
    }
  }

 private:
  double safe_until(double gap) const { return (drift_ + gap) * (1 - 1e-9); }

  int64_t list_contenders() {
    int64_t *listed = listed_.data(), contenders = 0;
    for (int64_t state = begin_, pair = first_; state < end_; ++state) {
      for (const int64_t last = pairs_.end(state); pair < last; ++pair) {
        listed[contenders] = pair;
        contenders += !(safe_until_[pair] > drift_);
      }
      ends_.data()[state - begin_] = contenders;
    }
    return contenders;
  }

  void score_all(double* out, int32_t* choices) {
    const double* q = q_.data();
    score_({first_, count_}, q_.data());
    maximiser(choices)(pairs_, begin_, end_, q, out, choices);
    for (int64_t state = begin_, pair = first_; state < end_; ++state) {
      const double best = out[state];
      for (const int64_t last = pairs_.end(state); pair < last; ++pair) {
        safe_until_[pair] = safe_until(best - q[pair - first_]);
      }
    }
  }

  // The pairs that a policy follows are read from its chain, and only their rivals from the model.
  void score_listed() {
    const int64_t *listed = listed_.data(), *ends = ends_.data(), count = ends[end_ - begin_ - 1];
    const FollowedPolicy* followed = elimination_.followed;
    if (!followed) return score_({first_, count, listed}, q_.data());
    const auto for_each_listed = [&](const auto& visit) {
      for (int64_t state = begin_, i = 0; state < end_; ++state) {
        const int64_t own = pairs_.begin(state) + followed->choices()[state];
        for (; i < ends[state - begin_]; ++i) visit(state - begin_, i, listed[i] != own);
      }
    };
    Scratch<int64_t> rivals(count + 1);
    int64_t* rival = rivals.data();
    for_each_listed(
        [&](int64_t, int64_t i, bool is_rival) { *rival = listed[i], rival += is_rival; });
    Scratch<double> rival_q(count), own_q(end_ - begin_);
    score_({first_, rival - rivals.data(), rivals.data()}, rival_q.data());
    score_.of_chain(followed->chain(), {begin_, end_ - begin_}, own_q.data());
    double *q = q_.data(), *next = rival_q.data(), *own = own_q.data();
    for_each_listed([&](int64_t state, int64_t i, bool is_rival) {
      q[i] = *(is_rival ? next : own + state), next += is_rival;
    });
  }

  const Model& model_;
  const Pairs& pairs_ = *model_.pairs;
  const Scorer& score_;
  ActionElimination& elimination_;
  double* const safe_until_ = elimination_.safe_until.data();
  const double drift_ = elimination_.drift;
  const int64_t begin_, end_, first_ = pairs_.begin(begin_), count_ = pairs_.begin(end_) - first_;
  Scratch<int64_t> listed_{count_};
  Scratch<int64_t> ends_{end_ - begin_};  // Of each state's part of the list.
  Scratch<double> q_{count_};
};

// Merges the summaries of the blocks in a fixed order, whatever the number of threads.
template <class Body>
SweepSummary reduce_blocks(int64_t count, int64_t grain, const Body& body) {
  if (2 * count < 3 * grain) return body(0, count);  // Too little for a second thread.
  std::vector<SweepSummary> parts(count_blocks(count, grain));
  parallel_for(count, grain,
               [&](int64_t begin, int64_t end) { parts[begin / grain] = body(begin, end); });
  SweepSummary whole;
  for (const SweepSummary& part : parts) {
    whole.values.merge(part.values);
    whole.change.merge(part.change);
  }
  return whole;
}

// Of the states from `begin` to `end`. Null values `before` stand for zeros.
SweepSummary summarise(const double* before, const double* after, int64_t begin, int64_t end) {
  const auto block_extent = FASTRL_DISPATCH(block_extent);
  return {block_extent(after + begin, nullptr, end - begin),
          block_extent(after + begin, before ? before + begin : nullptr, end - begin)};
}

SweepSummary require_no_overflow(const SweepSummary& swept) {
  if (std::isnan(swept.values.sum) || !std::isfinite(swept.values.magnitude())) {
    fail<ValueError>("rewards: the values overflow float64; use smaller units");
  }
  return swept;
}

// E[values] - from over one row, with the sum of its terms' sizes.
struct Change {
  void add(double term) { sum += term, size += std::abs(term), ++terms; }

  double sum = 0, size = 0;
  int64_t terms = 0;
};

Change mean_change(const SparseRows& rows, int64_t row, const double* values, double from) {
  Change change;
  change.add(-rows.exit_of(row) * from);
  for (int64_t k = rows.begin(row); k < rows.end(row); ++k) {
    change.add(rows.probability[k] * (values[rows.next[k]] - from));
  }
  return change;
}

Change mean_change(const DenseRows& rows, int64_t row, const double* values, double from) {
  Change change;
  const DenseRows::Row given = rows.rows[row];
  for (int64_t k = 0; k < rows.columns; ++k) {
    change.add(given.probability[k] * given.scale * (values[k] - from));
  }
  rows.require_unchanged(row);
  return change;
}

}  // namespace

bool ActionElimination::suits(const Model& model) {
  const Pairs& pairs = *model.pairs;
  return model.stored() && !pairs.share_rows() && pairs.count() >= 3 * pairs.states &&
         model.rows->mean_length() >= 8;
}

void ActionElimination::track(const Model& model, const double* values, double discount,
                              double rounding) {
  if (last_input.size()) {
    Extent moved = extent_of(values, last_input.data(), model.states());
    if (model.rows->traits().terminates) moved.merge({0, 0, 0});
    drift += discount * moved.span() + 4 * (rounding + kRoundoff * moved.magnitude());
  } else {
    last_input = Array<double>(model.states());
  }
  std::copy_n(values, model.states(), last_input.data());
}

Extent extent_of(const double* a, const double* b, int64_t count) {
  const auto block_extent = FASTRL_DISPATCH(block_extent);
  const auto body = [&](int64_t begin, int64_t end) {
    return SweepSummary{block_extent(a + begin, b ? b + begin : nullptr, end - begin), {}};
  };
  return reduce_blocks(count, 1 << 15, body).values;
}

void require_finite(const char* name, const double* values, int64_t count) {
  if (std::isfinite(extent_of(values, nullptr, count).sum)) return;
  for (int64_t i = 0; i < count; ++i) {
    if (std::isfinite(values[i])) continue;
    fail<ValueError>(name, ": must be finite, not ", values[i], " at state ", i);
  }
}

SweepSummary backup(const Model& model, const double* values, double discount, double* out,
                    int32_t* choices, ActionElimination* elimination) {
  if (!values && !model.stored()) {
    return backup(model, std::vector<double>(model.states()).data(), discount, out, choices);
  }
  const Pairs& pairs = *model.pairs;
  const bool first_time = elimination && !elimination->safe_until.size();
  if (first_time) elimination->safe_until = Array<double>(pairs.count());

  const Scorer score(model, values, discount, true);
  const auto body = [&](int64_t begin, int64_t end) {
    if (elimination) {
      Contest(model, score, *elimination, begin, end).run(first_time, out, choices);
    } else {
      back_up_all(pairs, score, begin, end, out, choices);
    }
    return summarise(values, out, begin, end);
  };
  return require_no_overflow(reduce_blocks(pairs.states, score.grain(), body));
}

SweepSummary soft_backup(const Model& model, const double* values, double discount,
                         double temperature, double* out, int32_t* choices, double* probabilities) {
  const Pairs& pairs = *model.pairs;
  const Scorer score(model, values, discount, true);
  const auto body = [&](int64_t begin, int64_t end) {
    const int64_t first = pairs.begin(begin);
    score({first, pairs.begin(end) - first}, probabilities + first);
    maximiser(true)(pairs, begin, end, probabilities + first, out, choices);
    FASTRL_DISPATCH(soften)(pairs, begin, end, temperature, choices, probabilities, out);
    return summarise(values, out, begin, end);
  };
  return require_no_overflow(reduce_blocks(pairs.states, 1 + score.grain() / 2, body));
}

SweepSummary gauss_seidel(const Model& model, double* values, double discount, int32_t* choices,
                          bool last_first) {
  const Pairs& pairs = *model.pairs;
  const double* rewards = model.stored() ? model.rewards->data() : nullptr;
  const int64_t between_checks = 64 * grain_for(model.rows->mean_length() * pairs.actions);
  SweepSummary swept;
  for (int64_t done = 0, next_check = between_checks; done < pairs.states; ++done) {
    if (done == next_check) check_interrupt(), next_check += between_checks;
    const int64_t state = last_first ? pairs.states - 1 - done : done;
    const int64_t first = pairs.begin(state), count = pairs.end(state) - first;
    Scratch<double> room(count);
    double* q = room.data();
    if (pairs.share_rows()) {
      for (int64_t i = 0; i < count; ++i) {
        model.rows->score({values, discount, nullptr}, {pairs.row(first + i), 1}, q + i);
        q[i] += rewards[first + i];
      }
    } else {
      model.rows->score({values, discount, rewards, true}, {first, count}, q);
    }
    const double best = baseline::largest_of_few<true>(q, count, choices + state);
    swept.values.merge({best, best, best});
    swept.change.merge({best - values[state], best - values[state], 0});
    values[state] = best;
  }
  return require_no_overflow(swept);
}

void score_pairs(const Model& model, const double* values, double discount, bool rewarded,
                 double* out) {
  const Scorer score(model, values, discount, rewarded);
  parallel_for(model.states(), score.grain(), [&](int64_t begin, int64_t end) {
    const int64_t first = model.pairs->begin(begin);
    score({first, model.pairs->begin(end) - first}, out + first);
  });
}

void advantages(const Model& model, const double* values, double* out, double* error) {
  const Pairs& pairs = *model.pairs;
  const auto* dense = dynamic_cast<const DenseRows*>(model.rows.get());
  const std::shared_ptr<const SparseRows> rows = dense ? nullptr : model.rows->sparse();
  const double stored = dense ? dense->traits().roundings : rows->roundings;
  const int64_t grain = grain_for(model.rows->mean_length() * pairs.count() / pairs.states);
  parallel_for(pairs.states, grain, [&](int64_t begin, int64_t end) {
    for (int64_t state = begin; state < end; ++state) {
      for (int64_t pair = pairs.begin(state); pair < pairs.end(state); ++pair) {
        const int64_t row = pairs.row(pair);
        const auto [sum, size, terms] = dense ? mean_change(*dense, row, values, values[state])
                                              : mean_change(*rows, row, values, values[state]);
        const double reward = std::abs((*model.rewards)[pair]);
        const double underflow = size + reward > 0 ? (terms + 8) * kLeastDouble : 0;
        const double roundings = (stored + terms + 8) * size + 4 * reward;
        out[pair] = (*model.rewards)[pair] + sum;
        error[pair] = 1.01 * kRoundoff * roundings + underflow;
      }
    }
  });
}

}  // namespace fastrl
