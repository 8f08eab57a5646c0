#include "engine/save/pending_checkpoint.hpp"

#include "base/stopwatch.hpp"
#include "engine/save/frozen_parts.hpp"
#include "engine/save/host_sync.hpp"
#include "storage/format/format.hpp"
#include "storage/posix/caches.hpp"
#include "storage/write/collective_writer.hpp"
#include "storage/write/skeleton.hpp"

namespace meshckpt::internal {

PendingCheckpoint::PendingCheckpoint(Setup setup) : setup_(std::move(setup)) {}

/// Runs `work` once more if the disk is full, since trash that is still being deleted may be what fills it.
template <class Work>
void PendingCheckpoint::with_room(Work work) const {
  try {
    work();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::no_space) throw;
    FirstFailure().attempt([&] { clear_leftovers(setup_.target, partial_); });
    work();
  }
}

void PendingCheckpoint::create(Channel& channel, const ChooseFrozenCopy& choose_frozen_copy) {
  is_root_ = channel.is_root();
  const SavePlan& plan = setup_.plan;
  const ByteRange blobs{plan.blobs_offset, setup_.blobs.total_bytes};
  manifest_ = share_manifest(channel, setup_.blobs, std::span(plan.file_bytes).subspan(1), blobs.offset + blobs.bytes,
                             plan.layout.alignment);
  const auto [id, linked] = channel.from_root("create the files", [&] {
    main_file_ = complete_main_file(plan.skeletons.at(0), blobs, std::move(manifest_.end));
    const std::string new_one = new_id();
    partial_ = partial_path(setup_.target, new_one);
    make_folder(choose_frozen_copy ? choose_frozen_copy(metadata()) : std::nullopt);
    return std::pair(new_one, linked_);
  });
  partial_ = partial_path(setup_.target, id);
  linked_ = linked;
  writer_.emplace(setup_.plan, partial_, setup_.settings.habits().bypasses_cache, setup_.report);
}

void PendingCheckpoint::make_folder(const std::optional<std::filesystem::path>& link_from) {
  make_directories(setup_.target.parent_path());
  try {
    with_room([&] { make_directory(partial_); });
    linked_ = link_from && link_frozen_files(setup_.plan, *link_from, partial_);
    File::create(path_of(0)).close();
  } catch (...) {
    discard(current_error());
    throw;
  }
}

void PendingCheckpoint::reserve(Channel& channel) {
  const Stopwatch stopwatch(setup_.report.phase_seconds["create"]);
  const PlanSettings& settings = setup_.settings;
  channel.together("reserve space", [&] {
    if (is_root_) reserve_main_file();
  });
  if (setup_.plan.layout.files.size() > 1 && is_new(1)) create_part_files(channel);
  if (settings.collective) channel.together("write the headers", [this] { write_images_for_mpi_io(); });
  if (settings.habits().syncs_by_host && settings.writers_talk && setup_.plan.ranks_share_hosts) {
    synced_by_another_ = share_the_syncs(channel, setup_.plan.crews, [this](std::uint32_t file) {
      return is_new(file) ? &writer_->file(file) : nullptr;
    });
  }
  if (!settings.collective) return;
  // Whatever can fail on one rank does so here, before MPI-IO's collective calls could hang on it.
  channel.together("open the files", [&] {
    for (const OwnCrew& crew : setup_.plan.crews) {
      for (const std::uint32_t file : crew.files) {
        if (is_new(file)) (void)writer_->file(file);
      }
    }
    writer_->write_through(std::make_unique<CollectiveWriter>(
        setup_.plan, !linked_, partial_, channel.group().mpi_comm().value(), settings.storage.mpi_hints));
  });
}

void PendingCheckpoint::reserve_main_file() {
  std::vector<PlannedFile> files;
  for (std::uint32_t file = 0; file < setup_.plan.file_bytes.size() && is_new(file); ++file)
    files.push_back(planned(file));
  with_room([&] {
    require_space(files);
    reserve_space(std::span(files).first(1));
  });
}

