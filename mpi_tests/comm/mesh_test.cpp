#include "meshckpt/mesh.hpp"

#include "harness/harness.hpp"

namespace meshckpt::test {
namespace {

TEST(Mesh, ArrangesRanksRowMajor) {
  const int columns = ranks() % 2 == 0 ? 2 : 1;
  const Mesh mesh(MPI_COMM_WORLD, {{"data", -1}, {"model", columns}});
  EXPECT_EQ(mesh.axis_size("data"), ranks() / columns);
  EXPECT_EQ(mesh.coordinates(), (std::vector{rank() / columns, rank() % columns}));
  EXPECT_EQ(mesh.coordinate("model"), rank() % columns);
  EXPECT_EQ(std::ssize(mesh.replica_groups(Layout::parse("model"))), ranks() / columns);
}

TEST(Mesh, AWrongSizeOnOneRankIsAnErrorOnAll) {
  const int size = rank() == ranks() - 1 ? ranks() + 1 : ranks();
  EXPECT_TRUE(fails_everywhere(ErrorCode::invalid_argument,
                               [&] {
                                 Mesh(MPI_COMM_WORLD, {{"x", size}});
                               },
                               {"cannot make a mesh"}));
}

TEST(Mesh, RanksThatNameOtherAxesAreNamed) {
  if (ranks() == 1) GTEST_SKIP() << "needs two ranks";
  EXPECT_TRUE(fails_everywhere(ErrorCode::invalid_argument,
                               [] {
                                 Mesh(MPI_COMM_WORLD, {{rank() == 1 ? "y" : "x", -1}});
                               },
                               {"rank 0", "x=", "rank 1", "y="}));
}

TEST(Mesh, BarriersOfDifferentNamesAreAnErrorAndNotAHang) {
  if (ranks() == 1) GTEST_SKIP() << "needs two ranks";
  const Mesh mesh(MPI_COMM_WORLD, {{"x", -1}});
  EXPECT_TRUE(fails_everywhere(ErrorCode::invalid_argument, [&] { mesh.barrier(rank() == 2 ? "eval" : "train"); },
                               {"rank 0 is at 'train'", "rank 2 is at 'eval'"}));
  mesh.barrier("again");
}

TEST(Mesh, RefusesANullCommunicatorAndADeadlineOfZero) {
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, [] { Mesh(MPI_COMM_NULL, {{"x", -1}}); }, {"MPI_COMM_NULL"}));
  EXPECT_TRUE(fails_everywhere(ErrorCode::invalid_argument,
                               [] {
                                 Mesh(MPI_COMM_WORLD, {{"x", -1}}, {.deadline = std::chrono::seconds(0)});
                               },
                               {"deadline"}));
}

}  // namespace
}  // namespace meshckpt::test
