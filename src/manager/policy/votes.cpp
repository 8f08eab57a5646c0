#include "manager/policy/votes.hpp"

#include <array>

namespace meshckpt::internal {
namespace {

enum Slot : std::size_t { least_call, not_most_call, least_step, not_most_step, least_stages_done, first_flag };
constexpr std::array vote_flags = {&Vote::preempted,       &Vote::clock_due,        &Vote::wants_save,
                                   &Vote::has_metric,      &Vote::policy_failed,    &Vote::stage_failed,
                                   &Vote::local_clock_due, &Vote::wants_local_save, &Vote::local_is_busy};

BallotBox open_ballot_box(Channel& channel) {
  const Phase phase(channel.watch(), "open a Checkpointer");
  return BallotBox(channel.group());
}

std::string_view call_name(std::int64_t call) {
  constexpr std::array names = {"poll", "a call that waits", "save", "save with force"};
  return names.at(call);
}

}  // namespace

Votes::Votes(MeshContext& mesh, bool outlast_calls)
    : mesh_(mesh), box_(open_ballot_box(mesh.channel())), poller_(box_, outlast_calls && mesh.channel().size() > 1) {}

void Votes::cast(const Vote& vote) {
  const auto call = static_cast<std::int64_t>(vote.call);
  Ballot ballot = {call, ~call, vote.step, ~vote.step, vote.stages_done};
  for (const auto flag : vote_flags) ballot.push_back(vote.*flag ? -1 : 0);
  poller_.cast(std::move(ballot));
}

Vote Votes::count() {
  const auto has_result = [this] { return poller_.with_box([](BallotBox& box) { return box.has_result(); }); };
  if (!has_result()) {
    Channel& channel = mesh_.channel();
    const Phase phase(channel.watch(), "wait for the other ranks to call the Checkpointer");
    channel.wait_until(has_result);
  }
  const Ballot slots = poller_.with_box([](BallotBox& box) { return box.take_result(); });
  if (slots[least_call] != ~slots[not_most_call]) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("the ranks must make the same calls of a Checkpointer, but some are in {} and some in {}",
                            call_name(slots[least_call]), call_name(~slots[not_most_call])),
                {}, -1, "go on");
  }
  if (slots[least_step] != ~slots[not_most_step]) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("the ranks must give save the same step, but gave {} and {}", slots[least_step],
                            ~slots[not_most_step]),
                {}, -1, "go on");
  }
  Vote all{.call = static_cast<Vote::Call>(slots[least_call]),
           .step = slots[least_step],
           .stages_done = slots[least_stages_done]};
  for (std::size_t i = 0; i < vote_flags.size(); ++i) all.*vote_flags[i] = slots[first_flag + i] != 0;
  return all;
}

}  // namespace meshckpt::internal
