#include "storage/posix/file_system.hpp"

#include <gtest/gtest.h>

namespace meshckpt::test {
namespace {

using internal::FileSystemKind;
using internal::kind_of_mount;

TEST(FuseClients, AreKnownByTheirMountsWhicheverKernelListsThem) {
  EXPECT_EQ(kind_of_mount("fuse", "mfs#storage:9421"), FileSystemKind::moosefs);
  EXPECT_EQ(kind_of_mount("fuse", R"(mfs\043storage:9421)"), FileSystemKind::moosefs);
  EXPECT_EQ(kind_of_mount("fuse.mfs", "storage:9421"), FileSystemKind::moosefs);
  EXPECT_EQ(kind_of_mount("fuse.glusterfs", "mfs1:shared"), FileSystemKind::glusterfs);
  EXPECT_EQ(kind_of_mount("fuse.ceph-fuse", "ceph-fuse"), FileSystemKind::cephfs);
  EXPECT_EQ(kind_of_mount("fuse.sshfs", "mfs1:/home"), FileSystemKind::unknown);
}

}  // namespace
}  // namespace meshckpt::test
