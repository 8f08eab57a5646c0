#include "round_trips/round_trips.hpp"

#include <rapidcheck.h>
#include <rapidcheck/detail/TestListenerAdapter.h>

#include <cstdlib>
#include <cstring>
#include <set>
#include <sstream>

#include "geometry/cast.hpp"
#include "harness/harness.hpp"
#include "harness/hosts.hpp"
#include "meshckpt/checkpointer.hpp"
#include "meshckpt/reader.hpp"
#include "round_trips/held_tensor.hpp"
#include "round_trips/scenario.hpp"

namespace meshckpt::test {
namespace {

/// What a single process would compute for a whole tensor, at each stage.
struct Reference {
  Bytes saved;
  Bytes stored;
  Bytes restored;
};

Bytes cast_whole(const Bytes& bytes, DType from, DType to) {
  const std::size_t count = bytes.size() / size_of(from);
  Bytes cast(count * size_of(to));
  internal::cast_elements(bytes.data(), from, cast.data(), to, static_cast<std::int64_t>(count));
  return cast;
}

/// One scenario on this rank. A wrong result is noted and not thrown, so that the ranks stay in step.
class RoundTrip {
 public:
  RoundTrip(const Scenario& scenario, const TestMemory& memory) : scenario_(scenario), memory_(memory) {
    for (const TensorScenario& tensor : scenario.tensors) {
      Reference& reference = references_.emplace_back();
      reference.saved = pattern(tensor.saved.dtype, tensor.shape, Box::whole(tensor.shape), references_.size());
      reference.stored = cast_whole(reference.saved, tensor.saved.dtype, tensor.stored_dtype);
      reference.restored = cast_whole(reference.stored, tensor.stored_dtype, tensor.restored.dtype);
      stored_bytes_ += std::ssize(reference.stored);
    }
  }

  /// Collective. The problems of all ranks.
  std::string run() {
    scenario_.local ? go_through_the_hosts() : go_through_a_checkpoint();
    std::string all;
    for (const std::string& problems : gather_all(problems_.str())) all += problems;
    return all;
  }

 private:
  void go_through_a_checkpoint() {
    const std::int64_t written = on_job(scenario_.saving, [this](const Mesh& mesh) { return save_on(mesh); });
    if (written != stored_bytes_) note() << written << " bytes were written for " << stored_bytes_ << "\n";
    if (rank() == 0) note_error(error_of([this] { check_file(); }));

    const std::int64_t read = on_job(scenario_.restoring, [this](const Mesh& mesh) { return restore_on(mesh); });
    if (read > stored_bytes_ && scenario_.restore_options.readers != Readers::every_group) {
      note() << read << " bytes were read of " << stored_bytes_ << "\n";
    }
    if (rank() == 0) std::filesystem::remove_all(path_);
  }

  void go_through_the_hosts() {
    const LocalWay& way = *scenario_.local;
    path_ = run_ / "step_00000001";
    on_job(scenario_.saving, [this](const Mesh& mesh) { return save_on(mesh); });
    if (rank() == 0 && way.is_shared_too) note_error(error_of([this] { check_file(); }));
    const bool is_restored = on_job(scenario_.restoring, [this](const Mesh& mesh) { return restore_on(mesh); }) >= 0;
    if (rank() == 0 && is_restored && way.drains) note_error(error_of([this] { check_file(); }));
    if (rank() == 0) std::filesystem::remove_all(run_);
    if (rank() == 0) std::filesystem::remove_all(memory_scratch());
  }

  /// Whether the design promises a restore.
  [[nodiscard]] bool must_restore() const {
    const LocalWay& way = *scenario_.local;
    const std::set<int> used(way.saving_hosts.begin(), way.saving_hosts.end());
    const auto lost =
        std::ranges::count_if(used, [&](int host) { return std::ranges::count(way.restoring_hosts, host) == 0; });
    return way.is_shared_too || lost < std::min<std::int64_t>(way.copies, std::ssize(used));
  }

