#include "tabular/action_values.h"

#include <numeric>

namespace fastrl::tabular {

// A mask may differ between visits to a state, so what it hides is kept for when it comes back.
void ActionValues::apply_mask(int64_t state, const uint8_t* mask) {
  for (int layer = 0; layer < layers_; ++layer) {
    const int64_t first = (layer * states + state) * actions;
    double *values = table + first, *hidden = masked_values + first;
    for (int64_t a = 0; a < actions; ++a) {
      if ((mask[a] != 0) == (values[a] != kForbidden)) continue;
      const double shown = mask[a] ? hidden[a] : kForbidden;
      hidden[a] = mask[a] ? 0 : values[a];
      values[a] = shown;
    }
  }
}

int64_t ActionValues::choose_greedily(int64_t state, const uint8_t* mask) const {
  int64_t chosen = kNoAction;
  double best = kForbidden;
  for (int64_t a = 0; a < actions; ++a) {
    if (mask && !mask[a]) continue;
    double value = 0;
    for (int layer = 0; layer < layers_; ++layer) {
      const int64_t i = (layer * states + state) * actions + a;
      value += (mask ? entry(i) : table[i]) / layers_;
    }
    if (std::isnan(value)) fail<ValueError>("q: state ", state, ", action ", a, " holds nan");
    if (value > best) best = value, chosen = a;
  }
  if (chosen == kNoAction) fail<ValueError>("q: state ", state, " allows no action");
  return chosen;
}

double ActionValues::expected_score(Row row) {
  const double* values = scores(row);
  double soft = best_value(values, actions);
  if (const double temperature = softmax_ ? now(exploration_.temperature, row) : 0) {
    const double total = weigh(values, temperature);
    soft = 0;
    for (int64_t a = 0; a < actions; ++a) {
      if (weights_[a] != 0) soft += weights_[a] / total * values[a];
    }
  }
  double sum = 0;
  int64_t allowed = 0;
  for (int64_t a = 0; a < actions; ++a) {
    if (values[a] != kForbidden) sum += values[a], ++allowed;
  }
  const double epsilon = now(exploration_.epsilon, row);
  return (1 - epsilon) * soft + epsilon * (sum / allowed);
}

// One of the actions that score at least `least`, each equally likely.
int64_t ActionValues::any_at_least(const double* scores, double least) {
  int64_t count = 0;
  bool unordered = false;
  for (int64_t a = 0; a < actions; ++a) {
    count += scores[a] >= least;
    unordered |= std::isnan(scores[a]);
  }
  if (!count || unordered || !std::isfinite(least)) fail_not_finite(episodes.steps);

  // Counts the actions before the chosen one, rather than branch on each.
  const int64_t skipped = count > 1 ? random.below(count) : 0;
  int64_t chosen = 0, passed = 0;
  for (int64_t a = 0; a < actions - 1; ++a) {
    passed += scores[a] >= least;
    chosen += passed <= skipped;
  }
  return chosen;
}

int64_t ActionValues::draw_from_softmax(Row row) {
  const double temperature = now(exploration_.temperature, row);
  const double* values = scores(row);
  if (temperature == 0) return any_best(values, actions);
  const double total = weigh(values, temperature);
  return pick_by_weight(weights_.data(), actions, total * random.uniform());
}

// Fills `weights_` with the softmax's numerators, and returns their sum.
double ActionValues::weigh(const double* scores, double temperature) {
  const double best = best_value(scores, actions);
  double total = 0;
  for (int64_t a = 0; a < actions; ++a) {
    total += weights_[a] = std::exp((scores[a] - best) / temperature);
  }
  if (!std::isfinite(total)) fail_not_finite(episodes.steps);
  return total;
}

const double* ActionValues::exploration_scores(Row row) {
  if (!formulas_.exploration) {
    for (int64_t a = 0; a < actions; ++a) {
      const bool untried =
          row.visits[a] < exploration_.optimistic_visits && row.values[a] > kForbidden;
      scores_[a] = untried ? exploration_.optimistic_value : row.values[a];
    }
    return scores_.data();
  }
  Formulas::Arguments frame{{}, row.values, episodes.steps, row.visits, scores_.data()};
  formulas_.exploration(frame, 0, actions);
  for (int64_t a = 0; a < actions; ++a) {
    if (row.values[a] == kForbidden || std::isfinite(scores_[a])) continue;
    fail<ValueError>("exploration: must be finite, as it enters the target, not ", scores_[a],
                     " for value ", row.values[a], ", visits ", row.visits[a], ", step ",
                     episodes.steps);
  }
  return scores_.data();
}

double ActionValues::now(const Schedule& schedule, Row row) const {
  if (!schedule.by_visits()) return schedule.now(episodes);
  return schedule.at(std::accumulate(row.visits, row.visits + actions, int64_t{0}));
}

}  // namespace fastrl::tabular
