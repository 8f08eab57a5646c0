#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "geometry/region.hpp"
#include "geometry/view.hpp"
#include "meshckpt/dtype.hpp"

/// One rank's part in a save or a restore. It depends on the state's structure alone, never on its pointers.
///
/// Tensors are planned in *units*: one tensor, or a run of tiny ones. A unit is cut into *chunks* of adjacent blocks,
/// each with one *owner*, which writes or reads it in one transfer. The chunks of a unit are spread over *rounds*, in
/// each of which a rank owns one chunk at most. All ranks go through the rounds in the same order, so the
/// earliest unfinished transfer always has all of its ranks, and nobody waits for good.
namespace meshckpt::internal {

struct PlanTensor {
  std::string name;
  Shape shape;
  /// As stored.
  DType dtype = DType::uint8;

  [[nodiscard]] std::int64_t element_bytes() const { return static_cast<std::int64_t>(size_of(dtype)); }
  [[nodiscard]] std::int64_t bytes() const;
};

struct Unit {
  /// In the order of their bytes in the file.
  std::vector<std::uint32_t> tensors = {};
  /// A run of tiny tensors, which is one chunk.
  bool packed = false;
  /// Whether all its pieces can be packed on a device, on all ranks.
  bool on_device = false;
  std::uint32_t file = 0;
  /// The bytes of the earlier units that the same ranks share. It shifts the choice of owners, which evens out their
  /// loads though no rank plans all units.
  std::int64_t bytes_before = 0;
  /// In a save, the position of its first round.
  std::int64_t start = 0;
};

/// Whole blocks of one tensor: its stored bytes [begin, end).
struct Span {
  std::uint32_t tensor = 0;
  std::int64_t begin = 0;
  std::int64_t end = 0;

  [[nodiscard]] std::int64_t bytes() const noexcept { return end - begin; }
  static auto fields(auto& s) { return std::tie(s.tensor, s.begin, s.end); }
};

/// Elements that are in one chunk and in one piece.
struct Fragment {
  std::uint32_t tensor = 0;
  Region region;
  /// In the stored dtype.
  std::int64_t bytes = 0;
  /// Where its first element is in the chunk. For the owner only.
  std::int64_t chunk_offset = 0;
  /// Which of the tensor's pieces it is in, and its number among `Plan::held_fragments`. For the holder only.
  std::uint32_t piece = 0;
  std::uint32_t id = 0;
};

/// One message: the fragments' elements, each row-major and in the stored dtype, one after another.
struct Link {
  int peer = 0;
  std::vector<Fragment> fragments = {};
  std::int64_t bytes = 0;
  /// In a restore, the position of an earlier link to a twin. This one has the same message, and lists no fragments.
  std::optional<std::uint32_t> same_as = {};
  /// In a restore, for a holder: how many twins the message passes on its way here, the last of which is `peer`; and
  /// the twins that this rank passes it on to.
  int hops = 0;
  std::vector<int> relays = {};
};

/// What a rank does in one round of one unit.
struct Round {
  std::uint32_t unit = 0;
  /// Counts the rounds of the unit.
  std::uint32_t number = 0;
  /// The chunk that this rank owns: these spans, one after another. None if it owns none.
  std::vector<Span> spans;
  std::int64_t chunk_bytes = 0;
  /// In the restore of a checkpoint, those of its blocks.
  std::vector<std::uint64_t> checksums;
  /// In a local save: the twins on other hosts that gather the same chunk, and whether this rank is such a twin.
  std::vector<int> copied_by;
  bool is_copy = false;
  /// The parts of that chunk that this rank holds itself.
  std::vector<Fragment> own;
  /// The other ranks that hold parts of that chunk.
  std::vector<Link> holders;
  /// The other ranks whose chunks this rank holds parts of.
  std::vector<Link> owners;

  [[nodiscard]] bool has_links() const noexcept { return !holders.empty() || !owners.empty(); }
  /// Adds the ranks that this one sends to or receives from.
  void add_peers(std::set<int>& peers) const;
};

/// A piece that must equal one on an earlier twin.
struct TwinCheck {
  std::uint32_t tensor = 0;
  std::uint32_t piece = 0;
  /// -1 for the first twin.
  int earlier_rank = -1;
  std::uint32_t earlier_piece = 0;

  static auto fields(auto& s) { return std::tie(s.tensor, s.piece, s.earlier_rank, s.earlier_piece); }
};

struct Plan {
  std::vector<PlanTensor> tensors;
  std::vector<Unit> units;
  /// How many rounds each unit has.
  std::vector<std::int64_t> round_counts;
  /// This rank's: in a save by position, and otherwise by unit and number.
  std::vector<Round> rounds;
  /// How many fragments the rounds have in `own` and `owners`.
  std::uint32_t held_fragments = 0;
  std::vector<TwinCheck> twin_checks;
  /// Whether any rank has some.
  bool checks_twins = false;

  /// When `round` comes in a save: about how many bytes go before it into its file, and into those that are written
  /// earlier. It rises with each round of a file. Files whose positions overlap are written side by side.
  [[nodiscard]] std::int64_t position_of(const Round& round) const;
  /// Where `fragment` is in a chunk that starts at `chunk`.
  [[nodiscard]] View in_chunk(const Fragment& fragment, std::byte* chunk, Memory memory = Memory::host) const;
  /// Where it is in a message, if it starts at `at`.
  [[nodiscard]] View in_message(const Fragment& fragment, std::byte* at, Memory memory = Memory::host) const;
};

/// The twins of tensors below this size are compared whole in every save, and those of others by a sample.
inline constexpr std::int64_t small_tensor_bytes = std::int64_t{64} << 10;

/// Tensors below this size are packed into runs. Each lies within one block or one page.
[[nodiscard]] std::int64_t tiny_tensor_limit(std::int64_t block_bytes) noexcept;

/// Appends units for `members`, tensors of one file and one kind of memory: first the runs of the tiny ones, of about
/// `run_bytes` at most, then the rest. Empty tensors get none. Each unit starts as a copy of `model`.
void add_units(Plan& plan, const std::vector<std::uint32_t>& members, const Unit& model, std::int64_t block_bytes,
               std::int64_t run_bytes);

[[nodiscard]] std::int64_t unit_bytes(const Plan& plan, const Unit& unit);

}  // namespace meshckpt::internal
