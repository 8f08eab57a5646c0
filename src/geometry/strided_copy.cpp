#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <span>

#include "base/errors.hpp"
#include "geometry/cast.hpp"
#include "geometry/shape.hpp"
#include "geometry/uncached_copy.hpp"
#include "geometry/view.hpp"

namespace meshckpt::internal {
namespace {

/// One loop of a copy. Strides are in bytes.
struct CopyLoop {
  std::int64_t count;
  std::int64_t from_stride;
  std::int64_t to_stride;
};

/// The fewest loops that visit all elements of two views, outermost first, in the order of the target's addresses.
class LoopNest {
 public:
  LoopNest(const View& from, const View& to) {
    if (from.shape != to.shape || to.shape.size() > max_dimensions) {
      fail(ErrorCode::internal, "cannot copy shape {} to {}", format_shape(from.shape), format_shape(to.shape));
    }
    for (std::size_t d = 0; d < to.shape.size(); ++d) {
      if (to.shape[d] != 1) insert_sorted({to.shape[d], from.strides[d], to.strides[d]});
    }
    merge_neighbours();
  }

  [[nodiscard]] std::span<const CopyLoop> loops() const { return {loops_.data(), size_}; }

  /// Takes out the innermost loop if it is dense on both sides, and returns its count; else 1.
  std::int64_t take_run(std::int64_t from_width, std::int64_t to_width) {
    const bool dense = size_ > 0 && innermost().from_stride == from_width && innermost().to_stride == to_width;
    return dense ? take_innermost().count : 1;
  }

  CopyLoop take_innermost() { return size_ > 0 ? loops_[--size_] : CopyLoop{1, 0, 0}; }

  /// Takes out the loop that reads the nearest addresses, if they are nearer than `stride`: the mark of a transpose.
  std::optional<CopyLoop> take_nearer_than(std::int64_t stride) {
    const auto reach = [](const CopyLoop& loop) { return std::abs(loop.from_stride); };
    CopyLoop* end = loops_.data() + size_;
    CopyLoop* nearest = std::min_element(loops_.data(), end, [&](auto& a, auto& b) { return reach(a) < reach(b); });
    if (nearest == end || reach(*nearest) >= std::abs(stride)) return std::nullopt;
    std::rotate(nearest, nearest + 1, end);
    return take_innermost();
  }

 private:
  CopyLoop& innermost() { return loops_[size_ - 1]; }

  void insert_sorted(const CopyLoop& loop) {
    std::size_t place = size_++;
    for (; place > 0 && std::abs(loops_[place - 1].to_stride) < std::abs(loop.to_stride); --place) {
      loops_[place] = loops_[place - 1];
    }
    loops_[place] = loop;
  }

  void merge_neighbours() {
    const std::span<const CopyLoop> separate = loops();
    size_ = 0;
    for (const CopyLoop loop : separate) {
      if (size_ > 0 && innermost().from_stride == loop.count * loop.from_stride &&
          innermost().to_stride == loop.count * loop.to_stride) {
        innermost() = {innermost().count * loop.count, loop.from_stride, loop.to_stride};
      } else {
        loops_[size_++] = loop;
      }
    }
  }

  std::array<CopyLoop, max_dimensions> loops_;
  std::size_t size_ = 0;
};

template <class Body>
void run_loops(std::span<const CopyLoop> loops, const std::byte* from, std::byte* to, const Body& body) {
  if (loops.empty()) return body(from, to);
  const CopyLoop loop = loops.front();
  for (std::int64_t i = 0; i < loop.count; ++i) {
    run_loops(loops.subspan(1), from + i * loop.from_stride, to + i * loop.to_stride, body);
  }
}

/// With a constant size, memcpy is a single load and store.
template <std::size_t Bytes>
void copy_fixed_runs(const std::byte* from, std::byte* to, CopyLoop loop) {
#pragma GCC unroll 4
  for (std::int64_t i = 0; i < loop.count; ++i) {
    std::memcpy(to + i * loop.to_stride, from + i * loop.from_stride, Bytes);
  }
}

void copy_runs(const std::byte* from, std::byte* to, CopyLoop loop, std::int64_t bytes) {
  if (loop.from_stride == bytes && loop.to_stride == bytes) {
    std::memcpy(to, from, loop.count * bytes);
    return;
  }
  switch (bytes) {
    case 1:
      return copy_fixed_runs<1>(from, to, loop);
    case 2:
      return copy_fixed_runs<2>(from, to, loop);
    case 4:
      return copy_fixed_runs<4>(from, to, loop);
    case 8:
      return copy_fixed_runs<8>(from, to, loop);
    case 16:
      return copy_fixed_runs<16>(from, to, loop);
    default:
      for (std::int64_t i = 0; i < loop.count; ++i) {
        std::memcpy(to + i * loop.to_stride, from + i * loop.from_stride, bytes);
      }
  }
}

/// Moves runs of dense elements along one loop.
struct RunMover {
  DType from_dtype;
  DType to_dtype;
  std::int64_t from_width = static_cast<std::int64_t>(size_of(from_dtype));
  std::int64_t to_width = static_cast<std::int64_t>(size_of(to_dtype));
  std::int64_t run = 1;

