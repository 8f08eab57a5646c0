#include "manager/policy/votes.hpp"

#include <algorithm>

namespace meshckpt::internal {
namespace {

Communicator communicator_for_votes(Channel& channel) {
  const Phase phase(channel.watch(), "open a Checkpointer");
  return Communicator::duplicate(channel.comm());
}

std::string_view call_name(std::int64_t call) {
  constexpr std::array names = {"poll", "a call that waits", "save", "save with force"};
  return names.at(call);
}

}  // namespace

Votes::Votes(MeshContext& mesh) : mesh_(mesh), comm_(communicator_for_votes(mesh.channel())) {}

void Votes::cast(const Vote& vote) {
  OpenVote& mine = open_.emplace_back();
  const auto kind = static_cast<std::int64_t>(vote.call);
  mine.slots = {kind, ~kind, vote.step, ~vote.step, ~vote.stages_done};
  for (std::size_t i = 0; i < flags.size(); ++i) mine.slots[first_flag + i] = vote.*flags[i] ? 1 : 0;
  call_mpi("MPI_Iallreduce", MPI_Iallreduce, MPI_IN_PLACE, mine.slots.data(), static_cast<int>(mine.slots.size()),
           MPI_INT64_T, MPI_MAX, *comm_, &mine.request);
  comm_.set_pending(true);
}

bool Votes::OpenVote::arrived() {
  int finished = 0;
  call_mpi("MPI_Test", MPI_Test, &request, &finished, MPI_STATUS_IGNORE);
  return finished != 0;
}

Vote Votes::count() {
  if (!open_.front().arrived()) {
    Channel& channel = mesh_.channel();
    const Phase phase(channel.watch(), "wait for the other ranks to call the Checkpointer");
    channel.wait_until([this] { return open_.front().arrived(); });
  }
  const auto slots = open_.front().slots;
  open_.pop_front();
  comm_.set_pending(!open_.empty());

  if (slots[call] != ~slots[not_call]) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("the ranks must make the same calls of a Checkpointer, but some are in {} and some in {}",
                            call_name(~slots[not_call]), call_name(slots[call])),
                {}, -1, "go on");
  }
  if (slots[step] != ~slots[not_step]) {
    throw Error(
        ErrorCode::invalid_argument,
        fmt::format("the ranks must give save the same step, but gave {} and {}", ~slots[not_step], slots[step]), {},
        -1, "go on");
  }
  Vote all{.call = static_cast<Vote::Call>(slots[call]), .step = slots[step], .stages_done = ~slots[not_stages_done]};
  for (std::size_t i = 0; i < flags.size(); ++i) all.*flags[i] = slots[first_flag + i] != 0;
  return all;
}

bool Votes::quiet() {
  const bool all_arrived = std::ranges::all_of(open_, &OpenVote::arrived);
  comm_.set_pending(!all_arrived);
  return all_arrived;
}

}  // namespace meshckpt::internal
