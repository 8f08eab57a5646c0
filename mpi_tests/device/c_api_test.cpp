#include "device/support.hpp"
#include "meshckpt/meshckpt.h"

namespace meshckpt::test {
namespace {

using DeviceCApi = GpuTest;

TEST_F(DeviceCApi, FollowsTheStream) {
  const Shape shape = {64, 50};
  const Mesh reference = make_mesh();
  const Box own = reference.local_box(shape, Layout::parse("-, model"));
  DeviceShard shard(reference, DType::float32, shape, "-, model", 1);
  const meshckpt_box box = {
      sizeof box, "float32", 2, shape.data(), own.start.data(), own.shape.data(), shard.bytes().data(), nullptr, 1, 0};
  const meshckpt_save_options saving = {sizeof saving, 0, 0, job_stream()};
  const meshckpt_restore_options restoring = {sizeof restoring, nullptr, 0, 0, 0, job_stream()};
  const std::string path = scratch() / "saved";
  meshckpt_mesh* mesh = nullptr;
  meshckpt_state* state = nullptr;
  ASSERT_EQ(meshckpt_mesh_create(MPI_COMM_WORLD, nullptr, &mesh), MESHCKPT_OK);
  ASSERT_EQ(meshckpt_state_create(mesh, &state), MESHCKPT_OK);
  EXPECT_EQ(meshckpt_state_add_box(state, "w", &box), MESHCKPT_OK) << meshckpt_last_error();
  // The first save waits for the whole device, since it pins memory.
  EXPECT_EQ(meshckpt_save((path + "-first").c_str(), state, &saving), MESHCKPT_OK) << meshckpt_last_error();
  shard.fill(2);
  EXPECT_EQ(meshckpt_save(path.c_str(), state, &saving), MESHCKPT_OK) << meshckpt_last_error();
  shard.poison();
  EXPECT_EQ(meshckpt_restore(path.c_str(), state, &restoring), MESHCKPT_OK) << meshckpt_last_error();
  EXPECT_TRUE(shard.holds_pattern(2));
  meshckpt_state_free(state);
  meshckpt_mesh_free(mesh);
}

}  // namespace
}  // namespace meshckpt::test
