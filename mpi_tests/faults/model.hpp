#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "harness/harness.hpp"
#include "meshckpt/meshckpt.hpp"

namespace meshckpt::test {

/// A small training state in numbered versions, which differ in every entry but the frozen one. It has several blocks
/// for each rank, a run of tiny tensors, a part file, a value and per-rank state. The mesh needs an axis "x".
class Model {
 public:
  explicit Model(const Mesh& mesh)
      : rank_(mesh.rank()),
        weights_(mesh, DType::float32, {24, 256}, "-, x"),
        bias_(mesh, DType::bfloat16, {10}, "-"),
        embedding_(mesh, DType::int32, {12, 256}, "x, -"),
        state_(mesh) {
    state_.add("weights", weights_.tensor()).add("bias", bias_.tensor()).add("embedding", embedding_.tensor().frozen());
    state_.add("version", &version_).add_per_rank("generator", generator_);
  }
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  static StorageOptions storage() { return {.block_bytes = 4096, .transfer_bytes = 8192}; }

  const State& at(std::int64_t version) {
    version_ = version;
    weights_.fill(version);
    bias_.fill(version);
    embedding_.fill(0);
    generator_.text = generator_at(version);
    return state_;
  }

  const State& poisoned() {
    version_ = -1;
    for (Shard* shard : {&weights_, &bias_, &embedding_}) shard->poison();
    generator_.text = "poison";
    return state_;
  }

  /// The version that it holds, or -1 if its entries are not all of one.
  [[nodiscard]] std::int64_t version() const {
    const bool is_whole = weights_.holds_pattern(version_) && bias_.holds_pattern(version_) &&
                          embedding_.holds_pattern(0) && generator_.text == generator_at(version_);
    return is_whole ? version_ : -1;
  }

  /// Collective. The same for the checkpoint at `path`; 0 if there is none.
  std::int64_t version_in(const std::filesystem::path& path) {
    try {
      restore(path, poisoned());
    } catch (const Error& error) {
      if (error.code() == ErrorCode::not_found) return 0;
      throw;
    }
    return version();
  }

  /// Collective.
  void save_as(const std::filesystem::path& path, std::int64_t version, Writer writer = Writer::direct) {
    save(path, at(version), {.overwrite = true, .writer = writer, .storage = storage()});
  }

 private:
  [[nodiscard]] std::string generator_at(std::int64_t version) const {
    return "rank " + std::to_string(rank_) + " at " + std::to_string(version);
  }

  int rank_;
  Shard weights_;
  Shard bias_;
  Shard embedding_;
  std::int64_t version_ = 0;
  TextSavable generator_;
  State state_;
};

}  // namespace meshckpt::test
