#include "device/support.hpp"
#include "engine/adapters/models.hpp"
#include "engine/adapters/random_change.hpp"

namespace meshckpt::test {
namespace {

using DeviceAdapterChains = GpuTest;

Bytes bytes_of_numbers(const Numbers& numbers) {
  const auto bytes = std::as_bytes(std::span(numbers));
  return {bytes.begin(), bytes.end()};
}

TEST_F(DeviceAdapterChains, EqualTheSerialReference) {
  const ManyChanges changes(seeded_draw(7));
  const Mesh mesh(MPI_COMM_WORLD, {{"x", -1}}, {.device = for_any_size()});
  State state(mesh);
  std::list<std::tuple<std::string, DeviceBytes, Bytes>> shards;
  for (const auto& [name, grid] : changes.expected) {
    const Layout layout = grid.shape.empty() ? Layout() : Layout::parse("x");
    const Numbers mine = grid.cut(mesh.local_box(grid.shape, layout)).numbers;
    const auto& shard =
        shards.emplace_back(name, bytes_of_numbers(Numbers(mine.size(), poison_number)), bytes_of_numbers(mine));
    state.add(name, Tensor::sharded(DType::int32, std::get<DeviceBytes>(shard).buffer(), grid.shape, layout));
  }
  restore(save_model(changes.stored), state, {.adapters = changes.adapters, .stream = job_stream()});
  for (const auto& [name, device, right] : shards) EXPECT_TRUE(same_bits(device.read(), right)) << name;
}

}  // namespace
}  // namespace meshckpt::test
