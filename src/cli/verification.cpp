#include "cli/verification.hpp"

#include <algorithm>
#include <atomic>
#include <future>

#include "cli/container_check.hpp"
#include "cli/input/source.hpp"
#include "cli/share.hpp"
#include "cli/terminal/progress.hpp"
#include "device/host_buffer.hpp"
#include "storage/format/envelope.hpp"

namespace meshckpt::internal::cli {
namespace {

/// In the order of the files, so that each rank reads one consecutive range.
std::vector<Stretch> all_tensor_bytes(const Inventory& inventory) {
  std::vector<Stretch> all;
  all.reserve(inventory.tensors.size());
  for (const StoredTensor& tensor : inventory.tensors) all.push_back({all.size(), 0, tensor.info.bytes()});
  std::ranges::stable_sort(all, {}, [&](const Stretch& stretch) {
    return std::pair(inventory.tensors[stretch.item].file, inventory.tensors[stretch.item].offset);
  });
  return all;
}

std::int64_t piece_bytes_of(const Inventory& inventory) {
  return std::max(inventory.block_bytes, 4 * mib);
}

std::vector<Damage> read_stretches(const Inventory& inventory, std::span<const Stretch> stretches,
                                   std::atomic<std::int64_t>& bytes_read) {
  DamageLog log;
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
    bytes_read += piece.bytes();
  });
  return log.list();
}

/// One thread leaves the storage idle while it hashes. A few keep it busy, and still leave a login node to others.
int reading_threads(const Inventory& inventory) {
  constexpr std::int64_t all_buffers_bytes = 64 * mib;
  if (inventory.kind == SourceKind::hdf5) return 1;  // HDF5 decodes on one thread anyway
  return narrow<int>(std::clamp<std::int64_t>(all_buffers_bytes / piece_bytes_of(inventory), 1, 4));
}

void check_tensors(const Inventory& inventory, Team& team, DamageLog& log) {
  const std::int64_t grain = piece_bytes_of(inventory);
  const std::vector<Stretch> share = share_of(all_tensor_bytes(inventory), grain, team.rank(), team.size());
  ProgressBar progress(team, "verifying", total_bytes(share));
  std::atomic<std::int64_t> bytes_read = 0;
  std::vector<std::future<std::vector<Damage>>> results;
  for (int thread = 0, threads = reading_threads(inventory); thread < threads; ++thread) {
    const std::vector<Stretch> part = share_of(share, grain, thread, threads);
    if (part.empty()) continue;
    results.push_back(
        std::async(std::launch::async, [&, part] { return read_stretches(inventory, part, bytes_read); }));
  }
  for (auto& result : results) {
    for (bool done = false; !done;) {
      done = result.wait_for(std::chrono::milliseconds(100)) == std::future_status::ready;
      if (const std::int64_t bytes = bytes_read.exchange(0); bytes > 0) progress.advance(bytes);
    }
    for (Damage& damage : result.get()) log.add(std::move(damage));
  }
}

void check_blobs(const Inventory& inventory, Team& team, DamageLog& log) {
  if (inventory.blobs.empty()) return;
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

std::vector<Damage> find_damage(const Source& source, Team& team) {
  const Inventory& inventory = source.inventory;
  DamageLog log;
  read_together(team, "verify", source, [&] {
    check_tensors(inventory, team, log);
    check_blobs(inventory, team, log);
    if (inventory.kind == SourceKind::checkpoint) check_containers(inventory, team, log);
  });
  return team.merge_all("gather damage", log.list(), [](std::vector<Damage>& all, std::vector<Damage> more) {
    DamageLog merged;
    for (Damage& damage : all) merged.add(std::move(damage));
    for (Damage& damage : more) merged.add(std::move(damage));
    all = merged.list();
  });
}

}  // namespace

void DamageLog::add(Damage damage) {
  const auto [record, is_new] = found_.try_emplace({damage.kind, damage.name}, damage);
  if (!is_new) record->second.faults += damage.faults;
}

std::vector<Damage> DamageLog::list() const {
  std::vector<Damage> all;
  all.reserve(found_.size());
  for (const auto& [key, damage] : found_) all.push_back(damage);
  return all;
}

Verification verify_source(const std::filesystem::path& path, Team& team) {
  Verification result{team.from_root("find the source", [&] { return resolve_source(path).string(); })};
  Source source;
  try {
    source = open_source(team, result.path, Detail::checksums);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::corrupt) throw;
    result.damage = {{"file", error.subject().empty() ? result.path : error.subject(), error.cause()}};
    return result;
  }
  result.kind = source.inventory.kind;
  result.tensors = std::ssize(source.inventory.tensors);
  for (const StoredFile& file : source.inventory.files) result.bytes += file.bytes;
  result.damage = find_damage(source, team);
  if (!result.damage.empty()) require_as_listed(team, source.path, source.inventory);
  return result;
}

}  // namespace meshckpt::internal::cli
