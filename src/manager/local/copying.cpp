#include "manager/local/copying.hpp"

#include <algorithm>

#include "base/hash.hpp"
#include "base/stopwatch.hpp"
#include "plan/mail.hpp"

namespace meshckpt::internal {
namespace {

/// Apart from the tags of the exchange and of the channel's own messages.
constexpr int copy_tag = 99;
constexpr std::size_t copy_hashing_threads = 4;

using ChunksByRank = std::map<int, std::vector<std::size_t>>;

/// What an owner tells a rank that keeps something of its.
struct Account {
  /// Of the chunks, in the order in which both list them.
  std::vector<std::uint64_t> checksums;
  StepNotes notes;

  static auto fields(auto& s) { return std::tie(s.checksums, s.notes); }
};

ChunksByRank travelling(const std::map<int, std::vector<LocalPlan::Copy>>& copies) {
  ChunksByRank chunks;
  for (const auto& [rank, list] : copies) {
    for (const LocalPlan::Copy& copy : list) {
      if (copy.travels) chunks[rank].push_back(copy.chunk);
    }
  }
  return chunks;
}

class Copying {
 public:
  Copying(Channel& channel, const LocalPlan& local, std::byte* slot, Report& report)
      : channel_(channel),
        local_(local),
        slot_(slot),
        report_(report),
        record_{local.block_bytes, local.extents, std::vector<std::uint64_t>(local.blocks), {}} {}

  LocalRecord run(StepNotes notes) && {
    record_.notes = std::move(notes);
    Lanes lanes("meshckpt-hash", storage_threads_for(local_.plan.rounds) > 0 ? copy_hashing_threads : 0);
    std::deque<Job> hashing;
    for (std::size_t chunk = 0; chunk < local_.first_received; ++chunk) {
      hashing.push_back(lanes.give([this, chunk](std::size_t /*lane*/) { hash(local_.chunks[chunk]); }));
    }
    transfer(travelling(local_.kept_by), travelling(local_.kept_for));
    const Mail accounts = channel_.deliver("hash the blocks", [&] {
      const Stopwatch stopwatch(report_.phase_seconds["checksum"]);
      for (const Job& job : hashing) {
        job.finish();
        channel_.note_progress();
      }
      return give_accounts();
    });
    ChunksByRank to_receive;
    ChunksByRank to_send;
    const Mail requests = channel_.deliver("compare the copies", [&] { return take_accounts(accounts, to_receive); });
    for (const auto& [twin, request] : requests) {
      for (const std::size_t place : wire::decode<std::vector<std::size_t>>(request)) {
        to_send[twin].push_back(local_.kept_by.at(twin)[place].chunk);
      }
    }
    transfer(to_send, to_receive);
    return std::move(record_);
  }

 private:
  [[nodiscard]] std::span<std::uint64_t> checksums_of(const LocalPlan::KeptChunk& chunk) {
    return std::span(record_.checksums).subspan(chunk.first_block, chunk.blocks);
  }

  void hash(const LocalPlan::KeptChunk& chunk) {
    auto next = checksums_of(chunk).begin();
    const std::byte* at = slot_ + chunk.offset;
    for (const Span& span : chunk.spans) {
      for (std::int64_t left = span.bytes(); left > 0; left -= local_.block_bytes) {
        const std::span block(at, std::min(left, local_.block_bytes));
        *next++ = checksum(block);
        at += block.size();
      }
    }
  }

  void transfer(const ChunksByRank& to_send, const ChunksByRank& to_receive) {
    const Stopwatch stopwatch(report_.phase_seconds["copy"]);
    const Phase phase(channel_.watch(), "copy to other hosts");
    const auto bytes_of = [&](std::size_t number) {
      return std::span(slot_ + local_.chunks[number].offset, local_.chunks[number].bytes);
    };
    std::vector<Request> requests;
    for (const auto& [rank, numbers] : to_receive) {
      for (const std::size_t number : numbers) {
        requests.push_back(channel_.group().receive(bytes_of(number), rank, copy_tag));
      }
    }
    for (const auto& [rank, numbers] : to_send) {
      for (const std::size_t number : numbers) {
        requests.push_back(channel_.group().send(bytes_of(number), rank, copy_tag));
        report_.sent_bytes += local_.chunks[number].bytes;
      }
    }
    for (Request& request : requests) {
      channel_.wait_until([&] { return request.has_finished(); }, Channel::Pace::relaxed);
      channel_.note_progress();
    }
  }

  Mail give_accounts() {
    std::map<int, Account> accounts;
    for (const auto& [keeper, copies] : local_.kept_by) {
      for (const LocalPlan::Copy& copy : copies) {
        std::ranges::copy(checksums_of(local_.chunks[copy.chunk]), std::back_inserter(accounts[keeper].checksums));
      }
    }
    for (const int partner : local_.partners) accounts[partner].notes = record_.notes;
    return encode_each(std::move(accounts));
  }

  /// Returns the requests for the chunks that this rank has made otherwise than their owners.
  Mail take_accounts(const Mail& accounts, ChunksByRank& to_receive) {
    std::map<int, std::vector<std::size_t>> requests;
    for (const auto& [owner, message] : accounts) {
      auto account = wire::decode<Account>(message);
      record_.notes.merge(std::move(account.notes));
      if (account.checksums.empty()) continue;
      const std::vector<LocalPlan::Copy>& copies = local_.kept_for.at(owner);
      std::span<const std::uint64_t> left = account.checksums;
      for (std::size_t place = 0; place < copies.size(); ++place) {
        const std::span<std::uint64_t> own = checksums_of(local_.chunks[copies[place].chunk]);
        const std::span<const std::uint64_t> owners = left.first(own.size());
        left = left.subspan(own.size());
        if (!copies[place].travels && !std::ranges::equal(own, owners)) {
          requests[owner].push_back(place);
          to_receive[owner].push_back(copies[place].chunk);
        }
        std::ranges::copy(owners, own.begin());
      }
    }
    return encode_each(std::move(requests));
  }

  Channel& channel_;
  const LocalPlan& local_;
  std::byte* slot_;
  Report& report_;
  LocalRecord record_;
};

}  // namespace

LocalRecord make_copies(Channel& channel, const LocalPlan& local, std::byte* slot, StepNotes notes, Report& report) {
  return Copying(channel, local, slot, report).run(std::move(notes));
}

}  // namespace meshckpt::internal
