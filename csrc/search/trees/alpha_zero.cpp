#include "search/trees/alpha_zero.h"

#include <deque>

#include "base/threads.h"

namespace fastrl::search {
namespace {

// Returns the cross-entropy of the softmax over the legal moves, and writes `share` of its
// gradient.
double policy_loss(const float* logits, const float* policy, int64_t moves, double share,
                   float* slopes) {
  double largest = -INFINITY, total = 0, loss = 0;
  for (int64_t m = 0; m < moves; ++m) {
    if (policy[m] != kIllegal) largest = std::max<double>(largest, logits[m]);
  }
  for (int64_t m = 0; m < moves; ++m) {
    total += slopes[m] = policy[m] == kIllegal ? 0 : std::exp(logits[m] - largest);
  }
  for (int64_t m = 0; m < moves; ++m) {
    if (policy[m] == kIllegal) continue;
    slopes[m] = share * (slopes[m] / total - policy[m]);
    loss += policy[m] * (largest - logits[m]);
  }
  return loss + std::log(total);
}

Array<float> rows_of(int64_t count, int64_t size, const char* what) {
  require_memory(4.0 * count * size, what);
  return Array<float>(count * size);
}

}  // namespace

AlphaZero::AlphaZero(const Game& game, const nn::Architecture& architecture, AlphaZeroOptions given)
    : options(std::move(given)),
      example_size(search::example_size(game)),
      player{nn::Perceptron(architecture),
             nn::Inputs(std::vector<int64_t>(game.observation_size), architecture.convolutions)},
      adam(architecture),
      examples(rows_of(options.capacity, example_size, "capacity: so many positions")),
      moves_(game.moves),
      values_(architecture, options.batch_size),
      slopes_(architecture, options.batch_size),
      gradient_(architecture),
      batch_(rows_of(options.batch_size, example_size, "batch_size: a batch of this size")) {
  player.inputs.standardise();  // With no moments yet it is blind, and so the same in any units.
}

void AlphaZero::learn(const Game& game, const int64_t* start, int64_t goal) {
  constexpr int64_t kMostAtOnce = 1024;
  for (;;) {
    if (games % options.train_every == 0 && measured < added) measure();
    for (; updates_due; --updates_due) check_interrupt(), update();
    if (games >= goal) return;
    const int64_t until_training = options.train_every - games % options.train_every;
    play(game, start, std::min({goal - games, until_training, kMostAtOnce}));
  }
}

// The games advance a turn at a time, so that threads end together and Ctrl-C is soon seen.
void AlphaZero::play(const Game& game, const int64_t* start, int64_t count) {
  const int64_t trained_on = games - games % options.train_every;
  const double length = trained_on ? 1.0 * measured / trained_on : options.play.time_limit;
  std::deque<SelfPlay> all;
  std::vector<SelfPlay*> running;
  for (int64_t g = games; g < games + count; ++g) {
    running.push_back(&all.emplace_back(game, start, player, options.play, length, first_seed + g));
  }
  for (;;) {
    running.erase(std::remove_if(running.begin(), running.end(), [](auto* g) { return g->over(); }),
                  running.end());
    if (running.empty()) break;
    check_interrupt();
    parallel_for(running.size(), 1, [&](int64_t g, int64_t) { running[g]->take_turn(); });
  }
  for (const SelfPlay& finished : all) {
    const std::vector<float>& rows = finished.examples();
    for (size_t first = 0; first < rows.size(); first += example_size) {
      std::copy_n(&rows[first], example_size, example(added++));
    }
  }
  games += count;
}

// Writes the first `count` entries of an example, as one of the symmetries rearranges it.
void AlphaZero::copy_example(int64_t id, int64_t form, int64_t count, float* row) {
  const float* entries = example(id);
  const int64_t* sources = &options.symmetries[form * example_size];
  for (int64_t i = 0; i < count; ++i) row[i] = entries[sources[i]];
}

// The units move before the weights do, so that those are fitted to the ones they will play in.
void AlphaZero::measure() {
  const int64_t seen = player.inputs.entries();
  const int64_t first = std::max(measured, added - options.capacity);
  // The examples take the symmetries in turn, as the network will see them in each.
  std::vector<float> observations((added - first) * seen);
  std::vector<const float*> rows;
  for (int64_t id = first; id < added; ++id) {
    float* row = &observations[(id - first) * seen];
    copy_example(id, id % forms_, seen, row);
    rows.push_back(row);
  }
  player.inputs.observe(rows);
  player.inputs.mute_constants(player.network);
  for (int64_t id = first; id < added; ++id) player.returns.add(example(id) + example_size - 1);
  updates_due += std::ceil(options.reuse * (added - measured) / options.batch_size);
  measured = added;
}

void AlphaZero::update() {
  // Early games are far weaker than later ones, so the older half is left out.
  constexpr int64_t kLeastWindow = 4096;
  const int64_t window = std::min({options.capacity, added, std::max(added / 2, kLeastWindow)});
  const int64_t rows = options.batch_size;
  Random draws = random;  // An update that throws has drawn nothing.
  for (int64_t r = 0; r < rows; ++r) {
    const int64_t id = added - 1 - draws.below(window);
    float* row = &batch_[r * example_size];
    copy_example(id, draws.below(forms_), example_size, row);
    player.inputs.write(row, values_, r);
  }
  player.network.forward(values_, 0, rows);

  double policy_total = 0, value_total = 0;
  for (int64_t r = 0; r < rows; ++r) {
    const float* policy = &batch_[r * example_size + player.inputs.entries()];
    const float* outputs = values_.output(r);
    policy_total += policy_loss(outputs, policy, moves_, 1.0 / rows, slopes_.output(r));
    const double target = (policy[moves_] - player.returns.mean[0]) * player.returns.scale(0);
    const double error = outputs[moves_] - target;
    value_total += error * error / 2;
    slopes_.output(r)[moves_] = error / rows;
  }
  player.network.backward(values_, slopes_, 0, rows);
  gradient_.set_gradient(values_, slopes_, rows);
  if (!std::isfinite(gradient_.dot(gradient_))) {
    fail<ValueError>("learning_rate: the gradient has overflowed, so lower it");
  }

  const UninterruptedScope whole;
  const bool by_steps = options.learning_rate.clock == Schedule::Clock::kSteps;
  const double rate = options.learning_rate.at(by_steps ? added : games);
  player.network.mix(1 - rate * options.weight_decay, gradient_, 0);  // As AdamW has it.
  adam.step({rate, 1e-8, ++updates}, gradient_, player.network);
  random = draws;
  losses[0] += 1, losses[1] += policy_total / rows, losses[2] += value_total / rows;
}

}  // namespace fastrl::search