  void operator()(const std::byte* from, std::byte* to, CopyLoop loop) const {
    constexpr std::int64_t long_run = 32;
    if (from_dtype == to_dtype) return copy_runs(from, to, loop, run * to_width);
    if (run < long_run) return cast_in_batches(from, to, loop);
    for (std::int64_t i = 0; i < loop.count; ++i) {
      cast_elements(from + i * loop.from_stride, from_dtype, to + i * loop.to_stride, to_dtype, run);
    }
  }

  /// Packs short runs together, since a cast is fast only on many dense elements.
  void cast_in_batches(const std::byte* from, std::byte* to, CopyLoop loop) const {
    constexpr std::int64_t batch_elements = 256;
    constexpr std::int64_t widest_element = 16;
    std::array<std::byte, batch_elements * widest_element> packed;
    std::array<std::byte, batch_elements * widest_element> cast;
    const std::int64_t batch = batch_elements / run;
    for (std::int64_t done = 0; done < loop.count; done += batch) {
      const std::int64_t now = std::min(batch, loop.count - done);
      copy_runs(from + done * loop.from_stride, packed.data(), {now, loop.from_stride, run * from_width},
                run * from_width);
      cast_elements(packed.data(), from_dtype, cast.data(), to_dtype, now * run);
      copy_runs(cast.data(), to + done * loop.to_stride, {now, run * to_width, loop.to_stride}, run * to_width);
    }
  }
};

/// Transposes a square at a time through a buffer that stays in the cache. Without the buffer, the lines of a square
/// evict each other whenever a stride is a power of two, as it is in most models.
void move_in_tiles(const std::byte* from, std::byte* to, CopyLoop rows, CopyLoop columns, const RunMover& move) {
  constexpr std::int64_t side = 64;
  constexpr std::int64_t column_bytes = 256;
  std::array<std::byte, side * column_bytes> tile;
  const std::int64_t run_bytes = move.run * move.from_width;
  const std::int64_t most_rows = column_bytes / run_bytes;
  for (std::int64_t top = 0; top < rows.count; top += most_rows) {
    const CopyLoop down = {std::min(most_rows, rows.count - top), rows.from_stride, run_bytes};
    for (std::int64_t left = 0; left < columns.count; left += side) {
      const CopyLoop across = {std::min(side, columns.count - left), column_bytes, columns.to_stride};
      for (std::int64_t i = 0; i < across.count; ++i) {
        const std::byte* column = from + top * rows.from_stride + (left + i) * columns.from_stride;
        copy_runs(column, &tile[i * column_bytes], down, run_bytes);
      }
      for (std::int64_t i = 0; i < down.count; ++i) {
        move(&tile[i * run_bytes], to + (top + i) * rows.to_stride + left * columns.to_stride, across);
      }
    }
  }
}

}  // namespace

void copy_elements(const View& from, const View& to, NextRead next_read) {
  LoopNest nest(from, to);
  if (element_count(to.shape) == 0) return;
  RunMover move{from.dtype, to.dtype};
  move.run = nest.take_run(move.from_width, move.to_width);
  const CopyLoop line = nest.take_innermost();

  constexpr std::int64_t cache_line = 64;
  const std::int64_t run_bytes = move.run * move.from_width;
  const bool uncached = next_read == NextRead::later && from.dtype == to.dtype && run_bytes >= 16 * cache_line;
  const bool short_runs = run_bytes < cache_line;
  const std::optional<CopyLoop> rows = short_runs ? nest.take_nearer_than(line.from_stride) : std::nullopt;
  run_loops(nest.loops(), from.data, to.data, [&](const std::byte* source, std::byte* target) {
    if (rows) return move_in_tiles(source, target, *rows, line, move);
    if (uncached) return copy_rows_uncached(source, line.from_stride, target, line.to_stride, line.count, run_bytes);
    move(source, target, line);
  });
}

void zero_elements(const View& view) {
  if (element_count(view.shape) == 0) return;
  LoopNest nest(view, view);
  const auto width = static_cast<std::int64_t>(size_of(view.dtype));
  const std::int64_t run_bytes = nest.take_run(width, width) * width;
  run_loops(nest.loops(), view.data, view.data,
            [&](const std::byte* /*same*/, std::byte* run) { std::memset(run, 0, run_bytes); });
}

}  // namespace meshckpt::internal
