#include "manager/saving/staging.hpp"

#include <algorithm>
#include <limits>

#include "base/numbers.hpp"
#include "base/text.hpp"
#include "device/rank_device.hpp"

namespace meshckpt::internal {
namespace {

/// Each step starts on a cache line.
constexpr std::int64_t step_alignment = 64;

template <class Visit>
void for_each_held_fragment(const Step& step, Visit visit) {
  for (const Fragment& fragment : step.own) visit(fragment);
  for (const Link& link : step.owners) {
    for (const Fragment& fragment : link.fragments) visit(fragment);
  }
}

void grow(HostBuffer& memory, std::int64_t bytes, const RankDevice& device) {
  if (memory.size() >= bytes && (memory.is_pinned() || device.gpu() == nullptr)) return;
  memory = HostBuffer();  // first, so that the two are never held at once
  try {
    memory = device.staging_buffer(bytes);
  } catch (const Error& error) {
    fail(error.code(), "{} for staging  (cap it with max_staging_bytes)", error.cause());
  }
}

}  // namespace

Staging::Staging(MeshContext& mesh, const Plan& plan, const StepList& steps, std::optional<std::int64_t> cap,
                 bool gathers_in_background, HostBuffer& memory)
    : plan_(plan),
      gathers_in_background_(gathers_in_background),
      memory_(memory),
      chunk_offsets_(plan.steps.size(), -1),
      fragment_offsets_(plan.held_fragments) {
  Channel& channel = mesh.channel();
  const std::vector<std::int64_t> fitting = rounds_that_fit(channel, steps, cap);
  for (const Step* step : steps) {
    const bool fits = step->round < fitting[step->unit];
    if (fits) place(*step);
    if (!fits || (step->has_links() && !is_gathered_later(*step))) gathered_in_save_.push_back(step);
  }
  std::uint8_t any_gather = gathered_in_save_.empty() ? 0 : 1;
  channel.any({&any_gather, 1});
  needs_gather_in_save_ = any_gather != 0;
  channel.together("take staging memory", [&] { grow(memory_, end_, RankDevice::of(mesh)); });
}

bool Staging::is_gathered_later(const Step& step) const {
  return gathers_in_background_ && step.has_links() && !plan_.units[step.unit].on_device;
}

std::int64_t Staging::bytes_to_stage(const Step& step) const {
  if (!is_gathered_later(step)) return step.chunk_bytes;
  std::int64_t bytes = 0;
  for_each_held_fragment(step, [&](const Fragment& fragment) { bytes += fragment.bytes; });
  return bytes;
}

// Ranks that a step links must treat it alike. Deciding by unit, and not at one point of the whole order, lets each
// pipeline stage fill its own memory.
std::vector<std::int64_t> Staging::rounds_that_fit(Channel& channel, const StepList& steps,
                                                   std::optional<std::int64_t> cap) const {
  constexpr std::int64_t unlimited = std::numeric_limits<std::int64_t>::max();
  std::vector<std::int64_t> negated(plan_.units.size(), -unlimited);
  std::int64_t room = cap.value_or(unlimited);
  for (const Step* step : steps) {
    const std::int64_t bytes = round_up(bytes_to_stage(*step), step_alignment);
    if (negated[step->unit] != -unlimited) continue;
    if (bytes > room) {
      negated[step->unit] = -std::int64_t{step->round};
    } else {
      room -= bytes;
    }
  }
  channel.maximum(negated);
  for (std::int64_t& rounds : negated) rounds = -rounds;
  return negated;
}

void Staging::place(const Step& step) {
  if (is_gathered_later(step)) {
    // One after another, as a message has them, so that they are sent from where they lie.
    std::int64_t at = end_;
    for_each_held_fragment(step, [&](const Fragment& fragment) {
      fragment_offsets_[fragment.id] = std::exchange(at, at + fragment.bytes);
    });
    gathered_later_.push_back(&step);
  } else if (step.chunk_bytes > 0) {
    chunk_offsets_[&step - plan_.steps.data()] = end_;
    written_later_.push_back(&step);
  }
  const std::int64_t bytes = bytes_to_stage(step);
  bytes_ += bytes;
  end_ += round_up(bytes, step_alignment);
}

void Staging::copy_in(const Binding& live, Copier& copier, const std::function<void()>& on_progress) const {
  for (const Step* step : gathered_later_) {
    for_each_held_fragment(
        *step, [&](const Fragment& fragment) { copier.copy(live.view(fragment), view(fragment), NextRead::later); });
    on_progress();
  }
  for (const Step* step : written_later_) {
    if (step->has_links()) continue;
    for (const Fragment& fragment : step->own) {
      copier.copy(live.view(fragment), plan_.in_chunk(fragment, chunk(*step).data()), NextRead::later);
    }
    on_progress();
  }
}

std::span<std::byte> Staging::chunk(const Step& step) const {
  const std::int64_t offset = chunk_offsets_[&step - plan_.steps.data()];
  if (offset < 0) return {};
  return {memory_.data() + offset, static_cast<std::size_t>(step.chunk_bytes)};
}

View Staging::view(const Fragment& fragment) const {
  return plan_.in_message(fragment, memory_.data() + fragment_offsets_[fragment.id]);
}

}  // namespace meshckpt::internal
