#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "device/copier.hpp"
#include "device/host_buffer.hpp"
#include "exchange/exchange.hpp"

namespace meshckpt::internal {

/// What a background save does with each of this rank's rounds, and where that lies in staging memory.
///
/// | A round that                       | is staged                                | and then             |
/// |------------------------------------|------------------------------------------|----------------------|
/// | links no other rank                | as its chunk, by `copy_in`               | written              |
/// | the background thread may gather   | as the fragments held here, by `copy_in` | gathered and written |
/// | only the caller's thread may gather| as its chunk, by that gather             | written              |
/// | does not fit under some rank's cap | not at all: `save` gathers and writes it |                      |
///
/// As a `HeldMemory`, it gives the staged fragments.
class Staging final : public HeldMemory {
 public:
  /// Collective. Grows `memory` if it must. `plan` and `memory` must outlive this.
  Staging(MeshContext& mesh, const Plan& plan, const RoundList& rounds, std::optional<std::int64_t> cap,
          bool gathers_in_background, HostBuffer& memory);

  /// Whether any rank has `gathered_in_save` rounds, and `gathered_later` ones.
  [[nodiscard]] bool needs_gather_in_save() const noexcept { return needs_gather_in_save_; }
  [[nodiscard]] bool needs_gather_later() const noexcept { return needs_gather_later_; }
  [[nodiscard]] const RoundList& gathered_in_save() const noexcept { return gathered_in_save_; }
  [[nodiscard]] const RoundList& gathered_later() const noexcept { return gathered_later_; }
  /// Those with a staged chunk.
  [[nodiscard]] const RoundList& written_later() const noexcept { return written_later_; }
  [[nodiscard]] std::int64_t bytes() const noexcept { return bytes_; }

  /// Local. Copies all that does not come by a gather out of `live` memory. It calls `on_progress` after each round.
  void copy_in(const HeldMemory& live, Copier& copier, const std::function<void()>& on_progress) const;

  /// Empty unless `round` is among `written_later`.
  [[nodiscard]] std::span<std::byte> chunk(const Round& round) const;
  [[nodiscard]] View view(const Fragment& fragment) const override;

 private:
  [[nodiscard]] bool is_gathered_later(const Round& round) const;
  [[nodiscard]] std::int64_t bytes_to_stage(const Round& round) const;
  /// For each unit, how many of its rounds fit under the caps of all ranks.
  [[nodiscard]] std::vector<std::int64_t> rounds_that_fit(Channel& channel, const RoundList& rounds,
                                                          std::optional<std::int64_t> cap) const;
  void place(const Round& round);

  const Plan& plan_;
  bool gathers_in_background_;
  HostBuffer& memory_;
  bool needs_gather_in_save_ = false;
  bool needs_gather_later_ = false;
  RoundList gathered_in_save_;
  RoundList gathered_later_;
  RoundList written_later_;
  /// Offsets in `memory_`: by position in the plan's rounds, or -1; and by the id of a fragment.
  std::vector<std::int64_t> chunk_offsets_;
  std::vector<std::int64_t> fragment_offsets_;
  std::int64_t end_ = 0;
  std::int64_t bytes_ = 0;
};

}  // namespace meshckpt::internal
