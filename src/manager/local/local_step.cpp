#include "manager/local/local_step.hpp"

#include <algorithm>

#include "base/hash.hpp"
#include "manager/local/local_bytes.hpp"
#include "manager/local/on_this_host.hpp"
#include "storage/format/format.hpp"
#include "storage/sources/read_inventory.hpp"

namespace meshckpt::internal {
namespace {

void add_extents(int rank, std::size_t file, const LocalRecord& record, std::span<const std::uint8_t> is_sound,
                 std::vector<FoundExtent>& extents) {
  std::int64_t end = 0;
  for (const LocalExtent& extent : record.extents) {
    const std::int64_t begin = std::exchange(end, end + ceil_div(extent.span.bytes(), record.block_bytes));
    extents.push_back({rank,
                       file,
                       extent,
                       {record.checksums.begin() + begin, record.checksums.begin() + end},
                       {is_sound.begin() + begin, is_sound.begin() + end}});
  }
}

}  // namespace

LocalStep::LocalStep(Setup setup) : setup_(std::move(setup)) {
  Channel& channel = setup_.channel;
  Findings findings;
  std::vector<FoundExtent> extents;
  channel.together("look at the local files", [&] { findings = look_at_own_share(extents); });
  channel.together("pool the local records", [&] {
    channel.merge_to_root(findings, [](Findings& lower, Findings higher) { lower.merge(std::move(higher)); });
  });
  verdict_ = channel.from_root("judge a local step", [&] { return judge(std::move(findings)); });
  try {
    verdict_.is_whole = verdict_.is_whole && has_sound_blocks(std::move(extents));
    if (verdict_.is_whole) require_all_blobs();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::corrupt) throw;
    verdict_.is_whole = false;
    if (!verdict_.has_shared_step) verdict_.lack = error.cause();
  }
}

// Every rank opens all files of its folder, since it may be asked for any block. They take turns at checking them.
Findings LocalStep::look_at_own_share(std::vector<FoundExtent>& extents) {
  Channel& channel = setup_.channel;
  const int folder = setup_.folders[channel.rank()];
  const auto sharers = static_cast<std::size_t>(std::ranges::count(setup_.folders, folder));
  const auto own_turn = static_cast<std::size_t>(std::ranges::count(setup_.folders.first(channel.rank()), folder));
  Findings findings;
  for (std::size_t turn = 0; turn < setup_.files.size(); ++turn) {
    const bool is_own = turn % sharers == own_turn;
    try {
      on_this_host([&] {
        const std::size_t file = held_->add(setup_.files[turn]);
        if (!is_own) return;
        const LocalRecord& record = held_->files()[file].record;
        const std::vector<std::uint8_t> is_sound = setup_.checks_blocks
                                                       ? held_->check(file, [&] { channel.note_progress(); })
                                                       : std::vector<std::uint8_t>(record.checksums.size(), 1);
        add_extents(channel.rank(), file, record, is_sound, extents);
        findings.add(record.notes, channel.rank());
        HeldBlocks::require_sound(setup_.files[turn], is_sound);
      });
    } catch (const Error& error) {
      if (is_own && error.code() != ErrorCode::not_found) findings.troubles.emplace_back(error.what());
    }
  }
  return findings;
}

LocalStep::Verdict LocalStep::judge(Findings findings) {
  Verdict verdict{.lack = {}, .troubles = std::move(findings.troubles), .shared = {}};
  if (findings.notes.description) verdict.shared = findings.notes.description->shared;
  // Somebody has deleted steps by hand, in order to go back or to start anew.
  if (verdict.shared.durable > setup_.newest_shared) return verdict;
  try {
    if (setup_.shared_path) shared_step_ = read_inventory_to_examine(*setup_.shared_path, Detail::checksums);
  } catch (const Error& error) {
    verdict.shared_step_is_damaged = error.code() == ErrorCode::corrupt;
  }
  verdict.has_shared_step = shared_step_.has_value();
  holders_ = std::move(findings.holders);
  try {
    inventory_ = findings.inventory();
    verdict.is_whole = !shared_step_ || have_same_entries(*shared_step_, inventory_);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::corrupt) throw;
    if (!shared_step_) verdict.lack = error.cause();
  }
  return verdict;
}

bool LocalStep::has_sound_blocks(std::vector<FoundExtent> extents) {
  census_.emplace(setup_.channel, inventory_, std::move(extents));
  if (!verdict_.has_shared_step) {
    census_->require_all_blocks(inventory_);
    return true;
  }
  ByBlock<std::uint64_t> shared;
  if (shared_step_) shared = checksums_by_tensor(*shared_step_, std::exchange(shared_step_->checksums, {}));
  return census_->agrees_with(std::move(shared));
}

