// The device tests are worth only as much as the double is strict, so each of its promises has a test here.

#include <nccl.h>
#include <unistd.h>

#include <array>
#include <thread>

#include "cuda_double/control.hpp"
#include "harness/harness.hpp"

namespace meshckpt::test {
namespace {

using Strings = std::vector<std::string>;

class Double : public ::testing::Test {
 protected:
  void SetUp() override {
    control.reset();
    ASSERT_EQ(cudaSetDevice(rank()), cudaSuccess);
    ASSERT_EQ(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cudaSuccess);
    ASSERT_EQ(cudaMalloc(&device, sizeof(int)), cudaSuccess);
  }

  void TearDown() override {
    barrier();
    if (comm != nullptr) ncclCommAbort(comm);
    EXPECT_EQ(cudaFree(device), cudaSuccess);
    EXPECT_EQ(control.take_violations(), Strings{});
  }

  void join() {
    ncclUniqueId id = {};
    ncclGetUniqueId(&id);
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
    ASSERT_EQ(ncclCommInitRank(&comm, ranks(), id, rank()), ncclSuccess);
  }

  /// Rank 0 sends, and rank 1 receives.
  void queue_transfer(std::size_t bytes) const {
    ncclGroupStart();
    if (rank() == 0) ncclSend(device, bytes, ncclUint8, 1, comm, stream);
    if (rank() == 1) ncclRecv(device, bytes, ncclUint8, 0, comm, stream);
    ASSERT_EQ(ncclGroupEnd(), ncclSuccess);
  }

  [[nodiscard]] ncclResult_t wait_for_error() const {
    cudaEvent_t event = nullptr;
    cudaEventCreateWithFlags(&event, 0);
    cudaEventRecord(event, stream);
    ncclResult_t state = ncclSuccess;
    while (cudaEventQuery(event) == cudaErrorNotReady && state == ncclSuccess) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      ncclCommGetAsyncError(comm, &state);
    }
    return state;
  }

  cuda_double::Control& control = *cuda_double_control();
  cudaStream_t stream = nullptr;
  void* device = nullptr;
  ncclComm_t comm = nullptr;
};

TEST_F(Double, DeviceMemoryFaultsOnTheHost) {
  std::array<int, 2> ends = {};
  ASSERT_EQ(pipe(ends.data()), 0);
  EXPECT_EQ(write(ends[1], device, 1), -1);
  EXPECT_EQ(errno, EFAULT);
  for (const int end : ends) close(end);
}

TEST_F(Double, WorkRunsOnlyOnceItIsWaitedFor) {
  int from = 1;
  int to = 0;
  cudaMemcpyAsync(device, &from, sizeof from, cudaMemcpyHostToDevice, stream);
  cudaMemcpyAsync(&to, device, sizeof to, cudaMemcpyDeviceToHost, stream);
  from = 2;
  EXPECT_EQ(to, 0);
  cudaStreamSynchronize(stream);
  EXPECT_EQ(to, 2);
}

TEST_F(Double, AStreamOvertakesOneThatItDoesNotWaitFor) {
  int seen = 0;
  cudaMemsetAsync(device, 0, sizeof seen, stream);
  cudaMemcpy(&seen, device, sizeof seen, cudaMemcpyDeviceToHost);
  EXPECT_NE(seen, 0);
}

TEST_F(Double, RefusesACopyPastTheEndOrInTheWrongDirection) {
  std::int64_t host = 0;
  EXPECT_NE(cudaMemcpyAsync(&host, device, sizeof host, cudaMemcpyDeviceToHost, stream), cudaSuccess);
  EXPECT_NE(cudaMemcpyAsync(&host, device, 1, cudaMemcpyHostToDevice, stream), cudaSuccess);
  EXPECT_EQ(control.take_violations().size(), 2);
}

TEST_F(Double, MovesBytesFromAProcessThatIsBusyElsewhere) {
  join();
  int value = 40 + rank();
  cudaMemcpy(device, &value, sizeof value, cudaMemcpyHostToDevice);
  queue_transfer(sizeof value);
  if (rank() == 1) cudaStreamSynchronize(stream);
  barrier();
  cudaMemcpy(&value, device, sizeof value, cudaMemcpyDeviceToHost);
  EXPECT_EQ(value, 40);
}

TEST_F(Double, RefusesAReceiveOfAnotherSizeThanItsSend) {
  join();
  queue_transfer(1 + rank());
  if (rank() == 0) return;
  EXPECT_EQ(wait_for_error(), ncclInvalidUsage);
  EXPECT_EQ(control.take_violations(), Strings{"a send and its receive differ in size"});
}

TEST_F(Double, RefusesASendWithoutAReceive) {
  join();
  queue_transfer(1);
  cudaStreamSynchronize(stream);
  if (rank() == 1) return;
  control.set_patience(std::chrono::milliseconds(50));
  queue_transfer(1);
  EXPECT_EQ(wait_for_error(), ncclInvalidUsage);
  EXPECT_EQ(control.take_violations(), Strings{"a send or a receive without a match"});
}

TEST_F(Double, RefusesACallFromASecondThread) {
  join();
  std::thread([] { EXPECT_EQ(ncclGroupStart(), ncclInvalidUsage); }).join();
  EXPECT_EQ(control.take_violations(), Strings{"an NCCL call from a second thread"});
}

TEST_F(Double, FailsTheChosenCallOnly) {
  control.inject("cudaMemsetAsync", 1, cuda_double::Fault::error);
  EXPECT_EQ(cudaMemsetAsync(device, 0, 1, stream), cudaSuccess);
  EXPECT_FALSE(control.fault_was_met());
  EXPECT_NE(cudaMemsetAsync(device, 0, 1, stream), cudaSuccess);
  EXPECT_EQ(cudaMemsetAsync(device, 0, 1, stream), cudaSuccess);
  EXPECT_TRUE(control.fault_was_met());
}

}  // namespace
}  // namespace meshckpt::test
