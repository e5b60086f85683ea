// A game, through the one callback that fastrl/search/trees/_game_loop.py compiles for it.
#pragma once

#include <algorithm>

#include "base/callback.h"
#include "base/errors.h"
#include "base/memory.h"
#include "base/random.h"

namespace fastrl::search {

// What a move or a roll-out came to, and what the game has said of the moves in a state.
struct Answer {
  double reward;  // To the player who was to move.
  int64_t over;
  int64_t sign;  // -1 if the move passed the turn, and else 1.
  int64_t moves;
  int64_t by_chance;  // Whether the listed moves are chance's.
};

struct GameFrame : Frame {
  int64_t* state;  // As words, whatever its type.
  int64_t* moves;
  double* probabilities;
  float* observation;
  Random* random;
  Answer* answer;
};

struct Game {
  Callback<GameFrame> serve;  // It takes a request and its argument in place of a range.
  int64_t state_size, moves, observation_size;
};

// A state for one thread to play on from. What the game's functions raise passes through.
class Position {
 public:
  Position(const Game& game, Random& random) : game(game), random(random) {}
  Position(const Position&) = delete;

  const int64_t* state() const { return state_.data(); }
  void set(const int64_t* state) {
    std::copy_n(state, game.state_size, state_.data());
    chance_streak_ = 0;
  }

  const Answer& play(int64_t move) { return ask(kPlay, move); }

  // Plays at random, for at most |most| moves. If that is negative, the game must end within them.
  double roll_out(int64_t most) { return ask(kRollOut, most).reward; }

  const float* observe() { return ask(kObserve, 0), observation_.data(); }

  // Fills `moves` with the legal ones, in increasing order, and returns their count. Fewer than
  // `least` are an error. If they are `by_chance`, it also fills their `probabilities`.
  int64_t list_moves(int64_t least = 1) {
    ask(kListMoves, least);
    chance_streak_ = by_chance() ? chance_streak_ + 1 : 0;
    if (chance_streak_ > kLongestStreak) fail<ValueError>("chance: never lets a player move");
    return answer_.moves;
  }
  bool by_chance() const { return answer_.by_chance; }

  const Game game;
  Random& random;
  Array<int64_t> moves{game.moves};
  Array<double> probabilities{game.moves};

 private:
  enum Request { kPlay, kListMoves, kObserve, kRollOut };
  static constexpr int64_t kLongestStreak = 100'000;

  const Answer& ask(Request request, int64_t argument) {
    game.serve(frame_, request, argument);
    return answer_;
  }

  Array<int64_t> state_{game.state_size};
  Array<float> observation_{game.observation_size};
  Answer answer_{};
  GameFrame frame_{{},      state_.data(), moves.data(), probabilities.data(), observation_.data(),
                   &random, &answer_};
  int64_t chance_streak_ = 0;
};

// An index below `count`, drawn in proportion to weight(index). Those come to `total`.
template <class Weight>
int64_t draw(Random& random, int64_t count, double total, Weight weight) {
  double left = total * random.uniform();
  int64_t drawn = 0;
  for (int64_t i = 0; i < count && left >= 0; ++i) {
    if (weight(i) > 0) drawn = i, left -= weight(i);
  }
  return drawn;
}

}  // namespace fastrl::search