  [[nodiscard]] Checkpointer open_on(const Mesh& mesh, const std::vector<int>& hosts, bool read_only) const {
    const std::filesystem::path folder = memory_scratch() / std::to_string(hosts[rank()]);
    std::filesystem::create_directories(folder);
    pretend_hosts(mesh, hosts);
    return {mesh,
            {.dir = run_,
             .save_policy = at_steps({}),
             .borrow = scenario_.local->borrow,
             .check_replicas = scenario_.save_options.check_replicas,
             .storage = scenario_.save_options.storage,
             .read_only = read_only,
             .local = {.dir = folder, .copies = scenario_.local->copies}}};
  }

  std::int64_t save_locally(const State& state) {
    Checkpointer checkpointer = open_on(state.mesh(), scenario_.local->saving_hosts, false);
    checkpointer.save(1, state, {.force = scenario_.local->is_shared_too});
    checkpointer.wait();
    if (!checkpointer.last_local_report()) note() << "the local step was dropped\n";
    checkpointer.abandon();
    return 0;
  }

  /// -1 if there is no step.
  std::int64_t restore_locally(const State& state, const std::map<std::string, HeldTensor>& held) {
    Checkpointer checkpointer = open_on(state.mesh(), scenario_.local->restoring_hosts, !scenario_.local->drains);
    if (!checkpointer.restore(state, scenario_.restore_options)) {
      if (must_restore()) note() << "the step is lost\n";
      return -1;
    }
    check_memory(held, "after the restore");
    checkpointer.close();
    return 0;
  }

  std::ostream& note() { return problems_ << "rank " << rank() << ": "; }

  void note_error(const std::optional<Error>& error) {
    if (error) note() << error->what() << "\n";
  }

  /// Collective. Runs `work` on the job's ranks, and sums what it returns.
  std::int64_t on_job(const Job& job, const std::function<std::int64_t(const Mesh&)>& work) {
    const auto log = [this](LogLevel level, std::string_view message) {
      const bool is_of_hosts =
          message.find("no more hosts") != message.npos || message.find("not whole") != message.npos;
      if (level != LogLevel::info && !is_of_hosts) note() << "unexpected warning: " << message << "\n";
    };
    std::int64_t own = 0;
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Comm_split(MPI_COMM_WORLD, rank() < job.ranks ? 0 : MPI_UNDEFINED, 0, &comm);
    if (comm != MPI_COMM_NULL) {
      note_error(error_of([&] {
        own = work(Mesh(comm, job.axes, {.deadline = std::chrono::minutes(2), .log = log, .device = memory_.options}));
      }));
      MPI_Comm_free(&comm);
    }
    std::int64_t sum = 0;
    for (const std::string& number : gather_all(std::to_string(own))) sum += std::stoll(number);
    return sum;
  }

  std::int64_t save_on(const Mesh& mesh) {
    State state(mesh);
    std::map<std::string, HeldTensor> held;
    for (std::size_t i = 0; i < references_.size(); ++i) {
      const TensorScenario& tensor = scenario_.tensors[i];
      const Share& share = tensor.saved.shares[rank()];
      if (share.form == Share::Form::absent) continue;
      HeldTensor& memory =
          held.try_emplace(tensor.name, tensor.saved.dtype, tensor.shape, share, references_[i].saved, memory_)
              .first->second;
      memory.fill();
      state.add(tensor.name, memory.tensor().stored_as(tensor.stored_dtype));
    }
    const std::int64_t written =
        scenario_.local ? save_locally(state) : save(path_, state, scenario_.save_options).storage_bytes;
    check_memory(held, "after the save");
    return written;
  }

  void check_file() {
    const Reader reader(path_);
    for (std::size_t i = 0; i < references_.size(); ++i) {
      const TensorScenario& tensor = scenario_.tensors[i];
      Bytes stored(references_[i].stored.size());
      reader.read(tensor.name, Box::whole(tensor.shape), stored);
      const auto result = same_bits(stored, references_[i].stored);
      if (!result) note() << tensor.name << " in the file: " << result.message() << "\n";
    }
  }

