#include "search/trees/self_play.h"

#include <cfloat>

#include "base/interrupt.h"

namespace fastrl::search {
namespace {

// The logarithm of a gamma variate, by Marsaglia and Tsang (2000). The variate itself would
// underflow at a small shape.
double draw_log_gamma(Random& random, double shape) {
  const double d = shape + 2.0 / 3;  // For the shape plus 1, which the last term takes off again.
  for (;;) {
    double x;
    random.fill_normal(&x, 1);
    const double v = std::pow(1 + x / std::sqrt(9 * d), 3);
    if (v > 0 && std::log(1 - random.uniform()) < x * x / 2 + d * (1 - v + std::log(v))) {
      return std::log(d * v) + std::log(1 - random.uniform()) / shape;
    }
  }
}

}  // namespace

SelfPlay::SelfPlay(const Game& game, const int64_t* start, const Player& player,
                   const SelfPlayOptions& options, double usual_length, uint64_t seed)
    : player_(player),
      options_(options),
      random_(Random::from_seed(seed)),
      opening_(random_.uniform() * options.opening * usual_length),
      position_(game, random_),
      state_(start, start + game.state_size),
      noise_(game.moves) {
  Turn before_the_first{};
  position_.set(start);
  let_chance_move(before_the_first);
}

void SelfPlay::take_turn() {
  position_.set(state_.data());
  draw_noise();
  search();
  position_.set(state_.data());
  add_example();

  const Node &best = tree_.best(), &chosen = choose();
  const double trace = 1.0 * chosen.visits / best.visits;
  Turn& turn = turns_.emplace_back(Turn{0, 1, best.mean(), chosen.mean(), trace});
  play(chosen.move, turn);
  let_chance_move(turn);
  if (!over_ && int64_t(turns_.size()) >= options_.time_limit) over_ = true, turn.trace = 0;
  if (over_) set_returns();
}

// Dirichlet noise. Its concentration is that of AlphaZero's three games: about 10 over all moves.
void SelfPlay::draw_noise() {
  const int64_t count = position_.list_moves();
  const int64_t *const first = position_.moves.data(), *const end = first + count;
  double largest = -INFINITY, total = 0;
  for (auto* move = first; move < end; ++move) {
    largest = std::max(largest, noise_[*move] = draw_log_gamma(random_, 10.0 / count));
  }
  for (auto* move = first; move < end; ++move)
    total += noise_[*move] = std::exp(noise_[*move] - largest);
  for (auto* move = first; move < end; ++move) noise_[*move] /= total;
}

void SelfPlay::search() {
  // Until returns have varied they have no unit. The priors then only choose among equal values.
  const double unit = std::max(player_.returns.deviation(0), 1e-200);
  const PriorRule rule{options_.exploration * unit, true, options_.noise};
  for (int64_t left = options_.simulations; left;) {
    if (left % 16 == 0) check_interrupt();
    position_.set(state_.data());
    int64_t count;
    const int32_t leaf = tree_.descend(position_, rule, noise_.data(), count);
    left -= leaf != 0;  // Expanding the root is no visit to a move.
    if (leaf == Tree::kEnded) continue;

    player_.inputs.write(observe(), values_, 0);
    player_.network.forward(values_, 0, 1);
    const float* outputs = values_.output(0);
    const double value = player_.value_of(outputs[position_.game.moves]);
    if (!tree_.expand(leaf, position_.moves.data(), count, outputs, value)) {
      fail<ValueError>("learning_rate: the network's outputs have overflowed, so lower it");
    }
  }
}

const float* SelfPlay::observe() {
  const float* entries = position_.observe();
  const auto is_finite = [](float entry) { return std::isfinite(entry); };
  if (!std::all_of(entries, entries + position_.game.observation_size, is_finite)) {
    fail<ValueError>("observe: must return numbers that are finite in float32");
  }
  return entries;
}

void SelfPlay::add_example() {
  const Game& game = position_.game;
  const float* observation = observe();
  examples_.insert(examples_.end(), observation, observation + game.observation_size);
  examples_.insert(examples_.end(), game.moves + 1, kIllegal);
  float* policy = &examples_.back() - game.moves;
  double visits = 0;
  for (const Node& child : tree_) visits += child.visits;
  for (const Node& child : tree_) policy[child.move] = child.visits / visits;
}

// Drawn moves vary the games, but blur their outcomes, so they end with the opening.
const Node& SelfPlay::choose() {
  const Node *children = tree_.begin(), &best = tree_.best();
  if (options_.temperature == 0 || turns_.size() >= opening_) return best;
  const auto weight = [&](int64_t i) {
    return std::pow(1.0 * children[i].visits / best.visits, 1 / options_.temperature);
  };
  const int64_t count = tree_.end() - children;
  double total = 0;
  for (int64_t i = 0; i < count; ++i) total += weight(i);
  return children[draw(random_, count, total, weight)];
}

void SelfPlay::play(int64_t move, Turn& turn) {
  const Answer& answer = position_.play(move);
  turn.reward += turn.sign * answer.reward, turn.sign *= answer.sign;
  over_ = answer.over;
  std::copy_n(position_.state(), state_.size(), state_.data());
  tree_.keep(move);
}

void SelfPlay::let_chance_move(Turn& turn) {
  while (!over_) {
    const int64_t count = position_.list_moves();
    if (!position_.by_chance()) return;
    const auto probability = [&](int64_t i) { return position_.probabilities[i]; };
    play(position_.moves[draw(random_, count, 1, probability)], turn);
  }
}

// A position is worth what its best move is. The rest of the game corrects the search's estimate of
// that: in full after the best move, and less after a rarer one, as in Retrace (Munos and others,
// 2016). Exploration then leaves no bias, and rewards still reach far back in a long game.
void SelfPlay::set_returns() {
  const int64_t size = example_size(position_.game);
  double value = 0;
  for (int64_t t = turns_.size(); t-- > 0;) {
    const auto& [reward, sign, best_value, chosen_value, trace] = turns_[t];
    value = best_value + trace * (reward + sign * value - chosen_value);
    if (std::abs(value) > FLT_MAX)
      fail<ValueError>("play: a return of ", value, " is beyond float32");
    examples_[(t + 1) * size - 1] = value;
  }
}

}  // namespace fastrl::search
