#include "engine/save/save_settings.hpp"

#include <bit>

#include "base/numbers.hpp"
#include "base/text.hpp"
#include "storage/format/format.hpp"
#include "storage/write/collective_writer.hpp"

namespace meshckpt::internal {
namespace {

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

void require_utf8(std::string_view what, std::string_view key, std::string_view value = {}) {
  if (!is_utf8(key) || !is_utf8(value))
    fail(ErrorCode::invalid_argument, "the {} {} is not UTF-8", what, printable(key));
}

}  // namespace

void check_save_options(const SaveOptions& options) {
  const StorageOptions& storage = options.storage;
  require_power_of_two("block_bytes", storage.block_bytes, format::min_block_bytes, format::max_block_bytes);
  require_power_of_two("alignment", storage.alignment, 1, 64 * mib);
  require_within("transfer_bytes", storage.transfer_bytes, 1, 256 * mib);
  require_within("part_files", storage.part_files, 1, 256);
  require_within("writers_per_node", storage.writers_per_node, 0, 65536);
  // MPI ends the job on a bad hint.
  for (const auto& [key, value] : storage.mpi_hints) {
    require_within("the length of an MPI-IO hint's name", std::ssize(key), 1, MPI_MAX_INFO_KEY - 1);
    require_within(fmt::format("the length of the MPI-IO hint {}", key), std::ssize(value), 1, MPI_MAX_INFO_VAL - 1);
  }
  for (const auto& [name, value] : options.metrics) require_utf8("metric", name);
  for (const auto& [name, value] : options.attributes) require_utf8("attribute", name, value);
}

CrewRules PlanSettings::crew_rules() const {
  const bool may_add_files = storage.suit_file_system && storage.part_files == StorageOptions().part_files;
  return {.least_files = storage.part_files,
          .may_add_files = may_add_files,
          .rivals = storage.suit_file_system ? habits().rivals : Rivals::none,
          .most_per_node = storage.writers_per_node,
          .most_per_file = collective ? CollectiveWriter::most_ranks_per_file : 0};
}

std::int64_t PlanSettings::alignment_for(std::int64_t bytes, std::int64_t stretches) const {
  const std::int64_t lock_bytes = habits().lock_bytes;
  const bool may_raise = storage.suit_file_system && storage.alignment == StorageOptions().alignment;
  const bool pads_little = stretches * lock_bytes / 2 <= bytes / 32;
  return may_raise && pads_little ? std::max(storage.alignment, lock_bytes) : storage.alignment;
}

std::string PlanSettings::describe() const {
  std::string text = fmt::format(
      "writer {}, check_replicas {}, block_bytes {}, transfer_bytes {}, alignment {}, part_files {}, writers_per_node "
      "{}, suit_file_system {}",
      collective ? "collective" : "direct", check_replicas, storage.block_bytes, storage.transfer_bytes,
      storage.alignment, storage.part_files, storage.writers_per_node, storage.suit_file_system);
  for (const auto& [key, value] : storage.mpi_hints) text += fmt::format(", {}={}", key, value);
  return text;
}

}  // namespace meshckpt::internal
