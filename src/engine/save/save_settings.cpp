#include "engine/save/save_settings.hpp"

#include "base/errors.hpp"
#include "base/spelling.hpp"
#include "base/text.hpp"
#include "storage/format/format.hpp"
#include "storage/write/collective_writer.hpp"

namespace meshckpt::internal {
namespace {

static_assert(min_block_bytes == format::min_block_bytes && max_block_bytes == format::max_block_bytes);

void require_utf8(std::string_view what, std::string_view key, std::string_view value = {}) {
  if (!is_utf8(key) || !is_utf8(value))
    fail(ErrorCode::invalid_argument, "the {} {} is not UTF-8", what, printable(key));
}

}  // namespace

void check_save_options(const SaveOptions& options) {
  check_storage_options(options.storage);
  for (const auto& [name, value] : options.metrics) require_utf8("metric", name);
  for (const auto& [name, value] : options.attributes) require_utf8("attribute", name, value);
}

PlanSettings PlanSettings::of(const SaveOptions& options, const Environment& environment) {
  const StorageOptions usual;
  PlanSettings settings{.storage = options.storage, .writer = options.writer, .check_replicas = options.check_replicas};
  StorageOptions& storage = settings.storage;
  settings.origins = {
      {"writer", settle(settings.writer, Writer::automatic, environment.writer)},
      {"block_bytes", settle(storage.block_bytes, usual.block_bytes, environment.block_bytes)},
      {"transfer_bytes", settle(storage.transfer_bytes, usual.transfer_bytes, environment.transfer_bytes)},
      {"alignment", settle(storage.alignment, usual.alignment, environment.alignment)},
      {"part_files", settle(storage.part_files, usual.part_files, environment.part_files)},
      {"writers_per_node", settle(storage.writers_per_node, usual.writers_per_node, environment.writers_per_node)},
      {"mpi_hints", settle(storage.mpi_hints, usual.mpi_hints, environment.mpi_hints)},
      {"suit_file_system", settle(storage.suit_file_system, usual.suit_file_system, environment.suit_file_system)}};
  settings.collective = settings.writer != Writer::direct;
  return settings;
}

bool PlanSettings::may_suit(const std::string& option) const {
  return storage.suit_file_system && origins.at(option) == Origin::neither;
}

CrewRules PlanSettings::crew_rules() const {
  return {.least_files = storage.part_files,
          .may_add_files = may_suit("part_files"),
          .rivals = storage.suit_file_system ? habits().rivals : Rivals::none,
          .most_per_node = storage.writers_per_node,
          .most_per_file = collective ? CollectiveWriter::most_ranks_per_file : 0};
}

std::int64_t PlanSettings::alignment_for(std::int64_t bytes, std::int64_t stretches) const {
  const std::int64_t lock_bytes = habits().lock_bytes;
  const bool pads_little = stretches * lock_bytes / 2 <= bytes / 32;
  return may_suit("alignment") && pads_little ? std::max(storage.alignment, lock_bytes) : storage.alignment;
}

std::map<std::string, Setting> PlanSettings::account(const FileLayout& layout) const {
  std::map<std::pair<std::uint32_t, bool>, int> files_of_group;
  int part_files = storage.part_files;
  for (const FileLayout::File& file : layout.files) {
    part_files = std::max(part_files, ++files_of_group[{file.group, file.frozen}]);
  }
  std::map<std::string, Setting> used = {{"block_bytes", {spell_size(storage.block_bytes)}},
                                         {"transfer_bytes", {spell_size(storage.transfer_bytes)}},
                                         {"alignment", {spell_size(layout.alignment)}},
                                         {"part_files", {std::to_string(part_files)}},
                                         {"writers_per_node", {std::to_string(storage.writers_per_node)}},
                                         {"mpi_hints", {spell_pairs(storage.mpi_hints)}},
                                         {"suit_file_system", {storage.suit_file_system ? "true" : "false"}}};
  for (auto& [option, setting] : used) setting.reason = reason_for(option, origins.at(option));
  const std::string suits = fmt::format("it suits {} and a job of this size", habits().name);
  if (part_files != storage.part_files) used["part_files"].reason = suits;
  if (layout.alignment != storage.alignment) {
    used["alignment"].reason = layout.alignment == habits().lock_bytes ? suits : "it cannot be less than a page";
  }
  return used;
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
