#include "search/policies/rollouts.h"

#include <algorithm>
#include <cmath>

#include "base/interrupt.h"
#include "base/threads.h"

namespace fastrl::search {
namespace {

// Steps of different episodes overlap in the processor, where one episode's would wait in line.
constexpr int kMostLanes = 8;
// A deterministic policy easily walks in circles, so without a time limit this one is an error.
constexpr int64_t kLongestEpisode = 1'000'000;
// How long the threads work between two checks for Ctrl-C.
constexpr std::chrono::milliseconds kTimeSlice{10};
// If the last call took less than this, waking other threads would cost more than it saves.
constexpr std::chrono::microseconds kWorthSharing{20};

// The environment copies to allocate for one thread. If they are small, unused ones at the end keep
// its arrays off the cache lines that other threads write.
int64_t padded_count(const Environment& environment) {
  if (environment.needs_host) return 1;
  const Layout& layout = environment.layout;
  const bool small = layout.state_size + layout.observation_size + layout.actions < 1000;
  return kMostLanes + (small ? kCacheLine : 0);
}

}  // namespace

// One thread's episodes. Each has an environment copy, and a policy in the matching lane of a Pack.
// When an episode ends, its lane takes the next one that no thread has begun.
class alignas(kCacheLine) Rollouts::Worker {
 public:
  struct Work {
    const Jobs& jobs;
    const Outcomes& outcomes;
    int lanes;
    alignas(kCacheLine) std::atomic<int64_t> next{0};
  };

  explicit Worker(const Rollouts& owner)
      : network_(owner.network_),
        unlimited_(owner.time_limit_ == Copies::kNoLimit),
        copies_(std::make_shared<Environment>(owner.environment_), padded_count(owner.environment_),
                unlimited_ ? kLongestEpisode : owner.time_limit_) {
    packs_.emplace_back(network_);
    width_ = packs_[0].population.lanes;
  }

  bool busy() const { return running_; }
  Clock::duration worked{};

  void clear() {
    running_ = 0;
    worked = {};
  }

  // Steps until no episode is left, or for about kTimeSlice.
  void run_time_slice(Work& work) {
    const auto began = Clock::now();
    for (int lane = 0; lane < work.lanes; ++lane) {
      if (!is_running(lane)) begin(work, lane);
    }
    // A step may take nanoseconds or seconds, so the clock is read ever more rarely.
    for (int burst = 1; running_ && Clock::now() - began < kTimeSlice;
         burst = std::min(2 * burst, 64)) {
      for (int round = 0; round < burst && running_; ++round) step(work);
    }
    worked += Clock::now() - began;
  }

 private:
  bool is_running(int lane) const { return running_ >> lane & 1; }

  void begin(Work& work, int lane) {
    running_ &= ~(1u << lane);
    const int64_t episode = work.next++;
    if (episode >= work.jobs.count) return;
    copies_.seed(lane, work.jobs.seeds[episode]);
    copies_.reset(lane, lane + 1);
    while (int(packs_.size()) <= lane / width_) packs_.emplace_back(network_);
    const double* policy = work.jobs.policies + episode / work.jobs.repeats * network_.size();
    const double* first = copies_.vector_observation.data() + lane * network_.real_inputs();
    packs_[lane / width_].load(lane % width_, policy, first);
    episode_[lane] = episode;
    return_[lane] = 0;
    running_ |= 1u << lane;
  }

  void finish(const Outcomes& outcomes, int lane) {
    if (unlimited_ && copies_.age[lane] == kLongestEpisode && !copies_.terminated[lane]) {
      fail<BadOutput>("an episode is still going after ", kLongestEpisode,
                      " steps; give a time_limit");
    }
    if (!std::isfinite(return_[lane])) fail<BadOutput>("an episode's return is ", return_[lane]);
    const int64_t episode = episode_[lane], row = episode * network_.real_inputs();
    outcomes.returns[episode] = return_[lane];
    outcomes.lengths[episode] = copies_.age[lane];
    if (!outcomes.means) return;
    packs_[lane / width_].moments(lane % width_, copies_.age[lane], outcomes.means + row,
                                  outcomes.spreads + row);
  }

