#include "base/threads.h"

#include <atomic>
#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "base/errors.h"
#include "base/interrupt.h"
#include "base/os.h"

namespace fastrl {
namespace {

using RunBlock = void (*)(const void*, int64_t);

// Long enough to bridge the gap between a solver's sweeps, short enough to leave PyTorch the cores.
constexpr std::chrono::microseconds kSpinTime{100};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Whether `done` came true within kSpinTime.
template <class Condition>
bool spin_until(Condition done) {
  if (done()) return true;
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  do {
    relax();
    if (done()) return true;
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

// Each thread starts on its own share of the blocks, which keeps repeated sweeps in its cache, and
// then helps with the others'. A thread that wakes late therefore delays nobody.
class Job {
 public:
  Job(int64_t blocks, RunBlock run, const void* context, int threads)
      : run_(run), context_(context), threads_(threads), first_failure_(blocks) {
    for (int t = 0; t < threads; ++t) {
      shares_[t].next.store(blocks * t / threads, std::memory_order_relaxed);
      shares_[t].end = blocks * (t + 1) / threads;
    }
    std::fegetenv(&rounding_);
  }

  void work(int thread) {
    if (thread) std::fesetenv(&rounding_);  // The caller may be flushing denormals.
    for (int offset = 0; offset < threads_; ++offset) {
      Share& share = shares_[(thread + offset) % threads_];
      for (int64_t block; (block = share.next++) < share.end && block < first_failure_;) {
        attempt(block, [&] { run_(context_, block); });
        attempt(-1, check_interrupt);
      }
    }
  }

  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  struct alignas(64) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };

  // A failure cancels the blocks above `rank`.
  template <class Step>
  void attempt(int64_t rank, Step step) {
    try {
      step();
    } catch (const std::exception&) {
      const std::lock_guard lock(error_mutex_);
      if (rank >= first_failure_) return;
      first_failure_ = rank;
      error_ = std::current_exception();
    }
  }

  RunBlock run_;
  const void* context_;
  int threads_;
  std::fenv_t rounding_;
  std::atomic<int64_t> first_failure_;
  std::mutex error_mutex_;
  std::exception_ptr error_;
  Share shares_[kMaxThreads];
};

class Pool {
 public:
  explicit Pool(int threads) : threads_(threads) {
    workers_.reserve(threads - 1);
    try {
      for (int t = 1; t < threads; ++t) workers_.emplace_back([this, t] { serve(t); });
    } catch (const std::system_error&) {
      // Out of threads: those that started take the others' shares.
    }
  }

  ~Pool() {
    closing_ = true;
    announce();
    for (std::thread& worker : workers_) worker.join();
  }

  int threads() const { return threads_; }

  void run(Job& job) {
    job_ = &job;
    announce();
    job.work(0);

    // The job lives on this stack: withdraw it, then wait for the workers that already have it.
    job_ = nullptr;
    while (!spin_until([&] { return busy_workers_ == 0; })) std::this_thread::yield();
  }

 private:
  void announce() {
    ++epoch_;
    if (sleepers_ == 0) return;
    const std::lock_guard lock(mutex_);
    wake_.notify_all();
  }

  void serve(int thread) {
    for (uint64_t seen = 0; !closing_;) {
      const auto announced = [&] { return epoch_ != seen; };
      if (!spin_until(announced)) {
        std::unique_lock lock(mutex_);
        ++sleepers_;
        wake_.wait(lock, announced);
        --sleepers_;
      }
      seen = epoch_;
      ++busy_workers_;
      if (Job* job = job_) job->work(thread);
      --busy_workers_;
    }
  }

  const int threads_;
  std::atomic<Job*> job_{nullptr};
  std::atomic<uint64_t> epoch_{0};
  std::atomic<int> busy_workers_{0};
  std::atomic<int> sleepers_{0};
  std::atomic<bool> closing_{false};
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<std::thread> workers_;
};

// Set at its first use, which may come from a program's own static constructor.
std::atomic<int>& wanted_threads() {
  static std::atomic<int> count{std::clamp(os::available_processors(), 1, kMaxThreads)};
  return count;
}

// `pool` belongs to whoever set `pool_taken`. It is never destroyed at exit, when a daemon thread
// may still be using it, nor in a forked child, which has none of its threads.
std::atomic<bool> pool_taken{false};
Pool* pool = nullptr;

[[maybe_unused]] const int fork_handler = os::at_fork(nullptr, nullptr, [] {
  pool = nullptr;
  pool_taken = false;
});

struct PoolRelease {
  ~PoolRelease() { pool_taken = false; }
};

}  // namespace

int num_threads() { return wanted_threads(); }

void set_num_threads(int count) {
  if (count < 1 || count > kMaxThreads) {
    fail<ValueError>("the number of threads must be from 1 to ", kMaxThreads, ", not ", count);
  }
  wanted_threads() = count;
}

int available_threads() { return pool_taken ? 1 : num_threads(); }

void run_blocks(int64_t blocks, RunBlock run, const void* context) {
  const int threads = wanted_threads();
  if (threads == 1 || pool_taken.exchange(true)) {
    for (int64_t block = 0; block < blocks; ++block) {
      run(context, block);
      check_interrupt();
    }
    return;
  }

  const PoolRelease release;
  if (!pool || pool->threads() != threads) {
    delete std::exchange(pool, nullptr);
    pool = new Pool(threads);
  }
  Job job(blocks, run, context, threads);
  pool->run(job);
  job.rethrow();
}

}  // namespace fastrl
