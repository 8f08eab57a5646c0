#include "meshckpt/adapters.hpp"
#include "device/support.hpp"

namespace meshckpt::test {
namespace {

/// Inverts every bit.
class Inverter : public CheckpointAdapter {
  struct Callback : ReshardCallback {
    [[nodiscard]] Array reshard(std::vector<Array> values, const Slice& /*slice*/) const override {
      for (std::byte& byte : values.front().bytes()) byte = ~byte;
      return std::move(values.front());
    }
  };

  [[nodiscard]] std::shared_ptr<const ReshardCallback> get_reshard_callback(
      const std::string& /*name*/) const override {
    return std::make_shared<Callback>();
  }
};

class DeviceAdapters : public GpuTest {
 protected:
  /// Restores a float32[120,90] through `adapter` into a host shard and into a device shard, which must end alike.
  static void check(const Adapter& adapter, DType dtype, const Shape& shape) {
    const Mesh mesh = make_mesh();
    Shard saved(mesh, DType::float32, {120, 90}, "model, -");
    State state(mesh);
    state.add("w", saved.tensor());
    save(scratch() / "saved", state, save_options());

    Shard host(mesh, dtype, shape, "-, model");
    DeviceShard device(mesh, dtype, shape, "-, model");
    host.poison();
    device.poison();
    for (const Tensor& tensor : {host.tensor(), device.tensor()}) {
      State target(mesh);
      target.add("w", tensor);
      restore(scratch() / "saved", target,
              {.validation = Validation::exact_up_to_dtype, .adapters = {adapter}, .stream = job_stream()});
    }
    EXPECT_FALSE(host.holds_poison());
    EXPECT_TRUE(same_bits(device.bytes().read(), host.bytes()));
  }
};

TEST_F(DeviceAdapters, Transpose) {
  check(adapters::transpose("w"), DType::float32, {90, 120});
}
TEST_F(DeviceAdapters, PadWithZeros) {
  check(adapters::resize("w"), DType::float32, {130, 100});
}
TEST_F(DeviceAdapters, PadAndCast) {
  check(adapters::resize("w", adapters::Padding::keep), DType::bfloat16, {130, 80});
}
TEST_F(DeviceAdapters, RunTheCallersCallbackOnTheHost) {
  check(std::make_shared<Inverter>(), DType::float32, {120, 90});
}

}  // namespace
}  // namespace meshckpt::test
