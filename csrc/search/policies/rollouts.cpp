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
constexpr std::chrono::milliseconds kShift{10};
constexpr std::chrono::microseconds kWorthSharing{20};

struct FunctionFailed : std::exception {};

// Threads that fail together share one place for the reason, so the caller alone may take it.
struct Deferring : Environment {
  explicit Deferring(const Environment& environment) : Environment(environment) {}
  void rethrow() const override { throw FunctionFailed(); }
};

// Unused lanes at the end keep a small Copies's arrays off the cache lines of other threads'.
int64_t padded_lanes(const Environment& environment) {
  if (environment.needs_host) return 1;
  const Layout& layout = environment.layout;
  const bool small = layout.state_size + layout.observation_size + layout.actions < 1000;
  return kMostLanes + (small ? kCacheLine : 0);
}

}  // namespace

// One thread's lanes. A lane whose episode ends takes the next that nobody has begun.
class alignas(kCacheLine) Rollouts::Crew {
 public:
  struct Work {
    const Jobs& jobs;
    const Outcomes& outcomes;
    int lanes;
    alignas(kCacheLine) std::atomic<int64_t> next{0};
  };

  explicit Crew(const Rollouts& owner)
      : network_(owner.network_),
        unlimited_(owner.time_limit_ == Copies::kNoLimit),
        batch_(std::make_shared<Deferring>(owner.environment_), padded_lanes(owner.environment_),
               unlimited_ ? kLongestEpisode : owner.time_limit_) {
    packs_.emplace_back(network_);
    width_ = packs_[0].width;
  }

  bool busy() const { return running_; }
  Clock::duration worked{};

  void stand_down() {
    running_ = 0;
    worked = {};
  }

  // Works until no episode is left, or for about kShift.
  void shift(Work& work) {
    const auto began = Clock::now();
    for (int lane = 0; lane < work.lanes; ++lane) {
      if (!is_running(lane)) begin(work, lane);
    }
    // A step may take nanoseconds or seconds, so the clock is read ever more rarely.
    for (int burst = 1; running_ && Clock::now() - began < kShift;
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
    batch_.seed(lane, work.jobs.seeds[episode]);
    batch_.reset(lane, lane + 1);
    while (int(packs_.size()) <= lane / width_) packs_.emplace_back(network_);
    const double* policy = work.jobs.policies + episode / work.jobs.repeats * network_.size();
    const double* first = batch_.vector_observation.data() + lane * network_.readings();
    packs_[lane / width_].load(lane % width_, policy, first);
    episode_[lane] = episode;
    return_[lane] = 0;
    running_ |= 1u << lane;
  }

  void finish(const Outcomes& outcomes, int lane) {
    if (unlimited_ && batch_.age[lane] == kLongestEpisode && !batch_.terminated[lane]) {
      fail<BadOutput>("an episode is still going after ", kLongestEpisode,
                      " steps; give a time_limit");
    }
    if (!std::isfinite(return_[lane])) fail<BadOutput>("an episode's return is ", return_[lane]);
    const int64_t episode = episode_[lane], row = episode * network_.readings();
    outcomes.returns[episode] = return_[lane];
    outcomes.lengths[episode] = batch_.age[lane];
    if (!outcomes.means) return;
    packs_[lane / width_].moments(lane % width_, batch_.age[lane], outcomes.means + row,
                                  outcomes.spreads + row);
  }

  Rows rows(int first, int count) {
    const Layout& layout = batch_.layout;
    Rows rows{nullptr, nullptr, nullptr, count};
    if (layout.observation_counts.empty()) {
      rows.observation = &batch_.vector_observation[first * layout.observation_size];
    } else {
      rows.observation = &batch_.discrete_observation[first * layout.observation_size];
    }
    if (layout.actions) {
      rows.action = &batch_.discrete_action[first];
    } else {
      rows.action = &batch_.vector_action[first * layout.action_size];
    }
    if (batch_.masked()) rows.mask = &batch_.mask[first * layout.actions];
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
      batch_.step(first, end);
      left &= ~0u << end;
    }
    unsigned ended = 0;
    for (int lane = 0; lane < lanes; ++lane) {
      return_[lane] += batch_.reward[lane];
      ended |= batch_.ended(lane) << lane;
    }
    for (ended &= running_; ended; ended &= ended - 1) {
      finish(work.outcomes, __builtin_ctz(ended));
      begin(work, __builtin_ctz(ended));
    }
  }

  void require_finite_actions(int first, int end) const {
    const int64_t size = network_.low.size();
    int64_t signs = 0;
    for (int lane = first; lane < end && !size; ++lane) signs |= batch_.discrete_action[lane];
    if (signs < 0) fail<BadOutput>("the policy's scores for the actions have overflowed");
    for (int64_t i = first * size; i < end * size; ++i) {
      const double action = batch_.vector_action[i];
      if (!std::isfinite(action)) fail<BadOutput>("the policy's action has overflowed to ", action);
    }
  }

  const Network& network_;
  const bool unlimited_;
  Copies batch_;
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
  const bool alone = environment_.needs_host || last_work_ < kWorthSharing;
  const int64_t crews = alone ? 1 : std::min<int64_t>(num_threads(), jobs.count);
  const int64_t most_lanes = environment_.needs_host ? 1 : kMostLanes;
  Crew::Work work{jobs, outcomes, int(std::min(most_lanes, count_blocks(jobs.count, crews)))};
  while (int64_t(crews_.size()) < crews) crews_.push_back(std::make_unique<Crew>(*this));
  for (const auto& crew : crews_) crew->stand_down();

  try {
    do {
      check_interrupt();
      parallel_for(crews, 1, [&](int64_t crew, int64_t) { crews_[crew]->shift(work); });
    } while (std::any_of(crews_.begin(), crews_.end(), [](auto& crew) { return crew->busy(); }));
  } catch (const FunctionFailed&) {
    environment_.rethrow();
  }
  last_work_ = {};
  for (const auto& crew : crews_) last_work_ += crew->worked;
}

}  // namespace fastrl::search
