#pragma once

#include <span>
#include <utility>
#include <vector>

#include "plan/plan.hpp"
#include "state/entries.hpp"

namespace meshckpt::internal {

/// Says where in this rank's memory the fragments that it holds are. A plan and this make one save or restore.
class HeldMemory {
 public:
  virtual ~HeldMemory() = default;
  [[nodiscard]] virtual View view(const Fragment& fragment) const = 0;
};

/// A rank's pieces, by the plan's tensor.
using PiecesByTensor = std::vector<std::span<const HeldPiece>>;

/// The caller's own memory. The pieces must outlive every call of `view`.
class CallersMemory final : public HeldMemory {
 public:
  explicit CallersMemory(PiecesByTensor pieces = {}) : pieces_(std::move(pieces)) {}

  [[nodiscard]] const PiecesByTensor& pieces() const noexcept { return pieces_; }
  [[nodiscard]] View view(const Fragment& fragment) const override {
    const HeldPiece& piece = pieces_[fragment.tensor][fragment.piece];
    return piece.view.part(piece.region, fragment.region);
  }

 private:
  PiecesByTensor pieces_;
};

}  // namespace meshckpt::internal
