#include "exchange/nccl/nccl_transport.hpp"

#include <algorithm>

#include "base/numbers.hpp"
#include "exchange/transport/device_setup.hpp"

namespace meshckpt::internal {
namespace {

/// NCCL's kernels are fastest on memory aligned to their widest loads.
constexpr std::int64_t message_alignment = 16;

/// The chunk, if other ranks have a part in it, then the messages with its holders, then those with other owners.
std::int64_t device_scratch_of(const Round& round) {
  std::int64_t bytes = round.holders.empty() ? 0 : round_up(round.chunk_bytes, message_alignment);
  for (const auto* links : {&round.holders, &round.owners}) {
    for (const Link& link : *links) bytes += link.same_as ? 0 : round_up(link.bytes, message_alignment);
  }
  return bytes;
}

std::vector<NcclMessage> place_messages(std::span<const Link> links, std::byte*& scratch) {
  std::vector<NcclMessage> messages;
  for (const Link& link : links) {
    messages.push_back({link.peer, link.same_as ? messages[*link.same_as].data : scratch, link.bytes});
    if (!link.same_as) scratch += round_up(link.bytes, message_alignment);
  }
  return messages;
}

View bytes_at(std::byte* data, std::int64_t count, Memory memory) {
  return View::dense(data, DType::uint8, {count}, memory);
}

}  // namespace

NcclNeeds NcclTransport::needs_of(std::span<const Round* const> rounds, std::vector<const Gpu*> gpus) {
  NcclNeeds needs{.gpus = std::move(gpus), .peers = {}};
  for (const Round* round : rounds) {
    needs.scratch_bytes = std::max(needs.scratch_bytes, device_scratch_of(*round) * std::int64_t{device_slots});
    round->add_peers(needs.peers);
    for (const auto* links : {&round->holders, &round->owners}) {
      for (const Link& link : *links) needs.exchanged_bytes += link.bytes;
    }
  }
  return needs;
}

NcclTransport::NcclTransport(Channel& channel, const Plan& plan, const HeldMemory& held_memory,
                             std::span<const Round* const> rounds, NcclLinks* links, Copier& copier,
                             FirstFailure& failure)
    : channel_(channel),
      plan_(plan),
      held_memory_(held_memory),
      links_(links),
      copier_(copier),
      failure_(failure),
      needs_(needs_of(rounds, {})) {}

NcclTransport::~NcclTransport() {
  copier_.stop();
  if (alarm_) links_->give_up();
}

void NcclTransport::begin() {
  if (!needs_.peers.empty()) alarm_.emplace(channel_, needs_.peers);
}

void NcclTransport::end() {
  attempt([&] { copier_.finish(); });
  const bool has_broken = alarm_ && is_broken_;
  if (alarm_) {
    alarm_->tell(is_broken_);
    alarm_->close();
    alarm_.reset();
  }
  if (links_ == nullptr) return;
  // An abort may wait for the other ranks of its node to abort too, so all do it here or none.
  if (channel_.on_any_rank(has_broken)) links_->give_up();
}

template <class Work>
void NcclTransport::attempt(Work work) {
  if (!is_broken_ && !failure_.always(work)) break_down();
}

/// From here on this rank only goes through the motions. The rank that failed first reports why.
void NcclTransport::break_down() {
  is_broken_ = true;
  transfer_.reset();
  if (alarm_) alarm_->tell(true);
  // For the rounds that MPI carries too, whose copies could wait behind a transfer that is stuck.
  copier_.stop();
}

template <class Visit>
void NcclTransport::for_each_fragment(std::span<const Link> links, std::span<const NcclMessage> messages,
                                      Visit visit) const {
  for (std::size_t i = 0; i < links.size(); ++i) {
    std::byte* at = messages[i].data;
    for (const Fragment& fragment : links[i].fragments) {
      visit(fragment, plan_.in_message(fragment, at, Memory::device));
      at += fragment.bytes;
    }
  }
}

NcclTransport::Slot& NcclTransport::begin_round(const Round& round, std::byte* chunk, bool is_kept) {
  attempt([&] { land(); });
  const std::size_t slot = started_++ % device_slots;
  Slot& used = slots_.at(slot);
  used.round = &round;
  used.is_kept = is_kept;
  used.host_chunk = chunk;
  used.device_chunk = nullptr;
  if (is_broken_ || !round.has_links()) return used;

  std::byte* scratch = links_->scratch() + needs_.scratch_bytes / device_slots * slot;
  if (!round.holders.empty()) {
    used.device_chunk = std::exchange(scratch, scratch + round_up(round.chunk_bytes, message_alignment));
  }
  used.with_holders = place_messages(round.holders, scratch);
  used.with_owners = place_messages(round.owners, scratch);
  // The copies that empty this slot's scratch may still be running.
  attempt([&] { links_->packer().follow(copier_.stream()); });
  return used;
}

void NcclTransport::launch(Slot& slot, std::span<const Group> groups, decltype(Transfer::unpack) unpack) {
  for (const auto& [sends, receives] : groups) {
    if (sends.empty() && receives.empty()) continue;
    if (!links_->launch(sends, receives, *alarm_)) return break_down();
  }
  transfer_ = Transfer{&slot, links_->packer().mark(), unpack};
}

bool NcclTransport::has_arrived() {
  links_->check();
  return links_->packer().is_done(transfer_->end);
}

void NcclTransport::land() {
  if (!transfer_) return;
  channel_.wait_until([&] { return has_arrived() || alarm_->is_ringing(); });
  if (alarm_->is_ringing()) return break_down();
  const Transfer landed = *std::exchange(transfer_, std::nullopt);
  (this->*landed.unpack)(*landed.slot);
}

void NcclTransport::start_gather(const Round& round, std::byte* chunk, bool is_kept) {
  Slot& used = begin_round(round, chunk, is_kept);
  attempt([&] {
    if (round.holders.empty()) {
      for (const Fragment& own : round.own) copier_.copy(held_memory_.view(own), plan_.in_chunk(own, used.host_chunk));
      used.copies = copier_.mark();
    }
    if (!round.has_links()) return;
    for_each_fragment(round.owners, used.with_owners, [&](const Fragment& fragment, const View& message) {
      links_->packer().copy(held_memory_.view(fragment), message);
    });
    launch(used, std::array{Group{used.with_owners, used.with_holders}}, &NcclTransport::assemble_chunk);
  });
}

void NcclTransport::assemble_chunk(Slot& slot) {
  if (slot.device_chunk == nullptr) return;
  const Round& round = *slot.round;
  const auto add = [&](const Fragment& fragment, const View& from) {
    copier_.copy(from, plan_.in_chunk(fragment, slot.device_chunk, Memory::device));
  };
  for (const Fragment& own : round.own) add(own, held_memory_.view(own));
  for_each_fragment(round.holders, slot.with_holders, add);
  copier_.copy(bytes_at(slot.device_chunk, round.chunk_bytes, Memory::device),
               bytes_at(slot.host_chunk, round.chunk_bytes, Memory::host));
  slot.copies = copier_.mark();
}

void NcclTransport::finish_gather() {
  Slot& used = slots_.at(finished_++ % device_slots);
  attempt([&] {
    if (transfer_ && transfer_->slot == &used) land();
    // Waiting for a chunk that the sink only keeps would leave the bus idle between two chunks.
    if (is_broken_ || used.is_kept) return;
    copier_.wait(used.copies);
    // The next chunk can cross the bus while the sink writes this one.
    if (transfer_ && has_arrived()) land();
  });
}

void NcclTransport::start_scatter(const Round& round, std::byte* chunk) {
  Slot& used = begin_round(round, chunk, false);
  attempt([&] {
    if (round.holders.empty()) {
      for (const Fragment& own : round.own) copier_.copy(plan_.in_chunk(own, used.host_chunk), held_memory_.view(own));
      used.copies = copier_.mark();
    } else {
      links_->packer().copy(bytes_at(used.host_chunk, round.chunk_bytes, Memory::host),
                            bytes_at(used.device_chunk, round.chunk_bytes, Memory::device));
    }
    if (!round.has_links()) return;
    for_each_fragment(round.holders, used.with_holders, [&](const Fragment& fragment, const View& message) {
      links_->packer().copy(plan_.in_chunk(fragment, used.device_chunk, Memory::device), message);
    });
    // One group for each hop, since a twin can pass on only what an earlier group has brought.
    std::vector<Group> by_hop = {{.sends = used.with_holders}};
    for (std::size_t i = 0; i < round.owners.size(); ++i) {
      const Link& link = round.owners[i];
      const NcclMessage& message = used.with_owners[i];
      by_hop.resize(std::max<std::size_t>(by_hop.size(), link.hops + 2));
      by_hop[link.hops].receives.push_back(message);
      for (const int twin : link.relays) by_hop[link.hops + 1].sends.push_back({twin, message.data, message.bytes});
    }
    launch(used, by_hop, &NcclTransport::deliver);
  });
}

void NcclTransport::deliver(Slot& slot) {
  const Round& round = *slot.round;
  const auto put = [&](const Fragment& fragment, const View& from) { copier_.copy(from, held_memory_.view(fragment)); };
  for_each_fragment(round.owners, slot.with_owners, put);
  if (slot.device_chunk != nullptr) {
    for (const Fragment& own : round.own) put(own, plan_.in_chunk(own, slot.device_chunk, Memory::device));
  }
  static_cast<void>(copier_.mark());  // ahead of the next transfer
}

void NcclTransport::finish_scatter() {
  Slot& used = slots_.at(finished_++ % device_slots);
  attempt([&] {
    copier_.wait(used.copies);  // the next read overwrites the chunk
    if (transfer_ && transfer_->slot == &used) land();
  });
}

}  // namespace meshckpt::internal
