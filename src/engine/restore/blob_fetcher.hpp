#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "storage/read/listing.hpp"
#include "storage/read/source_reader.hpp"

namespace meshckpt::internal {

/// Gets a rank the blobs that it wants of a source. Only rank 0 has all their records: it reads what many ranks want,
/// and tells each rank where its own are. Entries are given by their record in the abridged inventory.
class BlobFetcher {
 public:
  using ByKey = std::map<std::int64_t, Bytes>;

  explicit BlobFetcher(const Listing& listing) : listing_(listing), reader_(*listing.inventory) {}

  /// Before `fetch`. Each claims what it names.
  void want(const StoredBlob& entry, std::int64_t key) { wants_.single.push_back({0, number_of(entry), key}); }
  void want_all(const StoredBlob& entry) { wants_.whole[number_of(entry)] = true; }
  void pass_over(const StoredBlob& entry) { wants_.whole.try_emplace(number_of(entry), false); }

  /// Collective.
  void fetch(Channel& channel);

  /// Local. Reads what `want` has asked for, if it is stored.
  [[nodiscard]] std::optional<Bytes> read(const StoredBlob& entry, std::int64_t key);
  [[nodiscard]] const ByKey& all_of(const StoredBlob& entry) const { return shared_.whole.at(number_of(entry)); }
  /// The lowest key that no rank claims.
  [[nodiscard]] std::optional<std::int64_t> unclaimed(const StoredBlob& entry) const;

 private:
  struct Want {
    int rank = 0;
    std::uint32_t entry = 0;
    std::int64_t key = 0;

    static auto fields(auto& s) { return std::tie(s.rank, s.entry, s.key); }
  };

  struct Wants {
    std::vector<Want> single;
    /// By entry, whether some rank wants the bytes.
    std::map<std::uint32_t, bool> whole;

    static auto fields(auto& s) { return std::tie(s.single, s.whole); }
  };

  /// By entry.
  struct Shared {
    std::map<std::uint32_t, ByKey> whole;
    std::map<std::uint32_t, std::int64_t> unclaimed;

    static auto fields(auto& s) { return std::tie(s.whole, s.unclaimed); }
  };

  /// By entry and key.
  using Records = std::map<std::pair<std::uint32_t, std::int64_t>, StoredBlob>;

  [[nodiscard]] std::uint32_t number_of(const StoredBlob& entry) const {
    return static_cast<std::uint32_t>(&entry - listing_.inventory->blobs.data());
  }
  [[nodiscard]] std::span<const StoredBlob> all_records_of(std::uint32_t entry) const;
  /// These two are for rank 0. The first also notes what no rank claims.
  [[nodiscard]] std::vector<Records> answer_singles(int ranks);
  void read_wholes(Channel& channel);
  /// Of all that this rank reads.
  [[nodiscard]] std::vector<StoredBlob> records_to_read(bool is_root) const;

  const Listing& listing_;
  SourceReader reader_;
  Wants wants_;
  Shared shared_;
  Records own_records_;
};

}  // namespace meshckpt::internal
