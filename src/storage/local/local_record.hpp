#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "meshckpt/value.hpp"
#include "plan/plan.hpp"
#include "storage/posix/file.hpp"

/// A rank's file of a local step has the blocks, then a sealed record of them, and last the size of that record.
namespace meshckpt::internal {

/// Blocks that follow each other both in a tensor and in a file.
struct LocalExtent {
  Span span;
  std::int64_t offset = 0;
  /// Whether another rank owns them.
  bool is_copy = false;

  /// Calls `visit` with each of them as an extent of its own.
  template <class Visit>
  void for_each_block(std::int64_t block_bytes, Visit visit) const {
    for (std::int64_t at = span.begin; at < span.end; at += block_bytes) {
      visit(LocalExtent{{span.tensor, at, std::min(at + block_bytes, span.end)}, offset + at - span.begin, is_copy});
    }
  }

  static auto fields(auto& s) { return std::tie(s.span, s.offset, s.is_copy); }
};

/// What the shared tier had when a local step was saved, or -1.
struct SharedMarks {
  std::int64_t durable = -1;
  std::int64_t begun = -1;

  static auto fields(auto& s) { return std::tie(s.durable, s.begun); }
};

/// The documents of a checkpoint. Rank 0 has them.
struct StepDescription {
  std::string index;
  /// Its end, and where that starts. In a small job it is the whole.
  std::string manifest;
  std::int64_t manifest_offset = 0;
  SharedMarks shared;

  static auto fields(auto& s) { return std::tie(s.index, s.manifest, s.manifest_offset, s.shared); }
};

/// All of a step but its tensors, as far as some ranks have it.
struct StepNotes {
  std::optional<StepDescription> description;
  /// Stretches of the bytes that the manifest's blobs lie in, by their offsets.
  std::map<std::int64_t, Bytes> blobs;
  /// Stretches of the manifest before the description's, likewise.
  std::map<std::int64_t, std::string> manifest_start;

  void merge(StepNotes other);
  static auto fields(auto& s) { return std::tie(s.description, s.blobs, s.manifest_start); }
};

struct LocalRecord {
  std::int64_t block_bytes = 0;
  std::vector<LocalExtent> extents;
  /// Of the extents' blocks, in their order.
  std::vector<std::uint64_t> checksums;
  StepNotes notes;
};

/// Puts `record` at `offset`, and makes that the end of the file. It fits only a file that is named `name`.
void write_local_record(const File& file, std::int64_t offset, const std::string& name, const LocalRecord& record);

/// Throws `corrupt` unless it is sound, and its extents lie within the file.
[[nodiscard]] LocalRecord read_local_record(const File& file);

}  // namespace meshckpt::internal
