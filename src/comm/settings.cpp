#include "comm/settings.hpp"

#include <unistd.h>

#include <bit>
#include <utility>

#include "base/errors.hpp"
#include "base/numbers.hpp"
#include "base/spelling.hpp"
#include "base/text.hpp"

namespace meshckpt::internal {
namespace {

constexpr std::string_view variable_prefix = "MESHCKPT_";

void require_within(std::string_view name, std::int64_t value, std::int64_t least, std::int64_t most) {
  if (value < least || value > most) {
    fail(ErrorCode::invalid_argument, "{} is {}, but must be from {} to {}", name, value, least, most);
  }
}

void require_power_of_two(std::string_view name, std::int64_t value, std::int64_t least, std::int64_t most) {
  require_within(name, value, least, most);
  if (!std::has_single_bit(static_cast<std::uint64_t>(value))) {
    fail(ErrorCode::invalid_argument, "{} is {}, but must be a power of two", name, value);
  }
}

/// Reads a storage option, and checks it as a save would.
template <class T, class Read>
auto checked(T StorageOptions::*option, Read read) {
  return [option, read](std::string_view text) {
    StorageOptions storage;
    storage.*option = read(text);
    check_storage_options(storage);
    return storage.*option;
  };
}

Writer read_writer(std::string_view text) {
  return static_cast<Writer>(read_choice(text, {"automatic", "collective", "direct"}));
}

LogLevel read_log_level(std::string_view text) {
  return static_cast<LogLevel>(read_choice(text, {"info", "warning", "error"}));
}

}  // namespace

void check_storage_options(const StorageOptions& storage) {
  require_power_of_two("block_bytes", storage.block_bytes, min_block_bytes, max_block_bytes);
  require_power_of_two("alignment", storage.alignment, 1, 64 * mib);
  require_within("transfer_bytes", storage.transfer_bytes, 1, 256 * mib);
  require_within("part_files", storage.part_files, 1, 256);
  require_within("writers_per_node", storage.writers_per_node, 0, 65536);
  // MPI ends the job on a bad hint.
  for (const auto& [key, value] : storage.mpi_hints) {
    require_within("the length of an MPI-IO hint's name", std::ssize(key), 1, MPI_MAX_INFO_KEY - 1);
    require_within(fmt::format("the length of the MPI-IO hint {}", key), std::ssize(value), 1, MPI_MAX_INFO_VAL - 1);
  }
}

std::string variable_for(std::string_view option) {
  std::string name(variable_prefix);
  for (const char letter : option) name += letter == '_' ? letter : static_cast<char>(letter - 'a' + 'A');
  return name;
}

Environment::Variables Environment::own_variables() {
  Variables variables;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::size_t equals = text.find('=');
    if (text.starts_with(variable_prefix) && equals < text.size() - 1) {
      variables.emplace(text.substr(0, equals), text.substr(equals + 1));
    }
  }
  return variables;
}

Environment Environment::read(const Variables& variables) {
  Environment environment;
  Variables unread = variables;
  // Without the prefix, which would make any two names look alike.
  std::vector<std::string> known;
  const auto take = [&](std::string_view option, auto& field, auto read_value) {
    const std::string name = variable_for(option);
    known.push_back(name.substr(variable_prefix.size()));
    const auto given = unread.extract(name);
    try {
      if (given) field = read_value(given.mapped());
    } catch (const Error& error) {
      fail(error.code(), "{}='{}' in the environment is not valid: {}", name, printable(given.mapped()), error.cause());
    }
  };
  take("writer", environment.writer, read_writer);
  take("deadline", environment.deadline_seconds, read_seconds);
  take("log", environment.log, read_log_level);
  take("block_bytes", environment.block_bytes, checked(&StorageOptions::block_bytes, read_size));
  take("transfer_bytes", environment.transfer_bytes, checked(&StorageOptions::transfer_bytes, read_size));
  take("alignment", environment.alignment, checked(&StorageOptions::alignment, read_size));
  take("part_files", environment.part_files, checked(&StorageOptions::part_files, read_count));
  take("writers_per_node", environment.writers_per_node, checked(&StorageOptions::writers_per_node, read_count));
  take("mpi_hints", environment.mpi_hints, checked(&StorageOptions::mpi_hints, read_pairs));
  take("suit_file_system", environment.suit_file_system, read_switch);
  take("direct_io", environment.direct_io, read_switch);
  for (const auto& [name, value] : unread) {
    if (const auto meant = closest_name(name.substr(variable_prefix.size()), known)) {
      environment.warnings.push_back(
          fmt::format("{} is no setting, and is ignored  (closest: {}{})", printable(name), variable_prefix, *meant));
    }
  }
  return environment;
}

std::string reason_for(std::string_view option, Origin origin) {
  if (origin == Origin::environment) return variable_for(option) + " asks for it";
  return origin == Origin::program ? "the options ask for it" : "it is the default";
}

}  // namespace meshckpt::internal
