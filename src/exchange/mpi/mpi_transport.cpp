#include "exchange/mpi/mpi_transport.hpp"

#include <algorithm>

#include "base/numbers.hpp"

namespace meshckpt::internal {
namespace {

/// Plus `Link::hops`. Two ranks post the messages of one tag to each other in the order of the rounds.
constexpr int first_fragment_tag = 1;
constexpr std::int64_t cache_line = 64;
/// Enough that ranks need not keep step over small tensors.
constexpr std::size_t most_unfinished_rounds = 32;

}  // namespace

MpiTransport::MpiTransport(Channel& channel, const Plan& plan, const HeldMemory& held_memory,
                           std::span<const Round* const> rounds, Copier& copier, FirstFailure& failure)
    : channel_(channel), plan_(plan), held_memory_(held_memory), copier_(copier), failure_(failure) {
  BufferRing::Demand demand;
  for (const Round* round : rounds) demand.add(scratch_bytes_of(*round));
  scratch_ = BufferRing(copier.host_buffer(demand.ring_bytes()));
}

std::int64_t MpiTransport::scratch_bytes_of(const Round& round) const {
  std::int64_t bytes = 0;
  for (const Link& link : round.holders) bytes += link.same_as ? 0 : round_up(link.bytes, cache_line);
  for (const Link& link : round.owners) {
    bytes += as_message(link.fragments, Side::held, nullptr) != nullptr ? 0 : round_up(link.bytes, cache_line);
  }
  return bytes;
}

bool MpiTransport::has_room_for(const Round& round) const {
  return slots_.size() < most_unfinished_rounds && scratch_.has_room(scratch_bytes_of(round));
}

bool MpiTransport::poll() {
  pass_on_arrivals();
  // One test moves all of the engine's transfers.
  return std::ranges::any_of(slots_, [](Slot& slot) { return slot.relays_left > 0 || !have_finished(slot.requests); });
}

void MpiTransport::start_gather(const Round& round, std::byte* chunk, bool /*is_kept*/) {
  Slot& slot = begin_round(round, chunk);
  receive(round.holders, Side::chunk, slot);
  send(round.owners, Side::held, slot);
}

void MpiTransport::finish_gather() {
  copy_own(Side::held, Side::chunk, slots_.front());
  finish_round(Side::chunk);
}

void MpiTransport::start_scatter(const Round& round, std::byte* chunk) {
  Slot& slot = begin_round(round, chunk);
  send(round.holders, Side::chunk, slot);
  receive(round.owners, Side::held, slot);
  copy_own(Side::chunk, Side::held, slot);
}

void MpiTransport::finish_scatter() {
  finish_round(Side::held);
}

std::byte* MpiTransport::Slot::take_scratch(std::int64_t bytes) {
  return std::exchange(free_scratch, free_scratch + round_up(bytes, cache_line));
}

MpiTransport::Slot& MpiTransport::begin_round(const Round& round, std::byte* chunk) {
  return slots_.emplace_back(Slot{&round, chunk, scratch_.take(scratch_bytes_of(round))});
}

View MpiTransport::view_of(const Fragment& fragment, Side side, std::byte* chunk) const {
  return side == Side::held ? held_memory_.view(fragment) : plan_.in_chunk(fragment, chunk);
}

std::byte* MpiTransport::as_message(std::span<const Fragment> fragments, Side side, std::byte* chunk) const {
  std::byte* start = nullptr;
  std::int64_t bytes = 0;
  for (const Fragment& fragment : fragments) {
    const View view = view_of(fragment, side, chunk);
    if (bytes == 0) start = view.data;
    const bool is_stored_form = view.memory == Memory::host && view.dtype == plan_.tensors[fragment.tensor].dtype;
    if (!is_stored_form || view.data != start + bytes || !view.is_dense()) return nullptr;
    bytes += fragment.bytes;
  }
  return start;
}

std::byte* MpiTransport::chunk_in_place(const Round& round) const {
  std::int64_t covered = 0;
  for (const Fragment& fragment : round.own) {
    if (fragment.chunk_offset != covered) return nullptr;
    const Shape& shape = plan_.tensors[fragment.tensor].shape;
    const std::int64_t reach = last_flat_index(fragment.region, shape) - first_flat_index(fragment.region, shape) + 1;
    if (reach != fragment.region.size()) return nullptr;
    covered += fragment.bytes;
  }
  return covered == round.chunk_bytes ? as_message(round.own, Side::held, nullptr) : nullptr;
}

void MpiTransport::receive(std::span<const Link> links, Side into, Slot& slot) {
  for (const Link& link : links) {
    std::byte* message = as_message(link.fragments, into, slot.chunk);
    if (message == nullptr) message = slot.arrivals.emplace_back(&link, slot.take_scratch(link.bytes)).second;
    slot.relays_left += link.relays.empty() ? 0 : 1;
    Request& request = link.relays.empty() ? slot.requests.emplace_back()
                                           : relays_[link.hops].emplace_back(Relay{&slot, &link, message}).arrival;
    request = channel_.group().receive(std::span(message, link.bytes), link.peer, first_fragment_tag + link.hops);
  }
}

void MpiTransport::send(std::span<const Link> links, Side from, Slot& slot) {
  std::vector<const std::byte*> messages;
  messages.reserve(links.size());
  for (const Link& link : links) {
    const std::byte* ready = link.same_as ? messages[*link.same_as] : as_message(link.fragments, from, slot.chunk);
    std::byte* at = ready != nullptr ? nullptr : slot.take_scratch(link.bytes);
    messages.push_back(ready != nullptr ? ready : at);
    if (ready != nullptr) continue;
    failure_.attempt([&] {
      for (const Fragment& fragment : link.fragments) {
        copier_.copy(view_of(fragment, from, slot.chunk), plan_.in_message(fragment, at));
        at += fragment.bytes;
      }
    });
  }
  if (!links.empty()) failure_.always([&] { copier_.finish(); });
  for (std::size_t i = 0; i < links.size(); ++i) post_send(messages[i], links[i].bytes, links[i].peer, 0, slot);
}

void MpiTransport::post_send(const std::byte* message, std::int64_t bytes, int peer, int hops, Slot& slot) {
  slot.requests.push_back(channel_.group().send(std::span(message, bytes), peer, first_fragment_tag + hops));
}

// A message waits for earlier ones of as many hops, and those wait only for messages of fewer. So there is no cycle.
void MpiTransport::pass_on_arrivals() {
  for (auto& [hops, queue] : relays_) {
    for (; !queue.empty() && queue.front().arrival.has_finished(); queue.pop_front()) {
      const Relay& relay = queue.front();
      for (const int twin : relay.link->relays)
        post_send(relay.message, relay.link->bytes, twin, hops + 1, *relay.slot);
      --relay.slot->relays_left;
    }
  }
}

void MpiTransport::copy_own(Side from, Side to, const Slot& slot) {
  if (slot.chunk == chunk_in_place(*slot.round)) return;
  failure_.attempt([&] {
    for (const Fragment& fragment : slot.round->own) {
      copier_.copy(view_of(fragment, from, slot.chunk), view_of(fragment, to, slot.chunk));
    }
  });
}

void MpiTransport::finish_round(Side into) {
  Slot& slot = slots_.front();
  const auto has_ended = [&] {
    pass_on_arrivals();
    return have_finished(slot.requests) && slot.relays_left == 0;
  };
  channel_.wait_until(has_ended, slots_.size() > 1 ? Channel::Pace::relaxed : Channel::Pace::prompt);
  failure_.attempt([&] {
    for (auto [link, at] : slot.arrivals) {
      for (const Fragment& fragment : link->fragments) {
        copier_.copy(plan_.in_message(fragment, at), view_of(fragment, into, slot.chunk));
        at += fragment.bytes;
      }
    }
  });
  failure_.always([&] { copier_.finish(); });
  slots_.pop_front();
  scratch_.give_back_oldest();
}

}  // namespace meshckpt::internal
