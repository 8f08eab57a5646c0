#include "command.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "meshckpt/reader.hpp"
#include "storage/sources/read_inventory.hpp"

namespace meshckpt::test {
namespace {

/// Outside `scratch()`, whose listing tests compare.
std::string capture_path(const char* stream) {
  return scratch().string() + "." + stream;
}

std::string take_capture(const char* stream) {
  if (!std::filesystem::exists(capture_path(stream))) return {};
  std::string text = read_file(capture_path(stream));
  std::filesystem::remove(capture_path(stream));
  return text;
}

/// Without what the launcher of this test has set, which the command would take for its own.
std::vector<char*> login_environment() {
  const std::array prefixes = {"OMPI_", "ORTE_", "PRTE_", "PMIX_", "PMI_", "HYDRA_", "SLURM_"};
  std::vector<char*> kept;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (std::ranges::none_of(prefixes, [&](const char* prefix) { return text.starts_with(prefix); })) {
      kept.push_back(*entry);
    }
  }
  kept.push_back(nullptr);
  return kept;
}

}  // namespace

::testing::AssertionResult Outcome::is(int expected, Phrases phrases) const {
  auto result = status == expected ? ::testing::AssertionSuccess() : ::testing::AssertionFailure();
  for (const std::string_view phrase : phrases) {
    if ((out + err).find(phrase) == std::string::npos)
      result = ::testing::AssertionFailure() << "no " << phrase << "; ";
  }
  return result << "status " << status << ", output:\n" << out << err;
}

std::string Outcome::json(const std::string& pointer) const {
  const nlohmann::json report = nlohmann::json::parse(out, nullptr, /*allow_exceptions=*/false);
  const nlohmann::json::json_pointer place(pointer);
  return !report.is_discarded() && report.contains(place) ? report[place].dump() : "(not in: " + out + err + ")";
}

Process::Process(const Words& arguments, const Launch& launch) {
  Words words = launch.prefix;
  words.emplace_back(MESHCKPT_COMMAND);
  words.insert(words.end(), arguments.begin(), arguments.end());
  std::vector<char*> argv;
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  const auto redirect = [&](int descriptor, const std::string& path) {
    posix_spawn_file_actions_addopen(&actions, descriptor, path.c_str(), O_WRONLY | O_CREAT | O_NOCTTY, 0600);
  };
  redirect(STDOUT_FILENO, launch.out_path.empty() ? capture_path("out") : launch.out_path);
  redirect(STDERR_FILENO, launch.err_path.empty() ? capture_path("err") : launch.err_path);
  posix_spawn_file_actions_addchdir_np(&actions, scratch().c_str());
  const int failure = posix_spawnp(&id_, argv[0], &actions, nullptr, argv.data(), login_environment().data());
  posix_spawn_file_actions_destroy(&actions);
  if (failure != 0) throw std::system_error(failure, std::generic_category(), words[0]);
}

Outcome Process::wait() const {
  int status = 0;
  rusage usage{};
  while (::wait4(id_, &status, 0, &usage) < 0) {
    if (errno != EINTR) throw std::system_error(errno, std::generic_category(), "wait4");
  }
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status), take_capture("out"), take_capture("err"),
          usage.ru_maxrss * 1024};
}

Outcome command(const Words& arguments, const Launch& launch) {
  return Process(arguments, launch).wait();
}

Outcome command_on_three_ranks(const Words& arguments) {
  return command(arguments, {.prefix = {MESHCKPT_LAUNCHER}});
}

Weights patterned(const std::string& name, DType dtype, const Shape& shape, std::uint64_t seed) {
  return {name, dtype, shape, bytes_of(pattern(dtype, shape, Box::whole(shape), seed))};
}

void save_weights(const std::string& path, std::vector<Weights> tensors, const SaveOptions& options,
                  const std::function<void(State&)>& add_more) {
  State state(Mesh(MPI_COMM_WORLD, {{"x", -1}}));
  for (Weights& tensor : tensors) {
    state.add(tensor.name,
              Tensor::pieces(tensor.dtype, tensor.shape, {{Box::whole(tensor.shape), tensor.bytes.data()}}));
  }
  if (add_more) add_more(state);
  save(scratch() / path, state, options);
}

std::vector<Weights> load_weights(const std::string& path) {
  const Reader reader(scratch() / path);
  std::vector<Weights> tensors;
  for (const TensorInfo& info : reader.tensors()) {
    tensors.push_back({info.name, info.dtype.value(), info.shape, std::string(info.bytes(), '\0')});
    reader.read(info.name, Box::whole(info.shape), std::as_writable_bytes(std::span(tensors.back().bytes)));
  }
  return tensors;
}

void damage_tensor(const std::string& path, const std::string& name, std::int64_t byte) {
  const internal::Inventory inventory = read_inventory(scratch() / path, internal::Detail::listing);
  const internal::StoredTensor& tensor = inventory.tensors[inventory.find_tensor(name).value()];
  flip_bit(inventory.files[tensor.file].path, tensor.offset.value() + byte);
}

}  // namespace meshckpt::test
