#include "manager/local/local_save.hpp"

#include "base/events.hpp"
#include "base/hash.hpp"
#include "base/stopwatch.hpp"
#include "comm/slowest.hpp"
#include "engine/save/fingerprint.hpp"
#include "engine/save/manifest_share.hpp"
#include "manager/local/copying.hpp"
#include "manager/local/on_this_host.hpp"

namespace meshckpt::internal {

LocalSave::LocalSave(Setup setup) : setup_(std::move(setup)), local_(*setup_.plan), live_(std::move(setup_.pieces)) {
  report_.step = setup_.options.step.value();
  report_.tier = local_tier;
  report_.transport = setup_.mesh.group().engine();
  report_.bytes = local_.total_bytes;
  report_.storage_bytes = local_.slot_bytes;
  report_.phase_seconds["plan"] = Seconds(Clock::now() - setup_.began).count();
  const Stopwatch stopwatch(report_.phase_seconds["create"]);
  failure_.attempt([this] {
    RankDevice& device = RankDevice::of(setup_.mesh);
    lease_ = on_this_host([&] { return setup_.slots.take(local_.slot_bytes, device); });
    if (!local_.has_scratch_in_slot()) device.fit(setup_.scratch_memory, local_.scratch_bytes);
    scratch_ =
        local_.has_scratch_in_slot() ? lease_.memory->data() + local_.received_offset : setup_.scratch_memory.data();
    // Made here even if another thread uses it, so that it follows the caller's stream as far as that is now.
    copier_.emplace(setup_.mesh);
  });
}

std::optional<Loan> LocalSave::lend(bool hashes_frozen) {
  Loan loan{.blobs = setup_.blobs, .filled = gathered_.get_future(), .memory = lease_.memory};
  failure_.attempt([&] {
    for (const std::uint32_t tensor : local_.local_tensors) loan.add(info_of(local_.catalog[tensor]));
    for (const auto& [span, offset, is_copy] : local_.extents) {
      if (is_copy) continue;
      loan.add(info_of(local_.catalog[span.tensor]), span.begin,
               std::span(lease_.memory->data() + offset, span.bytes()));
    }
    for (const CatalogTensor& tensor : local_.catalog) {
      if (tensor.frozen && loan.state.tensors.contains(tensor.name)) loan.state.tensors[tensor.name].frozen = true;
    }
    std::vector<View> frozen;
    const auto add_if_frozen = [&](const Fragment& fragment) {
      if (hashes_frozen && local_.catalog[fragment.tensor].frozen) frozen.push_back(live_.view(fragment));
    };
    for (const auto& [fragment, offset] : local_.own) add_if_frozen(fragment);
    local_.for_each_fragment_to_send(add_if_frozen);
    if (frozen.empty()) return;
    const std::vector<std::uint64_t> hashes = Fingerprinter(setup_.mesh).of_each(frozen);
    loan.frozen_fingerprint = checksum(std::as_bytes(std::span(hashes))) ^ local_.structure;
  });
  Channel& channel = setup_.mesh.channel();
  bool has_failed = false;
  channel.together("take a slot", [&] { has_failed = channel.on_any_rank(failure_.error().has_value()); });
  return has_failed ? std::nullopt : std::optional(std::move(loan));
}

void LocalSave::start() {
  Channel& callers = setup_.mesh.channel();
  if (!setup_.borrowed) stage([&] { callers.watch().feed(); });
  report_.stall_seconds = Seconds(Clock::now() - setup_.began).count();
  if (setup_.channel == nullptr) return run(callers);
  task_.emplace("meshckpt-local", [this] { run(*setup_.channel); });
}

std::optional<StepReport> LocalSave::outcome() {
  task_.reset();
  return is_saved_ ? std::optional(report_) : std::nullopt;
}

void LocalSave::stage(const std::function<void()>& on_progress) {
  failure_.attempt([&] {
    const Stopwatch stopwatch(report_.phase_seconds["stage"]);
    const auto copy = [&](const Fragment& fragment, const View& target) {
      copier_->copy(live_.view(fragment), target, NextRead::later);
      report_.staged_bytes += fragment.bytes;
      on_progress();
    };
    for (const auto& [fragment, offset] : local_.own) {
      copy(fragment, local_.plan.in_chunk(fragment, lease_.memory->data() + offset));
    }
    local_.for_each_fragment_to_send([&](const Fragment& fragment) { copy(fragment, view(fragment)); });
    copier_->finish();
  });
  copier_.reset();
  staged_promise_.set_value();
}

View LocalSave::view(const Fragment& fragment) const {
  return local_.plan.in_message(fragment, scratch_ + local_.fragment_offsets[fragment.id]);
}

std::byte* LocalSave::destination(const Round& round) {
  return lease_.memory->data() + local_.chunk_offsets[&round - local_.plan.rounds.data()];
}

void LocalSave::run(Channel& channel) {
  const Phase phase(channel.watch(), fmt::format("save step {} on the hosts", report_.step));
  FirstFailure failure;
  if (failure.attempt([&] { gather(channel); })) {
    gathered_.set_value();
  } else {
    gathered_.set_exception(std::make_exception_ptr(*failure.error()));
  }
  is_saved_ = failure.attempt([&] { store(channel); });
  lease_.memory.reset();
  if (is_saved_) return conclude(channel);
  if (lease_.slot) FirstFailure().attempt([this] { lease_.slot->retire(); });
  setup_.on_dropped(*failure.error());
  channel.agree("drop a local step");
}

void LocalSave::gather(Channel& channel) {
  channel.together("staged", [&] {
    if (setup_.borrowed) stage([&] { channel.note_progress(); });
    if (failure_.error()) throw Error(*failure_.error());
  });
  Exchange exchange({.mesh = setup_.mesh,
                     .channel = channel,
                     .plan = local_.plan,
                     .held_memory = *this,
                     .rounds = local_.linked_rounds,
                     .report = report_,
                     .in_background = true});
  channel.agree("gathered", exchange.gather(*this));
}

StepNotes LocalSave::take_notes(Channel& channel) {
  BlobLayout blobs =
      lay_out_blobs(channel, std::move(setup_.blobs), {setup_.options, local_.plan, 1, setup_.mesh.ranks_per_lister()});
  blobs.metadata.time = time_;
  ManifestShare manifest = share_manifest(channel, blobs, {}, 0, 1);
  StepNotes notes;
  if (!blobs.own_bytes.empty()) notes.blobs[blobs.own_offset] = std::move(blobs.own_bytes);
  if (!manifest.text.empty()) notes.manifest_start[manifest.offset] = std::move(manifest.text);
  if (channel.is_root()) {
    notes.description = {local_.index, std::move(manifest.end.text), manifest.end.start.bytes(), setup_.shared};
  }
  return notes;
}

// No file has its name before all are written. So whoever finds one may use it, whatever became of the others.
void LocalSave::store(Channel& channel) {
  const LocalRecord record = make_copies(channel, local_, lease_.memory->data(), take_notes(channel), report_);
  const std::filesystem::path name = setup_.slots.name_for(report_.step);
  channel.together("written", [&] {
    const Stopwatch stopwatch(report_.phase_seconds["write"]);
    const std::span<const std::byte> blocks(lease_.memory->data(), local_.slot_bytes);
    on_this_host([&] { lease_.slot->write(blocks, record, name, [&] { channel.note_progress(); }); });
  });
  const Stopwatch stopwatch(report_.phase_seconds["commit"]);
  channel.together("committed", [&] { on_this_host([&] { lease_.slot->publish(name); }); });
}

void LocalSave::conclude(Channel& channel) {
  report_.seconds = Seconds(Clock::now() - setup_.began).count();
  if (setup_.channel == nullptr) report_.stall_seconds = report_.seconds;
  // What fails here makes the next save fail, which says why.
  FirstFailure().attempt([this] { setup_.slots.keep(report_.step, lease_.slot); });
  std::map<std::string, double> times = report_.phase_seconds;
  times["stall"] = report_.stall_seconds;
  report_.slowest = find_slowest(channel, times);
  setup_.on_saved(report_);
  if (setup_.channel != nullptr) FirstFailure().attempt([this] { setup_.slots.provide(local_.slot_bytes); });
}

}  // namespace meshckpt::internal
