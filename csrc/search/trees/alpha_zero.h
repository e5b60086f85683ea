// AlphaZero (Silver and others, 2018): rounds of self-play, each followed by training.
#pragma once

#include "learning/schedule.h"
#include "nn/adam.h"
#include "search/trees/self_play.h"

namespace fastrl::search {

struct AlphaZeroOptions {
  SelfPlayOptions play;
  int64_t train_every;  // In games.
  int64_t batch_size, capacity;
  double reuse;  // The examples drawn for each new one.
  double weight_decay;
  Schedule learning_rate;
  // A row for each symmetry, with the entry of an example that takes the place of each.
  std::vector<int64_t> symmetries;
};

class AlphaZero {
 public:
  AlphaZero(const Game& game, const nn::Architecture& architecture, AlphaZeroOptions options);

  // Plays and trains until `games` is `goal`. If it throws, the unfinished games are dropped. Each
  // has a seed of its own, so the next call plays them again to the same effect.
  void learn(const Game& game, const int64_t* start, int64_t goal);

  const AlphaZeroOptions options;
  const int64_t example_size;
  Player player;
  nn::Adam adam;
  Array<float> examples;  // (capacity, example_size). Example i is in the row i % capacity.

  uint64_t first_seed = 0;
  Random random{};                             // For the batches.
  int64_t games = 0, added = 0, measured = 0;  // The last two count examples.
  int64_t updates = 0, updates_due = 0;
  std::vector<double> losses{0, 0, 0};  // Sums of 1, the policy's and the value's, over updates.

 private:
  void play(const Game& game, const int64_t* start, int64_t count);
  void measure();
  void update();
  void copy_example(int64_t id, int64_t form, int64_t count, float* row);
  float* example(int64_t id) { return &examples[id % options.capacity * example_size]; }

  const int64_t moves_;
  const int64_t forms_ = options.symmetries.size() / example_size;
  nn::Activations values_, slopes_;
  nn::Perceptron gradient_;
  Array<float> batch_;  // (batch_size, example_size)
};

}  // namespace fastrl::search
