#include "manager/local/slot_pool.hpp"

#include <algorithm>
#include <set>

#include "storage/posix/directory.hpp"

namespace meshckpt::internal {
namespace {

constexpr std::size_t most_prepared = 8;

}  // namespace

SlotPool::SlotPool(HostFolder folder, std::string job, int rank, bool tends_folder, std::int64_t keep_last_n)
    : folder_(std::move(folder)),
      job_(std::move(job)),
      rank_(rank),
      tends_folder_(tends_folder),
      keep_last_n_(keep_last_n) {}

// Only here is the folder listed for other jobs' steps. Later on, those could be the steps of a job that has taken
// over.
void SlotPool::follow(const Lineage& lineage) {
  lines_.push_back(lineage.lines.back().first);
  inherited_.clear();
  while (!kept_.empty() && !lineage.admits(kept_.back().file.line, kept_.back().file.step)) {
    const std::shared_ptr<Slot> slot = std::move(kept_.back().slot);
    kept_.pop_back();
    FirstFailure().attempt([&] { slot->retire(); });
  }
  if (!tends_folder_) return;
  folder_.remove_spare_files(job_);
  for (LocalFile& file : folder_.step_files()) {
    if (std::ranges::count(lines_, file.line) > 0) continue;
    lineage.admits(file.line, file.step) ? inherited_.push_back(std::move(file)) : remove_file(file.path);
  }
}

bool SlotPool::is_free(const std::shared_ptr<Slot>& slot) const {
  return std::ranges::count(kept_, slot, &Kept::slot) == 0 && slot->mapping().use_count() <= 1;
}

void SlotPool::add_slot(std::int64_t bytes) {
  folder_.make();
  slots_.push_back(std::make_shared<Slot>(folder_.spare_file(job_, rank_, slots_made_++), bytes));
}

void SlotPool::forget(const std::shared_ptr<Slot>& slot, RankDevice& device) {
  if (slot->mapping()) device.retire(std::move(*slot->mapping()));
  std::erase(slots_, slot);
}

SlotPool::Lease SlotPool::take(std::int64_t bytes, RankDevice& device) {
  for (const std::shared_ptr<Slot>& slot : std::vector(slots_)) {
    if (!is_free(slot) || (slot->bytes() >= bytes && slot->is_intact())) continue;
    forget(slot, device);
    slot->remove();
  }
  const auto first_free = [this] { return std::ranges::find_if(slots_, [this](auto& slot) { return is_free(slot); }); };
  if (first_free() == slots_.end()) add_slot(bytes);
  Lease lease{*first_free(), (*first_free())->mapping()};
  lease.slot->retire();
  if (!lease.memory) {
    const auto unused = std::ranges::find(buffers_, 1, &std::shared_ptr<HostBuffer>::use_count);
    lease.memory = unused != buffers_.end() ? *unused : buffers_.emplace_back(std::make_shared<HostBuffer>());
  }
  device.fit(*lease.memory, bytes);
  return lease;
}

void SlotPool::prepare(std::int64_t bytes, RankDevice& device) {
  if (tends_folder_) folder_.remove_spare_files(job_);
  const std::size_t count = folder_.step_files().empty() ? std::min(keep_last_n_, most_prepared - 1) + 1 : 1;
  std::vector<Lease> leases;
  while (leases.size() < count) {
    const Lease& lease = leases.emplace_back(take(bytes, device));
    if (lease.slot->mapping()) continue;
    // Slots on a disk share their memory.
    lease.memory->touch();
    return;
  }
}

std::filesystem::path SlotPool::name_for(std::int64_t step) const {
  return folder_.step_file(step, lines_.back(), rank_);
}

void SlotPool::keep(std::int64_t step, std::shared_ptr<Slot> slot) {
  kept_.push_back({{step, lines_.back(), name_for(step)}, std::move(slot)});
  for (; kept_.size() > keep_last_n_; kept_.pop_front()) {
    // If its file has gone, `take` finds that out.
    FirstFailure().attempt([this] { kept_.front().slot->retire(); });
  }
  drop_inherited(keep_last_n_ - kept_.size());
}

void SlotPool::drop_inherited(std::size_t steps_to_keep) {
  std::set<std::int64_t> steps;
  for (const LocalFile& file : inherited_) steps.insert(file.step);
  for (; steps.size() > steps_to_keep; steps.erase(steps.begin())) {
    for (; !inherited_.empty() && inherited_.front().step == *steps.begin(); inherited_.erase(inherited_.begin())) {
      remove_file(inherited_.front().path);
    }
  }
}

void SlotPool::provide(std::int64_t bytes) {
  if (std::ranges::none_of(slots_, [this](auto& slot) { return is_free(slot); })) add_slot(bytes);
}

void SlotPool::free_up_to(std::int64_t durable, const Lineage& lineage, RankDevice& device) {
  kept_.clear();
  for (const std::shared_ptr<Slot>& slot : std::vector(slots_)) forget(slot, device);
  if (!tends_folder_) return;
  folder_.remove_spare_files();
  for (const LocalFile& file : folder_.step_files()) {
    if (file.step <= durable || !lineage.admits(file.line, file.step)) remove_file(file.path);
  }
  folder_.remove();
}

}  // namespace meshckpt::internal
