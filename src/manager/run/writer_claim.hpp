#pragma once

#include <filesystem>
#include <mutex>
#include <string>

namespace meshckpt::internal {

/// Says which job writes to a run folder: the one whose ID is in the note `.writer`.
///
/// A host may find an old note for a while, and only a listing of the folder shows that. Where a listing is costly, the
/// writer keeps a *token* in a small folder of its own, which any later writer deletes.
class WriterClaim {
 public:
  /// Touches no file.
  explicit WriterClaim(std::filesystem::path dir);

  [[nodiscard]] const std::string& id() const noexcept { return id_; }

  /// Whether the folder's last writer was of a release that keeps its `Lineage`.
  [[nodiscard]] static bool records_lines(const std::filesystem::path& dir);

  /// Writes the note. The caller must then delete `writer_tokens(dir)`.
  void take() const;

  /// Throws `conflict` if a later writer has taken the folder over. For any thread.
  void check(bool is_long_run) const;

 private:
  void check_note() const;
  [[nodiscard]] bool token_stands() const;

  std::filesystem::path dir_;
  std::string token_;
  std::string id_;
  mutable std::mutex mutex_;
  /// Whether the note was still this writer's after the token had been made.
  mutable bool token_counts_ = false;
};

}  // namespace meshckpt::internal
