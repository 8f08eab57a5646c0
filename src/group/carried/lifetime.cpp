#include "group/carried/lifetime.hpp"

#include <unistd.h>

#include <chrono>
#include <list>
#include <mutex>
#include <thread>
#include <vector>

#include "base/errors.hpp"
#include "base/thread.hpp"
#include "group/carried/tree_call.hpp"

namespace meshckpt::internal {
namespace {

using namespace std::chrono_literals;

class EndAction;

struct OpenNetwork {
  Network* network;
  Tags farewell;
};

struct Process {
  pid_t id = ::getpid();
  std::mutex mutex;
  std::vector<OpenNetwork> networks;
  std::list<EndAction*> actions;
};

/// Never destroyed, since it is used at exit. A forked child has nothing of its parent's to end, and starts afresh.
Process& this_process() {
  static auto* process = new Process();
  if (process->id != ::getpid()) process = new Process();
  return *process;
}

class EndAction final : public BeforeEnd {
 public:
  EndAction(std::function<void()> action, bool needs_other_ranks)
      : action_(std::move(action)), needs_other_ranks_(needs_other_ranks) {
    const std::scoped_lock lock(process_.mutex);
    process_.actions.push_back(this);
  }
  ~EndAction() override {
    if (process_.id != ::getpid()) return;
    {
      const std::scoped_lock lock(process_.mutex);
      process_.actions.remove(this);
    }
    if (action_) action_();
  }
  EndAction(const EndAction&) = delete;
  EndAction& operator=(const EndAction&) = delete;

  /// Takes the newest action that is to run. One at a time, since an action may destroy others.
  static std::function<void()> take_next(Process& process, bool succeeded) {
    const std::scoped_lock lock(process.mutex);
    while (!process.actions.empty()) {
      EndAction& newest = *process.actions.back();
      process.actions.pop_back();
      if (succeeded || !newest.needs_other_ranks_) return std::exchange(newest.action_, nullptr);
    }
    return nullptr;
  }

 private:
  Process& process_ = this_process();
  std::function<void()> action_;
  bool needs_other_ranks_;
};

/// What a process has sent may be lost if it exits before that has arrived. So it stays until the others are at their
/// end too, but only briefly: one of them may have hours of work left.
void linger(const std::vector<OpenNetwork>& networks) {
  const auto end = std::chrono::steady_clock::now() + 2s;
  std::list<std::int64_t> nothing;
  std::vector<Request> farewells;
  for (const auto& [network, tags] : networks) {
    FirstFailure().attempt([&, network = network, tags = tags] {
      const std::span data = std::as_writable_bytes(std::span(&nothing.emplace_back(), 1));
      farewells.push_back(start_tree_call(*network, tags, data, Reduction::sum));
    });
  }
  FirstFailure().attempt([&] {
    while (!have_finished(farewells) && std::chrono::steady_clock::now() < end) std::this_thread::sleep_for(1ms);
  });
}

}  // namespace

Network& open_network(std::unique_ptr<Carrier> carrier, int rank, int size, std::uint64_t secret) {
  Network& network = *new Network(std::move(carrier), rank, size);
  Process& process = this_process();
  const std::scoped_lock lock(process.mutex);
  process.networks.push_back({&network, Tags{~secret}});
  start_thread("meshckpt-ucx", [&network] {
    // The network keeps a failure for those who use it.
    FirstFailure().attempt([&] {
      for (; !network.is_closed(); std::this_thread::sleep_for(50ms)) network.poll();
    });
  }).detach();
  return network;
}

std::unique_ptr<BeforeEnd> before_networks_end(std::function<void()> action, bool needs_other_ranks) {
  return std::make_unique<EndAction>(std::move(action), needs_other_ranks);
}

void end_networks(bool succeeded) noexcept {
  Process& process = this_process();
  while (const std::function<void()> action = EndAction::take_next(process, succeeded)) action();
  const std::scoped_lock lock(process.mutex);
  if (succeeded) linger(process.networks);
  for (const OpenNetwork& open : process.networks) open.network->close();
}

}  // namespace meshckpt::internal