void PendingCheckpoint::create_part_files(Channel& channel) {
  std::vector<PlannedFile> created;
  const auto create_own = [&] {
    for (const auto& [file, image] : setup_.plan.skeletons) {
      if (file == 0 || !is_new(file) || std::ranges::count(created, path_of(file), &PlannedFile::path) > 0) continue;
      File empty = create_in_new_folder(path_of(file));
      created.push_back(planned(file));
      empty.close();
    }
    reserve_space(created);
  };
  try {
    channel.together("create the part files", create_own);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::no_space) throw;
    channel.together("make room", [&] {
      if (is_root_) FirstFailure().attempt([&] { clear_leftovers(setup_.target, partial_); });
    });
    channel.together("create the part files", create_own);
  }
}

void PendingCheckpoint::write_image(std::uint32_t file, const File& into) const {
  (file == 0 ? main_file_ : setup_.plan.skeletons.at(file)).write_to(into);
}

void PendingCheckpoint::write_images_for_mpi_io() const {
  for (const auto& [file, image] : setup_.plan.skeletons) {
    if (!is_new(file)) continue;
    File opened = File::open_to_write(path_of(file));
    write_image(file, opened);
    opened.sync_and_close();
  }
}

void PendingCheckpoint::end_writing() {
  writer_->end_chunks();
  const Stopwatch stopwatch(setup_.report.phase_seconds["write"]);
  write_to_main_file(setup_.plan.blobs_offset + setup_.blobs.own_offset, setup_.blobs.own_bytes);
  write_to_main_file(manifest_.offset, std::as_bytes(std::span(manifest_.text)));
  // Only MPI-IO needs them first. Here they cost a background save no stall.
  for (const auto& [file, image] : setup_.plan.skeletons) {
    if (!setup_.settings.collective && is_new(file)) write_image(file, writer_->file(file));
  }
  for (const std::uint32_t file : synced_by_another_) writer_->leave(file);
  const std::vector<std::uint64_t> words = make_checksum_segment(writer_->checksums());
  const std::span<const std::byte> segment = std::as_bytes(std::span(words));
  checksum_segment_.assign(segment.begin(), segment.end());
}

void PendingCheckpoint::sync(Channel* channel) {
  const Stopwatch stopwatch(setup_.report.phase_seconds["sync"]);
  const BundlePlace& place = setup_.plan.checksums;
  if (channel != nullptr) checksum_segment_ = channel->pass_up(std::move(checksum_segment_), place.keeps);
  write_to_main_file(place.offset, checksum_segment_);
  writer_->sync();
}

void PendingCheckpoint::write_to_main_file(std::int64_t offset, std::span<const std::byte> bytes) {
  if (!bytes.empty()) writer_->file(0).write(offset, bytes);
}

void PendingCheckpoint::publish() {
  internal::publish(partial_, setup_.target, setup_.claim, setup_.log);
}

void PendingCheckpoint::discard(const Error& failure) {
  if (writer_) writer_->abandon();
  if (!is_root_) return;
  bool was_deleted = false;
  try {
    await_current_name(partial_);
    was_deleted = !examine(partial_);
    if (!was_deleted) delete_directory(partial_);
  } catch (...) {
    setup_.log.warning(fmt::format("an unfinished save is left behind: {}", current_error().what()));
  }
  if (was_deleted && failure.code() == ErrorCode::not_found) throw another_job_saves_to(setup_.target);
}

bool PendingCheckpoint::is_new(std::uint32_t file) const {
  return !linked_ || !setup_.plan.layout.files[file].frozen;
}

std::filesystem::path PendingCheckpoint::path_of(std::uint32_t file) const {
  return partial_ / format::file_name(file);
}

PlannedFile PendingCheckpoint::planned(std::uint32_t file) const {
  return {path_of(file), file == 0 ? main_file_.bytes() : setup_.plan.file_bytes[file]};
}

}  // namespace meshckpt::internal
