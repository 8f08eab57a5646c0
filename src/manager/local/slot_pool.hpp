#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "device/rank_device.hpp"
#include "manager/run/lineage.hpp"
#include "storage/local/host_folder.hpp"
#include "storage/local/slot.hpp"

namespace meshckpt::internal {

/// Local. The files that one rank of a writer has in the local tier, and which of them stay. For one thread at a time.
class SlotPool {
 public:
  /// A slot with the memory that a step is staged in. Whoever holds a copy of `memory` keeps it from being used again.
  struct Lease {
    std::shared_ptr<Slot> slot;
    std::shared_ptr<HostBuffer> memory;
  };

  /// `job` is the same on all ranks. The one rank that `tends_folder` deletes what earlier jobs have left in it.
  SlotPool(HostFolder folder, std::string job, int rank, bool tends_folder, std::int64_t keep_last_n);

  /// Deletes the steps that `lineage` voids. Its last line is the one that is saved from now on.
  void follow(const Lineage& lineage);
  /// On the caller's thread. Makes and pins the slots of as many saves as there is room for beside earlier jobs' steps.
  void prepare(std::int64_t bytes, RankDevice& device);
  /// On the caller's thread. A free slot of `bytes` or more, pinned if `device` has tensors.
  [[nodiscard]] Lease take(std::int64_t bytes, RankDevice& device);
  [[nodiscard]] std::filesystem::path name_for(std::int64_t step) const;
  /// Once all ranks have published `step` in `slot`. Gives up the steps that it displaces.
  void keep(std::int64_t step, std::shared_ptr<Slot> slot);
  /// Makes a slot for the next save unless one is free, so that its stall does not.
  void provide(std::int64_t bytes);

  /// On the caller's thread. Deletes all files but those of steps after `durable` that `lineage` admits.
  void free_up_to(std::int64_t durable, const Lineage& lineage, RankDevice& device);

 private:
  struct Kept {
    LocalFile file;
    std::shared_ptr<Slot> slot;
  };

  [[nodiscard]] bool is_free(const std::shared_ptr<Slot>& slot) const;
  void add_slot(std::int64_t bytes);
  void forget(const std::shared_ptr<Slot>& slot, RankDevice& device);
  void drop_inherited(std::size_t steps_to_keep);

  HostFolder folder_;
  std::string job_;
  int rank_;
  bool tends_folder_;
  std::size_t keep_last_n_;
  /// This job's, oldest first.
  std::vector<std::string> lines_;
  int slots_made_ = 0;
  std::vector<std::shared_ptr<Slot>> slots_;
  /// Staging memory for slots that are not mapped.
  std::vector<std::shared_ptr<HostBuffer>> buffers_;
  /// Both by step.
  std::deque<Kept> kept_;
  std::vector<LocalFile> inherited_;
};

}  // namespace meshckpt::internal
