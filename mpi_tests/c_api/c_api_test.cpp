#include <algorithm>
#include <array>
#include <numeric>

#include "harness/harness.hpp"
#include "meshckpt/meshckpt.h"
#include "meshckpt/meshckpt.hpp"

namespace meshckpt::test {
namespace {

::testing::AssertionResult ok(int status) {
  return status == MESHCKPT_OK ? ::testing::AssertionSuccess() : ::testing::AssertionFailure() << meshckpt_last_error();
}

::testing::AssertionResult gives(int expected, const std::string& phrase, int status) {
  const std::string message = meshckpt_last_error();
  if (status == expected && message.find(phrase) != std::string::npos) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "status " << status << ": " << message;
}

::testing::AssertionResult refused(const std::string& phrase, int status) {
  return gives(MESHCKPT_ERROR_INVALID_ARGUMENT, phrase, status);
}

/// Collective.
::testing::AssertionResult refused_everywhere(const std::string& phrase, int status) {
  const std::string message = meshckpt_last_error();
  if (std::ranges::count(gather_all(message), message) != ranks()) return ::testing::AssertionFailure() << message;
  return refused(phrase, status);
}

template <class Struct>
Struct sized() {
  Struct made{};
  made.size = sizeof made;
  return made;
}

template <class T>
T* null_on_last_rank(T* pointer) {
  return rank() == ranks() - 1 ? nullptr : pointer;
}

/// Each rank has one row of a tensor of 4 columns.
class CApi : public ::testing::Test {
 protected:
  CApi() {
    EXPECT_TRUE(ok(meshckpt_mesh_create_f(MPI_Comm_c2f(MPI_COMM_WORLD), nullptr, &mesh)));
    EXPECT_TRUE(ok(meshckpt_state_create(mesh, &state)));
    std::iota(row.begin(), row.end(), 4 * rank());
    box.dtype = "int32";
    box.ndim = 2;
    box.shape = shape.data();
    box.start = start.data();
    box.count = count.data();
    box.data = row.data();
  }
  void TearDown() override {
    meshckpt_mesh_free(mesh);
    meshckpt_state_free(state);
  }

  void new_state() {
    meshckpt_state_free(state);
    EXPECT_TRUE(ok(meshckpt_state_create(mesh, &state)));
  }

