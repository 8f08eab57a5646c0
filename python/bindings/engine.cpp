#include "blocking.hpp"
#include "handles.hpp"
#include "options.hpp"

namespace meshckpt::python {
namespace {

void make_save_options(SaveOptions* self, const nb::dict& given) {
  SaveOptions options;
  Keywords keywords(given);
  keywords.read("overwrite", options.overwrite);
  keywords.read("step", options.step);
  keywords.read("metrics", options.metrics);
  keywords.read("attributes", options.attributes);
  options.progress = read_progress(keywords);
  read_writing(keywords, options.writer, options.check_replicas, options.storage);
  keywords.finish();
  new (self) SaveOptions(std::move(options));
}

std::function<bool(std::string_view)> read_filter(Keywords& keywords) {
  nb::object given = keywords.take("filter");
  if (given.is_none()) return {};
  return [filter = Shared(std::move(given))](std::string_view name) {
    return filter.with([&](nb::handle it) { return static_cast<bool>(nb::bool_(it(lenient_text(name)))); });
  };
}

void make_restore_options(RestoreOptions* self, const nb::dict& given) {
  RestoreOptions options;
  Keywords keywords(given);
  keywords.read("step", options.step);
  keywords.choose("validation", options.validation,
                  {"exact", "exact_up_to_dtype", "contains_state", "contains_state_up_to_dtype"});
  keywords.choose("readers", options.readers, {"shared", "first_group", "every_group"});
  keywords.read("replica_axis", options.replica_axis);
  keywords.choose("per_rank", options.per_rank, {"fail", "skip", "read_all"});
  options.filter = read_filter(keywords);
  keywords.read("may_be_missing", options.may_be_missing);
  std::vector<AdapterHandle> adapters;
  keywords.read("adapters", adapters);
  options.adapters = adapters_of(adapters);
  options.progress = read_progress(keywords);
  keywords.read("direct_io", options.direct_io);
  keywords.finish();
  new (self) RestoreOptions(std::move(options));
}

}  // namespace

void bind_engine(nb::module_& module) {
  using Path = std::filesystem::path;
  nb::class_<SaveOptions>(module, "SaveOptions").def("__init__", &make_save_options);
  nb::class_<RestoreOptions>(module, "RestoreOptions").def("__init__", &make_restore_options);
  module.def("save", [](const Path& path, const StateHandle& it, const SaveOptions& options) {
    return report_fields(blocking(it.state.mesh().size(), [&] { return save(path, it.state, options); }));
  });
  module.def("restore", [](const Path& path, const StateHandle& it, const RestoreOptions& options) {
    return report_fields(blocking(it.state.mesh().size(), [&] { return restore(path, it.state, options); }));
  });
}

}  // namespace meshckpt::python