  std::int64_t restore_on(const Mesh& mesh) {
    State state(mesh);
    std::map<std::string, HeldTensor> held;
    for (std::size_t i = 0; i < references_.size(); ++i) {
      const TensorScenario& tensor = scenario_.tensors[i];
      const Share& share = tensor.restored.shares[rank()];
      if (share.form == Share::Form::absent) continue;
      held.try_emplace(tensor.name, tensor.restored.dtype, tensor.shape, share, references_[i].restored, memory_);
      state.add(tensor.name, held.at(tensor.name).tensor());
    }
    if (scenario_.local) return restore_locally(state, held);
    const RestoreOptions& options = scenario_.restore_options;
    const RestoreReport report = restore(path_, state, options);
    check_memory(held, "after the restore");
    if (options.readers == Readers::first_group && mesh.coordinate(options.replica_axis) > 0 &&
        report.storage_bytes > 0) {
      note() << "it read, though it is not in the first group\n";
    }
    return report.storage_bytes;
  }

  void check_memory(const std::map<std::string, HeldTensor>& held, const char* when) {
    for (const auto& [name, memory] : held) {
      const auto result = memory.holds_reference();
      if (!result) note() << name << " " << when << ": " << result.message() << "\n";
    }
  }

  const Scenario& scenario_;
  const TestMemory& memory_;
  std::filesystem::path path_ = scratch() / "round-trip";
  std::filesystem::path run_ = scratch() / "run";
  std::vector<Reference> references_;
  std::int64_t stored_bytes_ = 0;
  std::ostringstream problems_;
};

int number_from_environment(const char* variable, int otherwise) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::stoi(text) : otherwise;
}

// All ranks have one seed and see one outcome of each case, so they generate and shrink in step.
::testing::AssertionResult check_property(Writer writer, bool is_local, int cases, const TestMemory& memory) {
  const int seed = number_from_environment("MESHCKPT_TEST_SEED", 1);
  rc::detail::TestParams parameters;
  parameters.seed = (static_cast<std::uint64_t>(seed) << 32) + (ranks() << 8) + static_cast<int>(writer);
  parameters.maxSuccess = number_from_environment("MESHCKPT_TEST_CASES", cases);

  const auto property = [&] {
    Scenario scenario = generate_scenario(ranks(), writer);
    if (is_local) scenario.local = generate_local_way(scenario);
    const std::string problems = RoundTrip(scenario, memory).run();
    if (!problems.empty()) RC_FAIL("\n" + problems + describe(scenario));
  };
  rc::detail::TestListenerAdapter silent;
  const std::unordered_map<std::string, rc::detail::Reproduce> no_replays;
  const auto result = rc::detail::checkTestable(property, rc::detail::TestMetadata(), parameters, silent, no_replays);
  if (result.is<rc::detail::SuccessResult>()) return ::testing::AssertionSuccess();

  std::ostringstream message;
  if (result.is<rc::detail::FailureResult>()) {
    message << result.get<rc::detail::FailureResult>().description;
  } else {
    rc::detail::printResultMessage(result, message);
  }
  return ::testing::AssertionFailure() << "with MESHCKPT_TEST_SEED=" << seed << ": " << message.str();
}

}  // namespace

TestMemory TestMemory::host() {
  return {Memory::host, [](std::size_t bytes) { return std::shared_ptr<std::byte[]>(new std::byte[bytes]); },
          [](void* to, const void* from, std::size_t bytes) { std::memcpy(to, from, bytes); }};
}

::testing::AssertionResult check_round_trips(Writer writer, int cases, const TestMemory& memory) {
  return check_property(writer, false, cases, memory);
}

::testing::AssertionResult check_local_round_trips(int cases, const TestMemory& memory) {
  return check_property(Writer::automatic, true, cases, memory);
}

}  // namespace meshckpt::test
