#include "exchange/nccl/nccl_links.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <exception>

#include "base/hash.hpp"
#include "device/rank_device.hpp"

namespace meshckpt::internal {

/// In this order, the communicator is aborted before anything waits for its stream.
struct NcclLinks::Resources {
  explicit Resources(const Gpu& device) : gpu(device), packer(device) {}

  /// Runs `work`, and returns what it returns.
  bool count_memory_of(const std::function<bool()>& work) {
    const std::int64_t free_before = gpu.free_bytes();
    if (!work()) return false;
    nccl_bytes += std::max<std::int64_t>(free_before - gpu.free_bytes(), 0);
    return true;
  }

  const Gpu& gpu;
  Gpu::Owned<std::byte> scratch;
  std::int64_t scratch_bytes = 0;
  /// How much less was free on the device after joining and connecting. NCCL does not tell what it takes.
  std::int64_t nccl_bytes = 0;
  CopyStream packer;
  std::unique_ptr<Nccl> nccl;
  /// By rank of the mesh; -1 for one that is not in the communicator.
  std::vector<std::int64_t> nccl_ranks;
  std::set<int> connected;
};

namespace {

/// Not zero. Equal on two ranks if NCCL would take them to be on one GPU: it lets NCCL_HOSTID stand for the node.
std::int64_t gpu_identity(const Gpu& gpu, int node) {
  const char* host = std::getenv("NCCL_HOSTID");  // NOLINT(concurrency-mt-unsafe): meshckpt sets no variable
  const std::string name = fmt::format("{} {}", host != nullptr ? host : std::to_string(node), gpu.bus_id());
  return static_cast<std::int64_t>(checksum(name) | 1U);
}

}  // namespace

NcclLinks::NcclLinks(MeshContext& mesh) : mesh_(mesh), options_(mesh.options().device) {
  release_ = mesh.group().before_end([this] { release(); });
}

NcclLinks::~NcclLinks() {
  release_.reset();
  static_cast<void>(resources_.release());  // any are left only in a forked child, where CUDA does not work
}

NcclLinks& NcclLinks::of(MeshContext& mesh) {
  std::shared_ptr<NcclLinks>& links = mesh.kept().nccl_links;
  if (!links) links = std::make_shared<NcclLinks>(mesh);
  return *links;
}

std::int64_t NcclLinks::device_bytes_of(MeshContext& mesh) {
  const std::shared_ptr<NcclLinks>& links = mesh.kept().nccl_links;
  return links && links->resources_ ? links->resources_->scratch_bytes + links->resources_->nccl_bytes : 0;
}

std::optional<std::string> NcclLinks::open(const NcclNeeds& needs) {
  Channel& channel = mesh_.channel();
  const Phase phase(channel.watch(), "open NCCL");
  thread_ = std::this_thread::get_id();
  const std::array flags = {!needs.peers.empty(), needs.exchanged_bytes >= options_.min_nccl_bytes,
                            has_failed_ || !serves_as_it_is(needs), options_.nccl_comm != nullptr,
                            options_.transport == DeviceTransport::nccl};
  std::array<std::int64_t, 6> votes = {static_cast<std::int64_t>(own_obstacle(needs))};
  std::ranges::copy(flags, votes.begin() + 1);
  channel.maximum(votes);
  const auto [worst, has_links, is_large, must_renew, is_lent, is_required] = votes;
  is_required_ = is_required != 0;
  auto obstacle = static_cast<Obstacle>(worst);
  // Like a state in host memory, one on several GPUs is never NCCL's to carry.
  if (obstacle == Obstacle::several_gpus) return reason_of(obstacle);
  if (needs.leaves_units_out) decline(Obstacle::peers);
  if (has_links == 0) return reason_of(needs.leaves_units_out ? Obstacle::peers : Obstacle::no_links);

  if (obstacle == Obstacle::none && is_large == 0 && !is_required_) return reason_of(Obstacle::few_bytes);
  if (obstacle == Obstacle::none && !devices_fall_idle()) obstacle = Obstacle::busy_device;
  if (obstacle == Obstacle::none) obstacle = start(needs, must_renew != 0, is_lent != 0);
  return obstacle == Obstacle::none ? std::nullopt : std::optional(decline(obstacle));
}

// The kernels of two communicators can deadlock, so the job's collectives must end on all ranks before ours start.
bool NcclLinks::devices_fall_idle() {
  Channel& channel = mesh_.channel();
  RankDevice& device = RankDevice::of(mesh_);
  bool is_idle = false;
  channel.together("drain the devices", [&] {
    is_idle = is_required_ ? device.falls_idle_within(channel.watch().deadline() / 2) : device.falls_idle();
  });
  return !channel.on_any_rank(!is_idle);
}

Obstacle NcclLinks::start(const NcclNeeds& needs, bool must_renew, bool is_lent) {
  try {
    if (must_renew) has_failed_ = false;
    if (must_renew && is_lent) borrow_communicator(needs);
    if (must_renew && !is_lent && !make_communicator(needs)) return Obstacle::shared_gpu;
    mesh_.channel().together("allocate device scratch", [&] { reserve_scratch(needs); });
    connect(needs.peers);
    return Obstacle::none;
  } catch (const Error& error) {
    // The owner of a lent communicator must learn that it has to abort it.
    if (is_required_ || error.code() == ErrorCode::invalid_argument || (is_lent && has_failed_)) throw;
    failure_to_start_ = error;
    resources_.reset();
    return Obstacle::failed_to_start;
  }
}

Obstacle NcclLinks::own_obstacle(const NcclNeeds& needs) const {
  const bool is_lent = options_.nccl_comm != nullptr;
  if (options_.transport == DeviceTransport::mpi) return Obstacle::turned_off;
  if (needs.gpus.size() > 1) return Obstacle::several_gpus;
  if (is_lent && has_failed_) return Obstacle::lent_has_failed;
  if (failure_to_start_) return Obstacle::failed_to_start;
  if (needs.peers.empty()) return Obstacle::none;
  if (!FirstFailure().attempt(Nccl::load)) return Obstacle::no_library;
  if (needs.gpu() == nullptr) return Obstacle::writer_without_gpu;
  // A communicator of our own can be made anew, which drops the connections of earlier exchanges.
  if (std::cmp_greater(is_lent ? peers_with(needs) : needs.peers.size(), options_.max_nccl_peers))
    return Obstacle::peers;
  return needs.scratch_bytes > options_.scratch_bytes ? Obstacle::scratch : Obstacle::none;
}

std::size_t NcclLinks::peers_with(const NcclNeeds& needs) const {
  std::set<int> peers = needs.peers;
  if (resources_) peers.insert(resources_->connected.begin(), resources_->connected.end());
  return peers.size();
}

bool NcclLinks::serves_as_it_is(const NcclNeeds& needs) const {
  if (needs.peers.empty()) return true;
  return resources_ && resources_->nccl && &resources_->gpu == needs.gpu() &&
         std::cmp_less_equal(peers_with(needs), options_.max_nccl_peers);
}

std::string NcclLinks::reason_of(Obstacle obstacle) const {
  const char* reason = describe(obstacle);
  return obstacle == Obstacle::failed_to_start ? fmt::format("{}: {}", reason, failure_to_start_->what()) : reason;
}

/// Logs the reason once, and returns it.
std::string NcclLinks::decline(Obstacle obstacle) {
  std::string reason = reason_of(obstacle);
  if (is_required_) fail(ErrorCode::unsupported, "DeviceOptions::transport is nccl, but {}", reason);
  if (obstacle != Obstacle::turned_off && reported_.insert(obstacle).second && mesh_.rank() == 0) {
    const bool is_trouble = obstacle == Obstacle::failed_to_start || obstacle == Obstacle::busy_device;
    mesh_.log().log({is_trouble ? LogLevel::warning : LogLevel::info,
                     fmt::format("MPI carries device tensors in place of NCCL where {}", reason)});
  }
  return reason;
}

/// Returns false if ranks share a GPU.
bool NcclLinks::make_communicator(const NcclNeeds& needs) {
  Channel& channel = mesh_.channel();
  const int node = mesh_.nodes()[mesh_.rank()];
  const Gpu* gpu = needs.peers.empty() ? nullptr : needs.gpu();
  std::int64_t identity = 0;
  channel.together("name the GPUs", [&] {
    resources_.reset();
    if (gpu != nullptr) identity = gpu_identity(*gpu, node);
  });
  std::vector<int> members;
  std::set<std::int64_t> gpus;
  const std::vector<std::int64_t> identities = channel.all_gather(identity);
  for (int rank = 0; rank < channel.size(); ++rank) {
    if (identities[rank] == 0) continue;
    if (!gpus.insert(identities[rank]).second) return false;
    members.push_back(rank);
  }
  join(gpu, members);
  return true;
}

void NcclLinks::join(const Gpu* gpu, const std::vector<int>& members) {
  Channel& channel = mesh_.channel();
  const bool leads = mesh_.rank() == members.front();
  std::string id;
  channel.together("make an NCCL id", [&] {
    if (leads) id = Nccl::new_id();
  });
  id = channel.merge_all("share the NCCL id", id,
                         [](std::string& lower, const std::string& higher) { lower += higher; });

  // All hear of a failure through the leader, which therefore says nothing until it has heard from all.
  std::set<int> peers;
  if (gpu != nullptr) peers = leads ? std::set(members.begin() + 1, members.end()) : std::set{members.front()};
  watched("join NCCL", peers, [&](PeerAlarm& alarm) {
    resources_ = std::make_unique<Resources>(*gpu);
    std::vector<std::int64_t>& nccl_ranks = resources_->nccl_ranks;
    nccl_ranks.assign(channel.size(), -1);
    for (int i = 0; i < std::ssize(members); ++i) nccl_ranks[members[i]] = i;
    return resources_->count_memory_of([&] {
      resources_->nccl = Nccl::join(*gpu, id, narrow<int>(members.size()), narrow<int>(nccl_ranks[mesh_.rank()]));
      await([&] { return alarm.is_ringing() || (resources_->nccl->ready() && (!leads || alarm.has_heard_all())); });
      return !alarm.is_ringing();
    });
  });
}

void NcclLinks::borrow_communicator(const NcclNeeds& needs) {
  Channel& channel = mesh_.channel();
  int nccl_rank = -1;
  std::unique_ptr<Resources> resources;
  channel.together("borrow NCCL", [&] {
    if (options_.nccl_comm == nullptr) {
      fail(ErrorCode::invalid_argument, "other ranks lend an NCCL communicator, but this one does not");
    }
    std::unique_ptr<Nccl> nccl = Nccl::borrow(options_.nccl_comm);
    if (needs.gpu() != nullptr && needs.gpu() != &nccl->gpu()) {
      fail(ErrorCode::invalid_argument, "the lent NCCL communicator is on CUDA device {}, but the tensors are on {}",
           nccl->gpu().index(), needs.gpu()->index());
    }
    nccl_rank = nccl->rank();
    resources = std::make_unique<Resources>(nccl->gpu());
    resources->nccl = std::move(nccl);
  });
  resources->nccl_ranks = channel.all_gather(nccl_rank);
  if (std::set(resources->nccl_ranks.begin(), resources->nccl_ranks.end()).size() != resources->nccl_ranks.size()) {
    fail(ErrorCode::invalid_argument, "the ranks lend different NCCL communicators, but must all lend the same one");
  }
  resources_ = std::move(resources);
}

void NcclLinks::reserve_scratch(const NcclNeeds& needs) {
  if (needs.peers.empty()) return;
  const std::int64_t bytes = needs.scratch_bytes;
  if (resources_->scratch_bytes >= bytes) return;
  resources_->scratch.reset();
  resources_->scratch_bytes = 0;
  try {
    resources_->scratch = resources_->gpu.allocate(bytes);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::out_of_memory) throw;
    fail(error.code(), "{}  (lower DeviceOptions::scratch_bytes, or set its transport to mpi, which needs none)",
         error.cause());
  }
  resources_->scratch_bytes = bytes;
}

