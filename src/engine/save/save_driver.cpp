#include "engine/save/save_driver.hpp"

#include "base/stopwatch.hpp"

namespace meshckpt::internal {

void SaveDriver::complete(Channel& channel, const Write& write, const LastCheck& check) {
  try {
    reserve(channel);
    const std::optional<Error> failure = write(destination_.writer());
    channel.together("written", [&] { end_writing_unless(failure); });
    channel.together("synced", [&] { destination_.sync(&channel); });
    const Stopwatch stopwatch(report_.phase_seconds["commit"]);
    channel.together("committed", [&] {
      if (channel.is_root()) publish(check);
    });
  } catch (const Error& error) {
    channel.together("discard", [&] { destination_.discard(error); });
    throw;
  }
}

void SaveDriver::reserve(Channel& channel) {
  if (!is_reserved_) destination_.reserve(channel);
  is_reserved_ = true;
}

void SaveDriver::write_early(Channel& channel, const Write& write) {
  reserve(channel);
  channel.agree("gathered", write(destination_.writer()));
}

void SaveDriver::write_and_sync_alone(const Write& write) {
  if (!is_reserved_) fail(ErrorCode::internal, "a save was to be written before its space was reserved");
  end_writing_unless(write(destination_.writer()));
  destination_.sync(nullptr);
}

void SaveDriver::end_writing_unless(const std::optional<Error>& failure) {
  if (failure) throw Error(*failure);
  destination_.end_writing();
}

void SaveDriver::publish_alone(const LastCheck& check) {
  const Stopwatch stopwatch(report_.phase_seconds["commit"]);
  publish(check);
}

void SaveDriver::publish(const LastCheck& check) {
  if (check) check();
  destination_.publish();
}

}  // namespace meshckpt::internal
