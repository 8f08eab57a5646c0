#include "manager/saving/staging.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "base/numbers.hpp"
#include "base/text.hpp"
#include "device/rank_device.hpp"

namespace meshckpt::internal {
namespace {

/// Each round starts on a cache line.
constexpr std::int64_t round_alignment = 64;

template <class Visit>
void for_each_held_fragment(const Round& round, Visit visit) {
  for (const Fragment& fragment : round.own) visit(fragment);
  for (const Link& link : round.owners) {
    for (const Fragment& fragment : link.fragments) visit(fragment);
  }
}

void grow(HostBuffer& memory, std::int64_t bytes, RankDevice& device) {
  try {
    device.fit(memory, bytes);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::out_of_memory) throw;
    fail(error.code(), "{} for staging  (cap it with max_staging_bytes)", error.cause());
  }
}

}  // namespace

Staging::Staging(MeshContext& mesh, const Plan& plan, const RoundList& rounds, std::optional<std::int64_t> cap,
                 bool gathers_in_background, HostBuffer& memory)
    : plan_(plan),
      gathers_in_background_(gathers_in_background),
      memory_(memory),
      chunk_offsets_(plan.rounds.size(), -1),
      fragment_offsets_(plan.held_fragments) {
  Channel& channel = mesh.channel();
  const std::vector<std::int64_t> fitting = rounds_that_fit(channel, rounds, cap);
  for (const Round* round : rounds) {
    const bool fits = round->number < fitting[round->unit];
    if (fits) place(*round);
    if (!fits || (round->has_links() && !is_gathered_later(*round))) gathered_in_save_.push_back(round);
  }
  std::array<std::uint8_t, 2> gathers = {!gathered_in_save_.empty(), !gathered_later_.empty()};
  channel.any(gathers);
  needs_gather_in_save_ = gathers[0] != 0;
  needs_gather_later_ = gathers[1] != 0;
  channel.together("take staging memory", [&] { grow(memory_, end_, RankDevice::of(mesh)); });
}

bool Staging::is_gathered_later(const Round& round) const {
  return gathers_in_background_ && round.has_links();
}

std::int64_t Staging::bytes_to_stage(const Round& round) const {
  if (!is_gathered_later(round)) return round.chunk_bytes;
  std::int64_t bytes = 0;
  for_each_held_fragment(round, [&](const Fragment& fragment) { bytes += fragment.bytes; });
  return bytes;
}

// Ranks that a round links must treat it alike. Deciding by unit, and not at one point of the whole order, lets each
// pipeline stage fill its own memory.
std::vector<std::int64_t> Staging::rounds_that_fit(Channel& channel, const RoundList& rounds,
                                                   std::optional<std::int64_t> cap) const {
  constexpr std::int64_t unlimited = std::numeric_limits<std::int64_t>::max();
  std::vector<std::int64_t> negated(plan_.units.size(), -unlimited);
  std::int64_t room = cap.value_or(unlimited);
  for (const Round* round : rounds) {
    const std::int64_t bytes = round_up(bytes_to_stage(*round), round_alignment);
    if (negated[round->unit] != -unlimited) continue;
    if (bytes > room) {
      negated[round->unit] = -std::int64_t{round->number};
    } else {
      room -= bytes;
    }
  }
  channel.maximum(negated);
  for (std::int64_t& count : negated) count = -count;
  return negated;
}

void Staging::place(const Round& round) {
  if (is_gathered_later(round)) {
    // One after another, as a message has them, so that they are sent from where they lie.
    std::int64_t at = end_;
    for_each_held_fragment(round, [&](const Fragment& fragment) {
      fragment_offsets_[fragment.id] = std::exchange(at, at + fragment.bytes);
    });
    gathered_later_.push_back(&round);
  } else if (round.chunk_bytes > 0) {
    chunk_offsets_[&round - plan_.rounds.data()] = end_;
    written_later_.push_back(&round);
  }
  const std::int64_t bytes = bytes_to_stage(round);
  bytes_ += bytes;
  end_ += round_up(bytes, round_alignment);
}

void Staging::copy_in(const HeldMemory& live, Copier& copier, const std::function<void()>& on_progress) const {
  for (const Round* round : gathered_later_) {
    for_each_held_fragment(
        *round, [&](const Fragment& fragment) { copier.copy(live.view(fragment), view(fragment), NextRead::later); });
    on_progress();
  }
  for (const Round* round : written_later_) {
    if (round->has_links()) continue;
    for (const Fragment& fragment : round->own) {
      copier.copy(live.view(fragment), plan_.in_chunk(fragment, chunk(*round).data()), NextRead::later);
    }
    on_progress();
  }
}

std::span<std::byte> Staging::chunk(const Round& round) const {
  const std::int64_t offset = chunk_offsets_[&round - plan_.rounds.data()];
  if (offset < 0) return {};
  return {memory_.data() + offset, static_cast<std::size_t>(round.chunk_bytes)};
}

View Staging::view(const Fragment& fragment) const {
  return plan_.in_message(fragment, memory_.data() + fragment_offsets_[fragment.id]);
}

}  // namespace meshckpt::internal
