// One game of AlphaZero against itself, and the examples that it leaves for training.
#pragma once

#include "nn/inputs.h"
#include "search/trees/tree.h"

namespace fastrl::search {

// The network's outputs are a logit for each move, and then a value in deviations of the returns.
struct Player {
  nn::Perceptron network;
  nn::Inputs inputs;
  nn::Moments returns{1};

  double value_of(float output) const { return returns.mean[0] + returns.deviation(0) * output; }
};

struct SelfPlayOptions {
  int64_t simulations;
  int64_t time_limit;  // In moves of the players.
  double exploration;  // In deviations of the returns.
  double noise, temperature;
  double opening;  // The most moves that are drawn at that temperature, in lengths of a usual game.
};

// An example is a row of floats: the observation, each move's share of the visits or kIllegal, and
// the return to the player about to move.
inline constexpr float kIllegal = -1;
inline int64_t example_size(const Game& game) { return game.observation_size + game.moves + 1; }

class SelfPlay {
 public:
  SelfPlay(const Game& game, const int64_t* start, const Player& player,
           const SelfPlayOptions& options, double usual_length, uint64_t seed);

  // Searches, and makes a move and any chance moves after it. The last sets the examples' returns.
  void take_turn();

  bool over() const { return over_; }
  const std::vector<float>& examples() const { return examples_; }

 private:
  struct Turn {
    double reward, sign;  // With those of the chance moves.
    double best_value,
        chosen_value;  // The search's, of its best move and of the one that was made.
    double trace;      // How much the rest of the game counts, from 0 to 1.
  };

  void search();
  void draw_noise();
  const Node& choose();
  const float* observe();
  void add_example();
  void play(int64_t move, Turn& turn);
  void let_chance_move(Turn& turn);
  void set_returns();

  const Player& player_;
  const SelfPlayOptions& options_;
  Random random_;
  const double opening_;  // In moves.
  Position position_;
  std::vector<int64_t> state_;
  bool over_ = false;
  Tree tree_;
  nn::Activations values_{player_.network.architecture, 1};
  std::vector<double> noise_;  // (moves,)
  std::vector<Turn> turns_;
  std::vector<float> examples_;
};

}  // namespace fastrl::search
