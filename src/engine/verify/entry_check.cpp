#include "engine/verify/entry_check.hpp"

#include <algorithm>
#include <atomic>
#include <deque>

#include "base/task.hpp"
#include "device/host_buffer.hpp"
#include "plan/share.hpp"
#include "storage/format/envelope.hpp"
#include "storage/read/source_reader.hpp"

namespace meshckpt::internal {
namespace {

/// In the order of the files, so that each rank reads one consecutive range.
std::vector<Stretch> wanted_bytes(const Inventory& inventory, const IsWanted& is_wanted) {
  std::vector<Stretch> all;
  for (std::size_t tensor = 0; tensor < inventory.tensors.size(); ++tensor) {
    const TensorInfo& info = inventory.tensors[tensor].info;
    if (!is_wanted || is_wanted(info.name)) all.push_back({tensor, 0, info.bytes()});
  }
  std::ranges::stable_sort(all, {}, [&](const Stretch& stretch) {
    return std::pair(inventory.tensors[stretch.item].file, inventory.tensors[stretch.item].offset);
  });
  return all;
}

std::int64_t piece_bytes_of(const Inventory& inventory) {
  return std::max(inventory.block_bytes, 4 * mib);
}

/// `after_piece` gets the size of each piece that has been read, and may throw to end the reading.
void read_stretches(const Inventory& inventory, std::span<const Stretch> stretches, DamageLog& log,
                    const std::function<void(std::int64_t)>& after_piece) {
  SourceReader reader(inventory);
  const HostBuffer memory(piece_bytes_of(inventory));  // aligned, so that direct reads need no copy
  const std::span<std::byte> buffer(memory.data(), memory.size());
  const auto read_into = [&](DamageLog& into, const Stretch& piece) {
    return into.attempt("tensor", inventory.tensors[piece.item].info.name, [&] {
      reader.read(narrow<std::uint32_t>(piece.item), piece.begin, buffer.first(piece.bytes()));
    });
  };
  for_each_piece(stretches, std::ssize(buffer), [&](const Stretch& piece) {
    // A read stops at its first bad block, so a piece that fails is read again block by block.
    if (DamageLog trial; !read_into(trial, piece)) {
      for_each_piece({&piece, 1}, inventory.block_bytes, [&](const Stretch& block) { read_into(log, block); });
    }
    after_piece(piece.bytes());
  });
}

/// One thread leaves the storage idle while it hashes. A few keep it busy, and still leave a login node to others.
int reading_threads(const Inventory& inventory, std::int64_t bytes) {
  constexpr std::int64_t all_buffers_bytes = 64 * mib;
  if (is_decoded_on_one_thread(inventory)) return 1;
  return narrow<int>(std::clamp<std::int64_t>(std::min(all_buffers_bytes, bytes) / piece_bytes_of(inventory), 1, 4));
}

/// The caller's thread reads the first part of `share`, and tells of the progress of all.
void check_tensors(const Inventory& inventory, std::span<const Stretch> share, std::int64_t job_bytes,
                   const ProgressCallback& callback, Team& team, DamageLog& log) {
  Progress told{0, total_bytes(share), job_bytes};
  const auto tell = [&] {
    if (callback) team.call_back("the progress callback", [&] { callback(told); });
  };
  std::atomic<std::int64_t> bytes_read = 0;
  const auto tell_if_further = [&] {
    if (const std::int64_t now = bytes_read; std::exchange(told.bytes_done, now) == now) return;
    team.note_progress();
    tell();
  };
  tell();

  const int threads = reading_threads(inventory, told.bytes_total);
  const auto part = [&](int thread) { return share_of(share, piece_bytes_of(inventory), thread, threads); };
  std::atomic<bool> has_failed = false;
  std::vector<DamageLog> logs(threads);
  std::deque<Task> helpers;
  try {
    for (int thread = 1; thread < threads; ++thread) {
      helpers.emplace_back("meshckpt-verify", [&, thread] {
        read_stretches(inventory, part(thread), logs[thread], [&](std::int64_t bytes) {
          if (has_failed) fail(ErrorCode::internal, "another thread has failed");
          bytes_read += bytes;
        });
      });
    }
    read_stretches(inventory, part(0), logs[0], [&](std::int64_t bytes) {
      bytes_read += bytes;
      tell_if_further();
    });
    for (const Task& helper : helpers) {
      while (!helper.done(std::chrono::milliseconds(100))) tell_if_further();
      if (const std::optional<Error>& failure = helper.failure()) throw Error(*failure);
    }
  } catch (...) {
    has_failed = true;
    throw;
  }
  tell_if_further();
  for (const DamageLog& found : logs) log.merge(found);
}

void check_blobs(const Inventory& inventory, Team& team, DamageLog& log) {
  if (inventory.blobs.empty() || inventory.kind == SourceKind::foreign) return;  // those were read to list them
  ListedFiles files(inventory);
  SourceReader reader(inventory);
  for (std::size_t at = team.rank(); at < inventory.blobs.size(); at += team.size()) {
    const StoredBlob& blob = inventory.blobs[at];
    log.attempt(kind_name(blob.kind), blob.name, [&] {
      files.read(0, [&](const File& file) {
        if (checksum_of_range(file, blob.offset, blob.bytes) == blob.checksum) return;
        fail(ErrorCode::corrupt, "the checksum does not match at byte {} of {}", blob.offset, file.path().string());
      });
      (void)read_small_value(reader, blob);
    });
    team.note_progress();
  }
}

}  // namespace

void check_entries(const Inventory& inventory, const IsWanted& is_wanted, const ProgressCallback& progress, Team& team,
                   DamageLog& log) {
  const std::vector<Stretch> wanted = wanted_bytes(inventory, is_wanted);
  const std::vector<Stretch> share = share_of(wanted, piece_bytes_of(inventory), team.rank(), team.size());
  check_tensors(inventory, share, total_bytes(wanted), progress, team, log);
  check_blobs(inventory, team, log);
}

}  // namespace meshckpt::internal
