#include "bench/local/plain_moves.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <thread>

#include "base/numbers.hpp"
#include "bench/meters/world.hpp"
#include "comm/mesh_context.hpp"
#include "geometry/region.hpp"
#include "storage/local/held_blocks.hpp"

namespace meshckpt::bench {
namespace {

constexpr std::int64_t message_bytes = 8 * internal::mib;

template <class Post>
void post_messages(Post post, std::span<const std::int64_t> bytes_by_rank, std::byte* at,
                   std::vector<MPI_Request>& requests) {
  for (int rank = 0; rank < std::ssize(bytes_by_rank); ++rank) {
    for (std::int64_t left = bytes_by_rank[rank]; left > 0; left -= message_bytes) {
      const auto bytes = static_cast<int>(std::min(left, message_bytes));
      post(std::exchange(at, at + bytes), bytes, MPI_BYTE, rank, 0, MPI_COMM_WORLD, &requests.emplace_back());
    }
  }
}

}  // namespace

double time_moves(const Moves& moves) {
  std::vector<std::int64_t> sent(world_size());
  MPI_Alltoall(moves.received.data(), 1, MPI_INT64_T, sent.data(), 1, MPI_INT64_T, MPI_COMM_WORLD);
  std::vector<std::byte> from(moves.copied + std::reduce(sent.begin(), sent.end()), std::byte{1});
  std::vector<std::byte> to(moves.copied + std::reduce(moves.received.begin(), moves.received.end()), std::byte{2});
  return slowest_seconds([&] {
    std::vector<MPI_Request> requests;
    post_messages(MPI_Irecv, moves.received, to.data() + moves.copied, requests);
    post_messages(MPI_Isend, sent, from.data() + moves.copied, requests);
    const std::jthread copier([&] { std::copy_n(from.begin(), moves.copied, to.begin()); });
    // It sleeps between polls, since ranks that spin would take the cores from the network stack.
    const auto have_finished = [&] {
      int finished = 0;
      MPI_Testall(static_cast<int>(requests.size()), requests.data(), &finished, MPI_STATUSES_IGNORE);
      return finished != 0;
    };
    while (!have_finished()) std::this_thread::sleep_for(std::chrono::microseconds(100));
  });
}

Moves send_to_next_host(std::int64_t bytes) {
  std::vector<std::int64_t> sent(world_size());
  sent[rank_to_read_for()] = bytes;
  Moves moves{0, sent};
  MPI_Alltoall(sent.data(), 1, MPI_INT64_T, moves.received.data(), 1, MPI_INT64_T, MPI_COMM_WORLD);
  return moves;
}

Moves moves_to_restore(std::span<const Shard> wanted, const Model& model,
                       std::span<const std::filesystem::path> own_files, bool survives) {
  using Block = std::pair<std::uint32_t, std::pair<std::int64_t, std::int64_t>>;
  std::map<Block, std::vector<int>> keepers;
  for (const std::filesystem::path& file : survives ? own_files : own_files.first(0)) {
    internal::for_each_block(internal::read_local_record(internal::File::open_to_read(file)),
                             [&](const internal::LocalExtent& block, std::uint64_t /*checksum*/) {
                               keepers[{block.span.tensor, {block.span.begin, block.span.end}}] = {world_rank()};
                             });
  }
  const Mesh mesh = make_mesh();
  internal::MeshContext& context = internal::MeshContext::of(mesh);
  keepers = context.channel().merge_all("list the blocks", std::move(keepers), [](auto& lower, const auto& higher) {
    for (const auto& [block, ranks] : higher) lower[block].insert(lower[block].end(), ranks.begin(), ranks.end());
  });
  const std::vector<int>& nodes = context.nodes();

  // A stored step numbers its tensors in the order of their names.
  std::vector<std::size_t> by_name(model.size());
  std::iota(by_name.begin(), by_name.end(), 0);
  std::ranges::sort(by_name, {}, [&](std::size_t tensor) { return model[tensor].name; });
  Moves moves{0, std::vector<std::int64_t>(world_size())};
  for (const auto& [block, ranks] : survives ? keepers : decltype(keepers)()) {
    const Shard& shard = wanted[by_name[block.first]];
    if (shard.box.empty()) continue;
    const auto before = [&](std::int64_t byte) {
      return internal::count_before(internal::Region::of(shard.box), shard.tensor->shape, byte / bfloat16_bytes);
    };
    const std::int64_t bytes = (before(block.second.second) - before(block.second.first)) * bfloat16_bytes;
    if (std::ranges::any_of(ranks, [&](int rank) { return nodes[rank] == nodes[world_rank()]; })) {
      moves.copied += bytes;
    } else {
      for (const int rank : ranks) moves.received[rank] += bytes / std::ssize(ranks);
    }
  }
  return moves;
}

}  // namespace meshckpt::bench