void LocalStep::require_all_blobs() {
  Channel& channel = setup_.channel;
  const Phase phase(channel.watch(), "look for the local values");
  own_blobs_ = channel.deal(holders_.by_rank(inventory_.blobs, channel.is_root() ? channel.size() : 0));
  channel.together("check the local values", [&] {
    for (const StoredBlob& blob : own_blobs_) {
      if (!held_->find(blob)) fail(ErrorCode::corrupt, "none of them has all of {}", blob.name);
    }
  });
}

std::shared_ptr<const Listing> LocalStep::listing() {
  Channel& channel = setup_.channel;
  const Phase phase(channel.watch(), "list a local step");
  const auto listing = std::make_shared<Listing>();
  Inventory inventory = channel.from_root("list a local step", [&] { return abridge(inventory_, *listing); });
  inventory.metadata.format_version = format::version;
  listing->checksums = census_->checksums();
  listing->readers_by_block = census_->sort_by_readers(setup_.folders, listing->reader_sets);
  // A restore packs tiny tensors by their files, and those of one run must have the same readers.
  std::vector<std::int64_t> first_sets(inventory.tensors.size());
  for (const auto& [tensor, sets] : listing->readers_by_block) first_sets[tensor] = sets.empty() ? 0 : sets.front();
  channel.maximum(first_sets);
  for (std::size_t tensor = 0; tensor < first_sets.size(); ++tensor) {
    inventory.tensors[tensor].file = static_cast<std::uint32_t>(first_sets[tensor]);
  }
  LocalBytes::Common common = channel.from_root("say where the values are", [&] {
    if (shared_step_) shared_step_->blobs.clear();
    return LocalBytes::Common{inventory_.block_bytes, holders_, shared_step_};
  });
  inventory.elsewhere = bytes_ = std::make_shared<LocalBytes>(held_, std::move(common));
  bytes_->share(channel, inventory.blobs);
  listing->inventory = std::make_shared<const Inventory>(std::move(inventory));
  return listing;
}

bool LocalStep::has_failed_a_read() {
  Channel& channel = setup_.channel;
  bool has_failed = false;
  channel.together("look for a failed read", [&] { has_failed = channel.on_any_rank(bytes_ && bytes_->has_failed()); });
  return has_failed;
}

Loan LocalStep::lend() {
  Channel& channel = setup_.channel;
  Loan loan;
  const Inventory inventory = channel.from_root("share out a local step", [&] {
    Inventory tensors = inventory_;
    tensors.blobs.clear();
    return tensors;
  });
  loan.origin = inventory.metadata;
  const std::vector<FoundExtent> shares = census_->share_out();
  const auto mappings = std::make_shared<std::map<std::size_t, HostBuffer>>();
  channel.together("mapped", [&] {
    for (const StoredBlob& blob : own_blobs_) {
      const std::span<const std::byte> bytes = held_->find(blob).value();
      loan.blobs.push_back({blob, {bytes.begin(), bytes.end()}});
    }
    for (const StoredTensor& tensor : inventory.tensors) loan.add(tensor.info);
    for (const auto& [rank, file, extent, checksums, is_sound] : shares) {
      const File& source = held_->files()[file].file;
      if (!mappings->contains(file)) (*mappings)[file] = on_this_host([&] { return source.map(source.size()); });
      loan.add(inventory.tensors[extent.span.tensor].info, extent.span.begin,
               std::span((*mappings)[file].data() + extent.offset, extent.span.bytes()));
    }
  });
  loan.memory = mappings;
  // A job that has lost the run folder without knowing it may be saving over these files.
  loan.confirm = [&channel, mappings, shares, block_bytes = inventory.block_bytes] {
    for (const auto& [rank, file, extent, checksums, is_sound] : shares) {
      std::span<const std::byte> left(mappings->at(file).data() + extent.offset, extent.span.bytes());
      for (const std::uint64_t expected : checksums) {
        const std::span<const std::byte> block = left.first(std::min(block_bytes, std::ssize(left)));
        if (checksum(block) != expected)
          fail(ErrorCode::io, "a file on host {} changed while it was read", host_name());
        left = left.subspan(block.size());
      }
      channel.note_progress();
    }
  };
  return loan;
}

}  // namespace meshckpt::internal
