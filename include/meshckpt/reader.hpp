#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "meshckpt/metadata.hpp"
#include "meshckpt/value.hpp"

namespace meshckpt {

class Mesh;

namespace internal {
struct ReaderAccess;
struct ReaderContents;
}  // namespace internal

/// Looks into anything that `restore` takes, from one process. It needs no MPI. Copies share one open source, and are
/// for one thread at a time. Asking for a name that is not there throws `ErrorCode::not_found`.
class Reader {
 public:
  /// Reads the metadata, and no tensor data.
  explicit Reader(const std::filesystem::path& path);
  /// Collective. The same for every rank of a job, with one rank reading the metadata and the small values for
  /// all. It throws the same `Error` on every rank. The other functions stay local.
  Reader(const Mesh& mesh, const std::filesystem::path& path);

  [[nodiscard]] const Metadata& metadata() const noexcept;

  /// Sorted by name, like all lists here.
  [[nodiscard]] const std::vector<TensorInfo>& tensors() const noexcept;
  [[nodiscard]] const TensorInfo& tensor(std::string_view name) const;
  /// Reads `box` of a tensor into `out`, row-major and in the stored dtype, verifying the blocks it touches.
  /// `out` must be of exactly that size.
  void read(std::string_view name, const Box& box, std::span<std::byte> out) const;

  [[nodiscard]] std::vector<std::string> value_names() const;
  [[nodiscard]] Value value(std::string_view name) const;

  [[nodiscard]] std::vector<std::string> per_rank_names() const;
  /// What each rank stored under `name`.
  [[nodiscard]] std::map<int, Bytes> per_rank(std::string_view name) const;

  [[nodiscard]] std::vector<std::string> feed_names() const;
  /// What is stored for each feed of `name`.
  [[nodiscard]] std::map<std::int64_t, Bytes> feeds(std::string_view name) const;

  /// Datasets of a plain HDF5 file that are not tensors.
  [[nodiscard]] const std::vector<std::string>& skipped() const noexcept;

 private:
  friend struct internal::ReaderAccess;
  Reader() = default;

  std::shared_ptr<internal::ReaderContents> contents_;
};

}  // namespace meshckpt
