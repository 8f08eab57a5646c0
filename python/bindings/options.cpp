#include "options.hpp"

#include <algorithm>

#include "blocking.hpp"
#include "interpreter.hpp"

namespace meshckpt::python {
namespace {

nb::object report_class(const char* name) {
  return nb::module_::import_("meshckpt._reports").attr(name);
}

nb::dict common_fields(const Report& report) {
  nb::dict fields;
  fields["bytes"] = report.bytes;
  fields["storage_bytes"] = report.storage_bytes;
  fields["sent_bytes"] = report.sent_bytes;
  fields["seconds"] = report.seconds;
  fields["phase_seconds"] = report.phase_seconds;
  fields["transport"] = report.transport;
  nb::dict slowest;
  for (const auto& [phase, it] : report.slowest) {
    slowest[phase.c_str()] = report_class("Slowest")(it.seconds, it.rank, lenient_text(it.host));
  }
  fields["slowest"] = slowest;
  fields["device_bytes"] = report.device_bytes;
  fields["settings"] = settings_fields(report.settings);
  fields["tier"] = report.tier;
  return fields;
}

StorageOptions storage_options(const nb::dict& given) {
  StorageOptions storage;
  Keywords keywords(given);
  keywords.read("block_bytes", storage.block_bytes);
  keywords.read("transfer_bytes", storage.transfer_bytes);
  keywords.read("alignment", storage.alignment);
  keywords.read("part_files", storage.part_files);
  keywords.read("writers_per_node", storage.writers_per_node);
  keywords.read("mpi_hints", storage.mpi_hints);
  keywords.read("suit_file_system", storage.suit_file_system);
  keywords.finish();
  return storage;
}

void append_listed(std::string& list, std::string_view item) {
  list.append(list.empty() ? "" : ", ").append(item);
}

}  // namespace

nb::object Keywords::take(const char* key) {
  append_listed(known_, key);
  return left_.attr("pop")(key, nb::none());
}

void Keywords::finish() const {
  if (left_.empty()) return;
  const std::string unknown = nb::repr(left_.keys()[0]).c_str();
  throw Error(ErrorCode::invalid_argument, "there is no option " + unknown + "; the options are " + known_);
}

int Keywords::position(const char* key, int otherwise, std::initializer_list<std::string_view> names) {
  const nb::object given = take(key);
  if (given.is_none()) return otherwise;
  const auto* found = std::ranges::find(names, std::string_view(nb::str(nb::handle(given)).c_str()));
  if (found != names.end()) return static_cast<int>(found - names.begin());
  std::string choices;
  for (const std::string_view name : names) append_listed(choices, name);
  refuse(key, given, "; it is one of " + choices);
}

void Keywords::refuse(const char* key, nb::handle given, const std::string& advice) {
  throw Error(ErrorCode::invalid_argument,
              std::string("the option ") + key + " cannot be " + nb::repr(given).c_str() + advice);
}

void read_writing(Keywords& keywords, Writer& writer, bool& check_replicas, StorageOptions& storage) {
  keywords.choose("writer", writer, {"automatic", "collective", "direct"});
  keywords.read("check_replicas", check_replicas);
  nb::dict given;
  keywords.read("storage", given);
  storage = storage_options(given);
}

ProgressCallback read_progress(Keywords& keywords) {
  nb::object given = keywords.take("progress");
  if (given.is_none()) return [](const Progress& /*progress*/) { check_interrupt(); };
  given = nb::module_::import_("meshckpt._progress").attr("with_all_fields")(given);
  return [callback = Shared(std::move(given))](const Progress& progress) {
    check_interrupt();
    // A background save goes on after the interpreter has ended.
    if (const InPython gil; gil) {
      callback.with([&](nb::handle it) { it(progress.bytes_done, progress.bytes_total, progress.job_bytes_total); });
    }
  };
}

nb::dict settings_fields(const std::map<std::string, Setting>& settings) {
  nb::dict fields;
  for (const auto& [option, it] : settings) {
    fields[option.c_str()] = report_class("Setting")(lenient_text(it.value), lenient_text(it.reason));
  }
  return fields;
}

nb::dict report_fields(const SaveReport& report) {
  nb::dict fields = common_fields(report);
  fields["linked_bytes"] = report.linked_bytes;
  fields["writer"] = report.writer;
  fields["writer_reason"] = report.writer_reason;
  return fields;
}

nb::dict report_fields(const RestoreReport& report) {
  nb::dict fields = common_fields(report);
  fields["restored"] = report.restored;
  fields["adapted"] = report.adapted;
  fields["kept"] = report.kept;
  fields["ignored"] = report.ignored;
  return fields;
}

}  // namespace meshckpt::python
