#include "manager/local/local_step.hpp"

#include <algorithm>

#include "base/hash.hpp"
#include "manager/local/local_bytes.hpp"
#include "manager/local/on_this_host.hpp"
#include "storage/format/format.hpp"
#include "storage/sources/read_inventory.hpp"

namespace meshckpt::internal {

LocalStep::LocalStep(Setup setup) : setup_(std::move(setup)) {
  Channel& channel = setup_.channel;
  Findings findings;
  channel.together("look at the local files", [&] { findings = look_at_own_share(); });
  channel.together("count the local blocks", [&] {
    channel.merge_to_root(findings, [](Findings& lower, Findings higher) { lower.merge(std::move(higher)); });
  });
  verdict_ = channel.from_root("judge a local step", [&] { return judge(std::move(findings)); });
  if (verdict_.is_whole) check_blobs();
}

void LocalStep::check_blobs() {
  Channel& channel = setup_.channel;
  const Phase phase(channel.watch(), "look for the local values");
  own_blobs_ =
      channel.deal(census_ ? census_->blobs_by_holder(channel.size()) : std::vector<std::vector<StoredBlob>>());
  try {
    channel.together("check the local values", [&] {
      for (const StoredBlob& blob : own_blobs_) {
        if (!held_->find(blob)) fail(ErrorCode::corrupt, "none of them has all of {}", blob.name);
      }
    });
  } catch (const Error& error) {
    if (error.code() != ErrorCode::corrupt) throw;
    verdict_.is_whole = false;
    verdict_.lack = error.cause();
  }
}

// Every rank opens all files of its folder, since it may be asked for any block. They take turns at checking them.
Findings LocalStep::look_at_own_share() {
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
        findings.files.push_back({channel.rank(), file, record.extents, record.checksums, is_sound});
        findings.notes.merge({record.notes.description, {}, record.notes.manifest_start});
        for (const auto& [offset, bytes] : record.notes.blobs) findings.holders.ranks.emplace(offset, channel.rank());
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
  try {
    census_.emplace(std::move(findings));
    if (!shared_step_) census_->require_all_blocks();
    verdict.is_whole = !shared_step_ || census_->agrees_with(*shared_step_);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::corrupt) throw;
    if (!shared_step_) verdict.lack = error.cause();
  }
  return verdict;
}

std::shared_ptr<const Listing> LocalStep::listing() {
  Channel& channel = setup_.channel;
  const auto listing = std::make_shared<Listing>();
  auto [inventory, reader_sets] = channel.from_root("list a local step", [&] {
    std::pair<Inventory, std::vector<std::vector<int>>> listed(abridge(census_->inventory(), *listing), {});
    listing->readers_by_block = census_->sort_by_readers(setup_.folders, listed.second);
    // A restore packs tiny tensors by their files, and those of one run must have the same readers.
    for (StoredTensor& tensor : listed.first.tensors) {
      if (tensor.bytes() > 0) tensor.file = listing->readers_by_block[tensor.first_block];
    }
    listed.first.metadata.format_version = format::version;
    return listed;
  });
  LocalBytes::Common common = channel.from_root("say where the values are", [&] {
    std::optional<Inventory> shared_step = shared_step_;
    if (shared_step) {
      shared_step->checksums.clear();
      shared_step->blobs.clear();
    }
    return LocalBytes::Common{census_->inventory().block_bytes, census_->holders(), std::move(shared_step)};
  });
  inventory.elsewhere = bytes_ = std::make_shared<LocalBytes>(held_, std::move(common));
  bytes_->share(channel, inventory.blobs);
  listing->inventory = std::make_shared<const Inventory>(std::move(inventory));
  listing->reader_sets = std::move(reader_sets);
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
  std::vector<std::vector<BlockCensus::Share>> by_rank;
  const Inventory inventory = channel.from_root("share out a local step", [&] {
    by_rank = census_->share_out(channel.size());
    Inventory tensors = census_->inventory();
    tensors.checksums.clear();
    tensors.blobs.clear();
    return tensors;
  });
  loan.origin = inventory.metadata;
  const Phase phase(channel.watch(), "map a local step");
  const std::vector<BlockCensus::Share> shares = channel.deal(by_rank);
  const auto mappings = std::make_shared<std::map<std::size_t, HostBuffer>>();
  channel.together("mapped", [&] {
    for (const StoredBlob& blob : own_blobs_) loan.blobs.push_back({blob, held_->find(blob).value()});
    for (const StoredTensor& tensor : inventory.tensors) loan.add(tensor.info);
    for (const auto& [file, extent, checksums] : shares) {
      const File& source = held_->files()[file].file;
      if (!mappings->contains(file)) (*mappings)[file] = on_this_host([&] { return source.map(source.size()); });
      loan.add(inventory.tensors[extent.span.tensor].info, extent.span.begin,
               std::span((*mappings)[file].data() + extent.offset, extent.span.bytes()));
    }
  });
  loan.memory = mappings;
  // A job that has lost the run folder without knowing it may be saving over these files.
  loan.confirm = [&channel, mappings, shares, block_bytes = inventory.block_bytes] {
    for (const auto& [file, extent, checksums] : shares) {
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