/// NCCL connects two ranks at their first transfer, and its launch waits until both are there.
void NcclLinks::connect(const std::set<int>& peers) {
  std::set<int> fresh;
  for (const int peer : peers) {
    if (resources_->connected.insert(peer).second) fresh.insert(peer);
  }
  watched("connect NCCL", fresh, [&](PeerAlarm& alarm) {
    std::vector<NcclMessage> sends;
    std::vector<NcclMessage> receives;
    for (const int peer : fresh) {
      sends.push_back({peer, scratch(), 1});
      receives.push_back({peer, scratch() + 1, 1});
    }
    return resources_->count_memory_of([&] {
      if (!launch(sends, receives, alarm)) return false;
      const CopyStream::Ticket sent = packer().mark();
      await([&] {
        check();
        return alarm.is_ringing() || packer().is_done(sent);
      });
      return !alarm.is_ringing();
    });
  });
}

/// Where MPI can take over, NCCL has only a part of the deadline to start in.
void NcclLinks::await(const std::function<bool()>& has_ended) {
  const Clock::time_point began = Clock::now();
  const Seconds patience = mesh_.channel().watch().deadline() / 4;
  mesh_.channel().wait_until([&] {
    if (has_ended()) return true;
    if (is_required_ || Clock::now() - began < patience) return false;
    fail(ErrorCode::communication, "NCCL has not answered in {:.0f} s", patience.count());
  });
}