  Rows rows(int first, int count) {
    const Layout& layout = copies_.layout;
    Rows rows{nullptr, nullptr, nullptr, count};
    if (layout.observation_counts.empty()) {
      rows.observation = &copies_.vector_observation[first * layout.observation_size];
    } else {
      rows.observation = &copies_.discrete_observation[first * layout.observation_size];
    }
    if (layout.actions) {
      rows.action = &copies_.discrete_action[first];
    } else {
      rows.action = &copies_.vector_action[first * layout.action_size];
    }
    if (copies_.masked()) rows.mask = &copies_.mask[first * layout.actions];
    return rows;
  }

  void step(Work& work) {
    const int lanes = 32 - __builtin_clz(running_);
    for (int first = 0, pack = 0; first < lanes; first += width_, ++pack) {
      if (!(running_ >> first & ((1u << width_) - 1))) continue;
      packs_[pack].decide(work.jobs.whitening, rows(first, std::min(width_, lanes - first)));
    }
    for (unsigned left = running_; left;) {  // Each stretch of running lanes takes one call.
      const int first = __builtin_ctz(left), end = first + __builtin_ctz(~(left >> first));
      require_finite_actions(first, end);
      copies_.step(first, end);
      left &= ~0u << end;
    }
    unsigned ended = 0;
    for (int lane = 0; lane < lanes; ++lane) {
      return_[lane] += copies_.reward[lane];
      ended |= copies_.ended(lane) << lane;
    }
    for (ended &= running_; ended; ended &= ended - 1) {
      finish(work.outcomes, __builtin_ctz(ended));
      begin(work, __builtin_ctz(ended));
    }
  }

  void require_finite_actions(int first, int end) const {
    const int64_t size = network_.axes.size();
    int64_t signs = 0;
    for (int lane = first; lane < end && !size; ++lane) signs |= copies_.discrete_action[lane];
    if (signs < 0) fail<BadOutput>("the policy's scores for the actions have overflowed");
    for (int64_t i = first * size; i < end * size; ++i) {
      const double action = copies_.vector_action[i];
      if (!std::isfinite(action)) fail<BadOutput>("the policy's action has overflowed to ", action);
    }
  }

  const Network& network_;
  const bool unlimited_;
  Copies copies_;
  std::vector<Pack> packs_;
  int width_;
  unsigned running_ = 0;  // A bit per lane.
  int64_t episode_[kMostLanes];
  double return_[kMostLanes] = {};
};

Rollouts::Rollouts(const Environment& environment, const Network& network, int64_t time_limit)
    : environment_(environment), network_(network), time_limit_(time_limit) {}

Rollouts::~Rollouts() = default;

void Rollouts::run(const Jobs& jobs, const Outcomes& outcomes) {
  if (!jobs.count) return;
  const bool alone = !environment_.allows_threads() || last_work_ < kWorthSharing;
  const int64_t threads = alone ? 1 : std::min<int64_t>(num_threads(), jobs.count);
  const int64_t most_lanes = environment_.needs_host ? 1 : kMostLanes;
  Worker::Work work{jobs, outcomes, int(std::min(most_lanes, count_blocks(jobs.count, threads)))};
  while (int64_t(workers_.size()) < threads) workers_.push_back(std::make_unique<Worker>(*this));
  for (const auto& worker : workers_) worker->clear();

  const auto is_busy = [](const auto& worker) { return worker->busy(); };
  do {
    check_interrupt();
    parallel_for(threads, 1, [&](int64_t i, int64_t) { workers_[i]->run_time_slice(work); });
  } while (std::any_of(workers_.begin(), workers_.end(), is_busy));
  last_work_ = {};
  for (const auto& worker : workers_) last_work_ += worker->worked;
}

}  // namespace fastrl::search