  meshckpt_mesh* mesh = nullptr;
  meshckpt_state* state = nullptr;
  meshckpt_checkpointer* checkpointer = nullptr;
  std::array<int, 4> row{};
  Shape shape = {ranks(), 4};
  Shape start = {rank(), 0};
  Shape count = {1, 4};
  meshckpt_box box = sized<meshckpt_box>();
  std::string path = scratch() / "saved";
};

TEST_F(CApi, SavesWhatCxxRestores) {
  count[1] = 2;
  ASSERT_TRUE(ok(meshckpt_state_add_box(state, "w", &box)));
  start[1] = 2;
  box.data = &row[2];
  ASSERT_TRUE(ok(meshckpt_state_add_box(state, "w", &box)));
  std::array<char, 8> text = {"adam"};
  ASSERT_TRUE(ok(meshckpt_state_add_text(state, "text", text.data(), text.size())));
  ASSERT_TRUE(ok(meshckpt_save(path.c_str(), state, nullptr)));

  std::vector<int> whole(4 * ranks());
  std::vector<int> expected(whole.size());
  std::iota(expected.begin(), expected.end(), 0);
  std::string name;
  restore(path,
          State(Mesh(MPI_COMM_WORLD, {{"x", -1}})).add("w", Tensor::sharded(whole, shape, {})).add("text", &name));
  EXPECT_EQ(whole, expected);
  EXPECT_EQ(name, "adam");
}

TEST_F(CApi, ABadArgumentOnOneRankFailsAll) {
  meshckpt_mesh* other = nullptr;
  EXPECT_TRUE(refused_everywhere("NULL", meshckpt_mesh_create(MPI_COMM_WORLD, nullptr, null_on_last_rank(&other))));
  EXPECT_TRUE(refused_everywhere("path is NULL", meshckpt_save(null_on_last_rank(path.c_str()), state, nullptr)));
  EXPECT_TRUE(refused_everywhere("path is NULL", meshckpt_restore(null_on_last_rank(path.c_str()), state, nullptr)));
  EXPECT_TRUE(refused_everywhere(
      "dir is NULL", meshckpt_checkpointer_open(mesh, null_on_last_rank(path.c_str()), nullptr, &checkpointer)));
  ASSERT_TRUE(ok(meshckpt_checkpointer_open(mesh, path.c_str(), nullptr, &checkpointer)));
  std::int64_t step = 0;
  EXPECT_TRUE(refused_everywhere(
      "step is NULL", meshckpt_checkpointer_restore(checkpointer, state, nullptr, null_on_last_rank(&step))));
  EXPECT_TRUE(refused_everywhere(
      "state is NULL", meshckpt_checkpointer_save(checkpointer, 1, null_on_last_rank(state), nullptr, nullptr)));
  EXPECT_TRUE(
      refused_everywhere("state is NULL", meshckpt_checkpointer_prepare(checkpointer, null_on_last_rank(state))));
  EXPECT_TRUE(ok(meshckpt_checkpointer_prepare(checkpointer, state)));
  EXPECT_TRUE(ok(meshckpt_checkpointer_save(checkpointer, 1, state, nullptr, nullptr)));
  EXPECT_TRUE(ok(meshckpt_checkpointer_close(checkpointer)));
}

TEST_F(CApi, AFailedAddThatIsIgnoredFailsTheSave) {
  int epoch = 0;
  (void)meshckpt_state_add_int(state, "epoch", null_on_last_rank(&epoch));
  EXPECT_TRUE(refused_everywhere("epoch", meshckpt_save(path.c_str(), state, nullptr)));
  EXPECT_FALSE(std::filesystem::exists(path));
}

TEST_F(CApi, RefusesABadBoxAtOnce) {
  const auto add_changed = [&](auto change) {
    new_state();
    meshckpt_box changed = box;
    change(changed);
    return meshckpt_state_add_box(state, "w", &changed);
  };
  EXPECT_TRUE(refused("sizeof", add_changed([](auto& it) { it.size = 0; })));
  EXPECT_TRUE(refused("dtype is NULL", add_changed([](auto& it) { it.dtype = nullptr; })));
  EXPECT_TRUE(refused("no dtype 'double'", add_changed([](auto& it) { it.dtype = "double"; })));
  EXPECT_TRUE(refused("negative", add_changed([](auto& it) { it.ndim = -1; })));
  EXPECT_TRUE(refused("ndim is 0", add_changed([](auto& it) { it.ndim = 0; })));
  const Shape repeating = {4, 0};
  EXPECT_TRUE(refused("overlap", add_changed([&](auto& it) { it.strides = repeating.data(); })));
  EXPECT_TRUE(refused("count is NULL", add_changed([](auto& it) { it.count = nullptr; })));
  EXPECT_TRUE(refused("null", add_changed([](auto& it) { it.data = nullptr; })));
  EXPECT_TRUE(refused("w: ", add_changed([](auto& it) { it.start = it.shape; })));
  ASSERT_TRUE(ok(add_changed([](auto& it) { it.dtype = "float32"; })));
  EXPECT_TRUE(refused("differ in dtype", meshckpt_state_add_box(state, "w", &box)));
  ASSERT_TRUE(ok(add_changed([](auto&) {})));
  EXPECT_TRUE(refused("twice", meshckpt_state_add_int(state, "w", row.data())));
  new_state();
  EXPECT_TRUE(refused("name is NULL", meshckpt_state_add_box(state, nullptr, &box)));
}

TEST_F(CApi, AStaleHandleIsAnError) {
  meshckpt_state* const stale = state;
  new_state();
  EXPECT_TRUE(refused("freed", meshckpt_state_add_box(stale, "w", &box)));
  EXPECT_TRUE(refused("freed", meshckpt_state_free(stale)));
  EXPECT_TRUE(refused("never made", meshckpt_save(path.c_str(), reinterpret_cast<meshckpt_state*>(mesh), nullptr)));
  EXPECT_TRUE(refused("NULL", meshckpt_checkpointer_wait(nullptr)));
  EXPECT_TRUE(refused("MPI_COMM_NULL", meshckpt_mesh_create(MPI_COMM_NULL, nullptr, &mesh)));
  EXPECT_EQ(mesh, nullptr);
}

TEST_F(CApi, WhatIsMadeOfAMeshOutlivesIt) {
  ASSERT_TRUE(ok(meshckpt_checkpointer_open(mesh, path.c_str(), nullptr, &checkpointer)));
  ASSERT_TRUE(ok(meshckpt_mesh_free(mesh)));
  ASSERT_TRUE(ok(meshckpt_state_add_box(state, "w", &box)));
  EXPECT_TRUE(ok(meshckpt_checkpointer_save(checkpointer, 1, state, nullptr, nullptr)));
  EXPECT_TRUE(ok(meshckpt_state_free(state)));
  EXPECT_TRUE(ok(meshckpt_checkpointer_close(checkpointer)));
  EXPECT_TRUE(refused("freed", meshckpt_checkpointer_close(checkpointer)));
  EXPECT_TRUE(verify(path + "/step_00000001").ok());
}

TEST_F(CApi, AStructOfALaterReleaseServesUnlessItAsksForMore) {
  struct {
    meshckpt_save_options known;
    std::int64_t later;
  } options{};
  options.known.size = sizeof options;
  EXPECT_TRUE(ok(meshckpt_save(path.c_str(), state, &options.known)));
  options.later = 1;
  EXPECT_TRUE(gives(MESHCKPT_ERROR_UNSUPPORTED, "later release", meshckpt_save(path.c_str(), state, &options.known)));
}

TEST_F(CApi, NeverWritesPastACapacity) {
  std::array<char, 8> text = {"1234567"};
  ASSERT_TRUE(ok(meshckpt_state_add_text(state, "text", text.data(), 8)));
  ASSERT_TRUE(ok(meshckpt_state_add_per_rank(state, "bytes", text.data(), 8, nullptr)));
  ASSERT_TRUE(ok(meshckpt_save(path.c_str(), state, nullptr)));
  auto partly = sized<meshckpt_restore_options>();
  partly.allow_extra = 1;
  text.fill('x');
  new_state();
  ASSERT_TRUE(ok(meshckpt_state_add_text(state, "text", text.data(), 7)));
  EXPECT_TRUE(gives(MESHCKPT_ERROR_MISMATCH, "capacity of 8", meshckpt_restore(path.c_str(), state, &partly)));
  EXPECT_TRUE(refused_everywhere("no zero", meshckpt_save((path + "2").c_str(), state, nullptr)));
  new_state();
  std::size_t length = 9;
  ASSERT_TRUE(ok(meshckpt_state_add_per_rank(state, "bytes", text.data(), 7, &length)));
  EXPECT_TRUE(gives(MESHCKPT_ERROR_MISMATCH, "stored 8 bytes", meshckpt_restore(path.c_str(), state, &partly)));
  EXPECT_TRUE(refused_everywhere("length is 9", meshckpt_save((path + "2").c_str(), state, nullptr)));
  EXPECT_EQ(std::ranges::count(text, 'x'), 8);
}

}  // namespace
}  // namespace meshckpt::test
