// The pool and the shared buffer, from many threads at once. Built with ThreadSanitizer.

#include <atomic>
#include <numeric>
#include <stdexcept>
#include <thread>

#include "base/matrix.h"
#include "base/threads.h"
#include "check.h"
#include "replay/shared.h"

namespace fastrl {
namespace {

template <class Body>
void on_threads(int count, Body body) {
  std::vector<std::thread> threads;
  for (int index = 0; index < count; ++index) threads.emplace_back(body, index);
  for (std::thread& thread : threads) thread.join();
}

void use_the_pool(int caller) {
  CHECK(Matrix::identity(9)[8][8] == 1);  // Its memory is kept until this thread ends.
  std::vector<int64_t> squares(1000);
  for (int round = 0; round < 500; ++round) {
    if (caller == 0 && round % 20 == 0) set_num_threads(1 + round / 20 % 5);
    if (round % 50 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(2));  // To sleep.
    parallel_for(10, 1, [&](int64_t outer, int64_t) {
      parallel_for(100, 30, [&](int64_t begin, int64_t end) {
        for (int64_t i = 100 * outer + begin; i < 100 * outer + end; ++i)
          squares[i] = i * i + round;
      });
    });
    CHECK(std::accumulate(squares.begin(), squares.end(), int64_t{0}) == 332833500 + 1000 * round);

    try {
      parallel_for(8, 1, [](int64_t block, int64_t) {
        if (block >= 3) throw std::runtime_error(std::to_string(block));
      });
      CHECK(false);
    } catch (const std::runtime_error& error) {
      CHECK(error.what() == std::string("3"));
    }
  }
}

// An observation is a stack of frames, each filled with its own number.
constexpr int kFrames = 3, kWords = 256, kStack = kFrames * kWords;

void act(fastrl_replay& buffer, int64_t actor) {
  std::vector<int64_t> screens(kStack + kWords);
  const uint8_t no = 0;
  for (int64_t t = 0; t < 1500; ++t) {
    const int64_t action = 10'000 * actor + t;
    for (size_t i = 0; i < screens.size(); ++i) screens[i] = action + i / kWords;
    const void* columns[] = {screens.data(), screens.data() + kWords, &action};
    const double reward = 1;
    const uint8_t ends = t % 17 == 0;
    buffer.add({1, columns, &reward, &ends, &no});
  }
}

// A batch of 256 is large enough to be gathered by the pool.
void learn(fastrl_replay& buffer, int size, bool interruptibly) {
  std::vector<int64_t> obs(size * kStack), next_obs(obs), action(size), ids(size);
  std::vector<float> reward(size), weights(size);
  const std::vector<double> errors(size, 0.5);
  void* const columns[] = {obs.data(), next_obs.data(), action.data()};
  fastrl_batch batch{};
  batch.size = size, batch.columns = columns, batch.beta = 0.4;
  batch.reward = reward.data(), batch.ids = ids.data(), batch.weights = weights.data();
  while (buffer.size() == 0) std::this_thread::yield();
  for (int round = 0; round < 4000 / size; ++round) {
    interruptibly ? buffer.sample_interruptibly(batch) : buffer.sample(batch);
    for (int i = 0; i < size; ++i) {
      CHECK(obs[i * kStack] == action[i]);
      CHECK(next_obs[(i + 1) * kStack - 1] == action[i] + int(reward[i]) + kFrames - 1);
    }
    buffer.update_priorities(size, ids.data(), errors.data());
    buffer.freeze();
    buffer.thaw();
  }
}

void share_a_buffer() {
  ReplayOptions options;
  options.capacity = 200, options.n_step = 3, options.discount = 1;
  options.observation = {{kStack * sizeof(int64_t), kFrames}};
  options.other_bytes = {sizeof(int64_t)};
  options.priority = PriorityRule{0.6, 1e-6};
  options.resets = Resets::kInferred;  // The actors' steps interleave.
  fastrl_replay buffer(options, seeded(0));
  on_threads(5, [&](int index) {
    index < 2 ? act(buffer, index) : learn(buffer, index == 2 ? 8 : 256, index == 4);
  });
  CHECK(buffer.size() == options.capacity);
}

}  // namespace
}  // namespace fastrl

int main() {
  fastrl::set_num_threads(4);
  fastrl::on_threads(3, fastrl::use_the_pool);
  fastrl::set_num_threads(4);
  fastrl::share_a_buffer();
  std::puts("The pool and the shared buffer passed.");
}
