#include "exchange/mpi/mpi_transport.hpp"

#include <algorithm>

#include "base/numbers.hpp"

namespace meshckpt::internal {
namespace {

/// Two ranks post their messages to each other in the order of the rounds, so one tag serves for all.
constexpr int fragment_tag = 1;
constexpr std::int64_t cache_line = 64;

std::int64_t scratch_bytes_of(const Round& round) {
  std::int64_t bytes = round_up(round.chunk_bytes, cache_line);
  for (const auto* links : {&round.holders, &round.owners}) {
    for (const Link& link : *links) bytes += link.same_as ? 0 : round_up(link.bytes, cache_line);
  }
  return bytes;
}

}  // namespace

MpiTransport::MpiTransport(Channel& channel, const Plan& plan, const HeldMemory& held_memory,
                           std::span<const Round* const> rounds, Copier& copier, FirstFailure& failure)
    : channel_(channel), plan_(plan), held_memory_(held_memory), copier_(copier), failure_(failure) {
  std::int64_t most = 0;
  for (const Round* round : rounds) most = std::max(most, scratch_bytes_of(*round));
  for (Slot& slot : slots_) slot.scratch = copier.host_buffer(most);
}

void MpiTransport::start_gather(const Round& round, std::size_t slot, std::byte* destination) {
  Slot& used = begin_round(round, slot, destination);
  receive(round.holders, Side::chunk, used);
  send(round.owners, Side::held, used);
}

std::span<const std::byte> MpiTransport::finish_gather(const Round& round, std::size_t slot) {
  Slot& used = slots_.at(slot);
  copy_own(round, Side::held, Side::chunk, used);
  finish_round(Side::chunk, used);
  return {used.chunk, static_cast<std::size_t>(round.chunk_bytes)};
}

std::span<std::byte> MpiTransport::prepare_scatter(const Round& round, std::size_t slot) {
  return {begin_round(round, slot, nullptr).chunk, static_cast<std::size_t>(round.chunk_bytes)};
}

void MpiTransport::start_scatter(const Round& round, std::size_t slot) {
  Slot& used = slots_.at(slot);
  send(round.holders, Side::chunk, used);
  receive(round.owners, Side::held, used);
  copy_own(round, Side::chunk, Side::held, used);
}

void MpiTransport::finish_scatter(const Round& /*round*/, std::size_t slot) {
  finish_round(Side::held, slots_.at(slot));
}

std::byte* MpiTransport::Slot::take_scratch(std::int64_t bytes) {
  return scratch.data() + std::exchange(scratch_used, scratch_used + round_up(bytes, cache_line));
}

MpiTransport::Slot& MpiTransport::begin_round(const Round& round, std::size_t slot, std::byte* destination) {
  Slot& used = slots_.at(slot);
  used.scratch_used = 0;
  used.requests.clear();
  used.arrivals.clear();
  used.chunk = destination != nullptr ? nullptr : as_chunk(round, used);
  used.in_place = used.chunk != nullptr;
  if (!used.in_place) used.chunk = destination != nullptr ? destination : used.take_scratch(round.chunk_bytes);
  return used;
}

View MpiTransport::view_of(const Fragment& fragment, Side side, const Slot& slot) const {
  return side == Side::held ? held_memory_.view(fragment) : plan_.in_chunk(fragment, slot.chunk);
}

std::byte* MpiTransport::as_message(std::span<const Fragment> fragments, Side side, const Slot& slot) const {
  std::byte* start = nullptr;
  std::int64_t bytes = 0;
  for (const Fragment& fragment : fragments) {
    const View view = view_of(fragment, side, slot);
    if (bytes == 0) start = view.data;
    const bool is_stored_form = view.memory == Memory::host && view.dtype == plan_.tensors[fragment.tensor].dtype;
    if (!is_stored_form || view.data != start + bytes || !view.is_dense()) return nullptr;
    bytes += fragment.bytes;
  }
  return start;
}

std::byte* MpiTransport::as_chunk(const Round& round, const Slot& slot) const {
  std::int64_t covered = 0;
  for (const Fragment& fragment : round.own) {
    if (fragment.chunk_offset != covered) return nullptr;
    const Shape& shape = plan_.tensors[fragment.tensor].shape;
    const std::int64_t reach = last_flat_index(fragment.region, shape) - first_flat_index(fragment.region, shape) + 1;
    if (reach != fragment.region.size()) return nullptr;
    covered += fragment.bytes;
  }
  return covered == round.chunk_bytes ? as_message(round.own, Side::held, slot) : nullptr;
}

void MpiTransport::receive(std::span<const Link> links, Side into, Slot& slot) {
  for (const Link& link : links) {
    std::byte* message = as_message(link.fragments, into, slot);
    if (message == nullptr) message = slot.arrivals.emplace_back(&link, slot.take_scratch(link.bytes)).second;
    call_mpi("MPI_Irecv", MPI_Irecv, message, narrow<int>(link.bytes), MPI_BYTE, link.peer, fragment_tag,
             channel_.comm(), &slot.requests.emplace_back());
  }
}

void MpiTransport::send(std::span<const Link> links, Side from, Slot& slot) {
  std::vector<const std::byte*> messages;
  messages.reserve(links.size());
  for (const Link& link : links) {
    const std::byte* ready = link.same_as ? messages[*link.same_as] : as_message(link.fragments, from, slot);
    std::byte* at = ready != nullptr ? nullptr : slot.take_scratch(link.bytes);
    messages.push_back(ready != nullptr ? ready : at);
    if (ready != nullptr) continue;
    failure_.attempt([&] {
      for (const Fragment& fragment : link.fragments) {
        copier_.copy(view_of(fragment, from, slot), plan_.in_message(fragment, at));
        at += fragment.bytes;
      }
    });
  }
  if (!links.empty()) failure_.always([&] { copier_.finish(); });
  for (std::size_t i = 0; i < links.size(); ++i) {
    call_mpi("MPI_Isend", MPI_Isend, messages[i], narrow<int>(links[i].bytes), MPI_BYTE, links[i].peer, fragment_tag,
             channel_.comm(), &slot.requests.emplace_back());
  }
}

void MpiTransport::copy_own(const Round& round, Side from, Side to, const Slot& slot) {
  if (slot.in_place) return;
  failure_.attempt([&] {
    for (const Fragment& fragment : round.own) copier_.copy(view_of(fragment, from, slot), view_of(fragment, to, slot));
  });
}

void MpiTransport::finish_round(Side into, Slot& slot) {
  channel_.wait(slot.requests);
  failure_.attempt([&] {
    for (auto [link, at] : slot.arrivals) {
      for (const Fragment& fragment : link->fragments) {
        copier_.copy(plan_.in_message(fragment, at), view_of(fragment, into, slot));
        at += fragment.bytes;
      }
    }
  });
  failure_.always([&] { copier_.finish(); });
}

}  // namespace meshckpt::internal
