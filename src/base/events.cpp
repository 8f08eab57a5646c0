#include "base/events.hpp"

#include <fmt/core.h>

#include <string>
#include <utility>

#include "base/text.hpp"

namespace meshckpt::internal {
namespace {

LogRecord event_record(std::string_view event, const std::filesystem::path& path, std::string message,
                       std::string_view tier = shared_tier) {
  return {LogLevel::info,
          fmt::format("{}, tier {}", printable(message), tier),
          {{"event", std::string(event)}, {"path", path.string()}, {"tier", std::string(tier)}}};
}

}  // namespace

LogRecord transfer_record(std::string_view event, const Transfer& transfer) {
  const double rate = transfer.seconds > 0 ? static_cast<double>(transfer.bytes) / transfer.seconds : 0;
  LogRecord record =
      event_record(event, transfer.path,
                   fmt::format("{} {} in {:.3f} s: {}{}, {}/s, stall {:.3f} s{}", event, transfer.path.string(),
                               transfer.seconds, transfer.step ? fmt::format("step {}, ", *transfer.step) : "",
                               format_bytes(transfer.bytes), format_bytes(static_cast<std::int64_t>(rate)),
                               transfer.stall_seconds, transfer.writer.empty() ? "" : ", writer " + transfer.writer),
                   transfer.tier);
  if (!transfer.writer.empty()) record.fields["writer"] = transfer.writer;
  if (transfer.step) record.fields["step"] = *transfer.step;
  record.fields["bytes"] = transfer.bytes;
  record.fields["seconds"] = transfer.seconds;
  record.fields["bytes_per_second"] = rate;
  record.fields["stall_seconds"] = transfer.stall_seconds;
  return record;
}

LogRecord deletion_record(const std::filesystem::path& path, std::int64_t step, std::int64_t bytes) {
  LogRecord record =
      event_record("deleted", path, fmt::format("deleted {}: step {}, {}", path.string(), step, format_bytes(bytes)));
  record.fields["step"] = step;
  record.fields["bytes"] = bytes;
  return record;
}

LogRecord new_run_record(const std::filesystem::path& dir) {
  return event_record("new_run", dir, fmt::format("new run in {}: no step to restore", dir.string()));
}

}  // namespace meshckpt::internal
