#include "engine/save/pending_checkpoint.hpp"

#include "base/stopwatch.hpp"
#include "engine/save/frozen_parts.hpp"
#include "storage/format/format.hpp"
#include "storage/posix/caches.hpp"
#include "storage/posix/space.hpp"
#include "storage/write/collective_writer.hpp"
#include "storage/write/commit.hpp"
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
  const auto [id, linked] = channel.from_root("create the files", [&] {
    const SavePlan& plan = setup_.plan;
    Manifest& manifest = setup_.blobs.manifest;
    for (std::size_t file = 1; file < plan.skeleton.size(); ++file) {
      manifest.part_bytes.push_back(plan.skeleton[file].bytes());
    }
    main_file_ = complete_main_file(plan.skeleton.front(), manifest, plan.blobs_offset, setup_.blobs.total_bytes);
    const std::string new_one = new_id();
    partial_ = partial_path(setup_.target, new_one);
    create_files(choose_frozen_copy ? choose_frozen_copy(metadata()) : std::nullopt);
    return std::pair(new_one, linked_);
  });
  partial_ = partial_path(setup_.target, id);
  linked_ = linked;
  writer_.emplace(setup_.plan, partial_, setup_.report,
                  setup_.collective
                      ? std::make_unique<CollectiveWriter>(setup_.plan, partial_, channel.comm(), setup_.mpi_hints)
                      : nullptr);
}

void PendingCheckpoint::create_files(const std::optional<std::filesystem::path>& link_from) {
  make_directories(setup_.target.parent_path());
  try {
    with_room([&] { make_directory(partial_); });
    linked_ = link_from && link_frozen_files(setup_.plan, *link_from, partial_);
    for (const std::size_t file : new_files()) File::create(path_of(file)).close();
  } catch (...) {
    discard(current_error());
    throw;
  }
}

void PendingCheckpoint::reserve(Channel& channel) {
  channel.together("reserve space", [&] {
    const Stopwatch stopwatch(setup_.report.phase_seconds["create"]);
    std::vector<PlannedFile> files;
    for (const std::size_t file : new_files()) files.push_back({path_of(file), image_of(file).bytes()});
    with_room([&] { reserve_space(files); });
    if (setup_.collective) write_images();
  });
  if (!setup_.collective) return;
  // Whatever can fail on one rank does so here, before MPI-IO's collective calls could hang on it.
  channel.together("open the files", [&] {
    for (const Round& round : setup_.plan.rounds_to_take(linked_)) writer_->open(round);
  });
}

void PendingCheckpoint::write_images() {
  for (const std::size_t number : new_files()) {
    File file = File::open_to_write(path_of(number));
    image_of(number).write_to(file);
    file.sync_and_close();
  }
}

void PendingCheckpoint::sync() {
  writer_->write_at(setup_.plan.blobs_offset + setup_.blobs.own_offset, setup_.blobs.own_bytes);
  writer_->finish();
  // Only MPI-IO needs them first. Here they cost a background save no stall.
  const Stopwatch stopwatch(setup_.report.phase_seconds["create"]);
  if (!setup_.collective) write_images();
}

void PendingCheckpoint::publish() {
  internal::publish(partial_, setup_.target, setup_.overwrite, setup_.log);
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

std::vector<std::size_t> PendingCheckpoint::new_files() const {
  std::vector<std::size_t> files;
  for (std::size_t file = 0; file < setup_.plan.skeleton.size(); ++file) {
    if (!linked_ || !setup_.plan.layout.files[file].frozen) files.push_back(file);
  }
  return files;
}

std::filesystem::path PendingCheckpoint::path_of(std::size_t file) const {
  return partial_ / format::file_name(file);
}

const FileImage& PendingCheckpoint::image_of(std::size_t file) const {
  return file == 0 ? main_file_ : setup_.plan.skeleton[file];
}

}  // namespace meshckpt::internal