/// Collective. A rank with `peers` runs `work`, which returns false if the alarm made it stop. Then all agree.
void NcclLinks::watched(std::string_view name, const std::set<int>& peers,
                        const std::function<bool(PeerAlarm&)>& work) {
  Channel& channel = mesh_.channel();
  try {
    channel.together(name, [&] {
      if (peers.empty()) return;
      PeerAlarm alarm(channel, peers);
      FirstFailure failure;
      bool finished = false;
      failure.attempt([&] { finished = work(alarm); });
      alarm.tell(!finished);
      alarm.close();
      if (failure.error()) throw Error(*failure.error());
    });
  } catch (...) {
    give_up();
    throw;
  }
}

std::byte* NcclLinks::scratch() const {
  return resources_->scratch.get();
}

CopyStream& NcclLinks::packer() const {
  return resources_->packer;
}

bool NcclLinks::launch(std::vector<NcclMessage> sends, std::vector<NcclMessage> receives, PeerAlarm& alarm) {
  for (NcclMessage& message : sends) message.peer = narrow<int>(resources_->nccl_ranks[message.peer]);
  for (NcclMessage& message : receives) message.peer = narrow<int>(resources_->nccl_ranks[message.peer]);
  Nccl& nccl = *resources_->nccl;
  nccl.launch(sends, receives, packer().for_other_work());
  await([&] { return nccl.ready() || alarm.is_ringing(); });
  return !alarm.is_ringing();
}

void NcclLinks::check() const {
  static_cast<void>(resources_->nccl->ready());
}

void NcclLinks::give_up() noexcept {
  has_failed_ = true;
  if (resources_ && options_.nccl_comm != nullptr) {
    // Only the caller may abort its communicator. Until then our kernels may be stuck, and any free would wait for
    // them.
    resources_->gpu.stop_freeing();
    static_cast<void>(resources_.release());
  }
  resources_.reset();
}

/// NCCL is unsafe on a second thread, and a rank that is failing must not wait for others, as an abort may. In both
/// cases the memory stays until the process ends.
void NcclLinks::release() noexcept {
  const bool is_failing = std::uncaught_exceptions() > 0 || mesh_.ends_unevenly();
  if (std::this_thread::get_id() != thread_ || is_failing) static_cast<void>(resources_.release());
  Watchdog::Watch watch(mesh_.watchdog());
  const Phase phase(watch, "end a mesh's NCCL communicator, which its other ranks must do too");
  resources_.reset();
}

}  // namespace meshckpt::internal
