#include "group/mpi_group.hpp"

#include <array>
#include <list>
#include <mutex>
#include <vector>

#include "base/errors.hpp"
#include "base/numbers.hpp"
#include "group/mpi.hpp"

namespace meshckpt::internal {
namespace {

class MpiRequest : public Request::Pending {
 public:
  template <class Function, class... Arguments>
  void start(std::string_view name, Function function, Arguments... arguments) {
    call_mpi(name, function, arguments..., &request_);
  }

  bool test() override {
    int finished = 0;
    call_mpi("MPI_Test", MPI_Test, &request_, &finished, MPI_STATUS_IGNORE);
    return finished != 0;
  }

  void cancel() noexcept override {
    if (MPI_Cancel(&request_) == MPI_SUCCESS) MPI_Wait(&request_, MPI_STATUS_IGNORE);
  }

 private:
  MPI_Request request_ = MPI_REQUEST_NULL;
};

template <class... Arguments>
Request start_request(std::string_view name, Arguments... arguments) {
  auto request = std::make_unique<MpiRequest>();
  request->start(name, arguments...);
  return Request(std::move(request));
}

class MpiReduction final : public MpiRequest {
 public:
  MpiReduction(Communicator& comm, std::span<std::int64_t> numbers, Reduction reduction)
      : comm_(comm), result_(numbers), copy_(numbers.begin(), numbers.end()) {
    const std::array operations = {MPI_MIN, MPI_MAX, MPI_SUM, MPI_BOR};
    start("MPI_Iallreduce", MPI_Iallreduce, MPI_IN_PLACE, copy_.data(), narrow<int>(copy_.size()), MPI_INT64_T,
          operations.at(static_cast<std::size_t>(reduction)), *comm_);
    comm_.count_pending(1);
  }

  // A collective call cannot be cancelled, so MPI may yet write into the copy.
  ~MpiReduction() override {
    if (has_finished_) return;
    static std::mutex mutex;
    static auto& left_open = *new std::list<std::vector<std::int64_t>>();
    const std::scoped_lock lock(mutex);
    left_open.push_back(std::move(copy_));
  }
  MpiReduction(const MpiReduction&) = delete;
  MpiReduction& operator=(const MpiReduction&) = delete;

  bool test() override {
    if (!MpiRequest::test()) return false;
    has_finished_ = true;
    comm_.count_pending(-1);
    std::ranges::copy(copy_, result_.begin());
    return true;
  }

 private:
  Communicator& comm_;
  std::span<std::int64_t> result_;
  std::vector<std::int64_t> copy_;
  bool has_finished_ = false;
};

class MpiGroup final : public Group {
 public:
  explicit MpiGroup(MPI_Comm parent) : comm_(Communicator::duplicate(parent)) {}

  [[nodiscard]] int rank() const noexcept override { return comm_.rank(); }
  [[nodiscard]] int size() const noexcept override { return comm_.size(); }
  [[nodiscard]] std::string_view engine() const noexcept override { return "mpi"; }
  [[nodiscard]] bool allows_threads() const override { return mpi_allows_threads(); }
  [[nodiscard]] std::optional<MPI_Comm> mpi_comm() const noexcept override { return *comm_; }
  void require_running() const override { require_running_mpi(); }
  [[nodiscard]] std::unique_ptr<BeforeEnd> before_end(std::function<void()> action) const override {
    return std::make_unique<BeforeFinalize>(std::move(action));
  }

  std::unique_ptr<Group> duplicate() override { return mpi_group(*comm_); }

  int lowest_rank_on_host() override {
    MPI_Comm shared = MPI_COMM_NULL;
    call_mpi("MPI_Comm_split_type", MPI_Comm_split_type, *comm_, MPI_COMM_TYPE_SHARED, rank(), MPI_INFO_NULL, &shared);
    const Communicator host(shared);
    int lowest = rank();
    call_mpi("MPI_Bcast", MPI_Bcast, &lowest, 1, MPI_INT, 0, *host);
    return lowest;
  }

  Request send(std::span<const std::byte> message, int to, int tag) override {
    return start_request("MPI_Isend", MPI_Isend, message.data(), count(message), MPI_BYTE, to, tag, *comm_);
  }

  Request receive(std::span<std::byte> message, int from, int tag) override {
    return start_request("MPI_Irecv", MPI_Irecv, message.data(), count(message), MPI_BYTE, from, tag, *comm_);
  }

  Request announce(std::span<const std::byte> message, int to, int tag) override {
    return start_request("MPI_Issend", MPI_Issend, message.data(), count(message), MPI_BYTE, to, tag, *comm_);
  }

  std::optional<Request> take_announcement(std::span<std::byte> message, int tag) override {
    int found = 0;
    MPI_Status status;
    call_mpi("MPI_Iprobe", MPI_Iprobe, MPI_ANY_SOURCE, tag, *comm_, &found, &status);
    if (found == 0) return std::nullopt;
    return receive(message, status.MPI_SOURCE, tag);
  }

  Request reduce(std::span<std::int64_t> numbers, Reduction reduction) override {
    return Request(std::make_unique<MpiReduction>(comm_, numbers, reduction));
  }

  Request broadcast(std::span<std::byte> message) override {
    return start_request("MPI_Ibcast", MPI_Ibcast, message.data(), count(message), MPI_BYTE, 0, *comm_);
  }

 private:
  static int count(std::span<const std::byte> message) { return narrow<int>(message.size()); }

  Communicator comm_;
};

}  // namespace

int rank_in(MPI_Comm comm) {
  require_running_mpi();
  if (comm == MPI_COMM_NULL) fail(ErrorCode::invalid_argument, "the communicator is MPI_COMM_NULL");
  int is_inter = 0;
  call_mpi("MPI_Comm_test_inter", MPI_Comm_test_inter, comm, &is_inter);
  if (is_inter != 0) fail(ErrorCode::invalid_argument, "an intercommunicator cannot be a mesh");
  int rank = 0;
  call_mpi("MPI_Comm_rank", MPI_Comm_rank, comm, &rank);
  return rank;
}

std::unique_ptr<Group> mpi_group(MPI_Comm comm) {
  return std::make_unique<MpiGroup>(comm);
}

}  // namespace meshckpt::internal
