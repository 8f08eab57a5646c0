#include "blocking.hpp"
#include "handles.hpp"
#include "options.hpp"

namespace meshckpt::python {
namespace {

void make_verify_options(VerifyOptions* self, const nb::dict& given) {
  Keywords keywords(given);
  VerifyOptions options{.progress = read_progress(keywords)};
  keywords.finish();
  new (self) VerifyOptions(std::move(options));
}

nb::tuple verify_fields(const VerifyReport& report) {
  nb::list damaged;
  for (const Damage& it : report.damaged) {
    damaged.append(nb::make_tuple(it.kind, lenient_text(it.name), std::string(to_string(it.code)),
                                  lenient_text(it.cause), it.faults));
  }
  return nb::make_tuple(report.kind, report.tensors, report.file_bytes, damaged);
}

}  // namespace

void bind_verify(nb::module_& module) {
  using Path = std::filesystem::path;
  nb::class_<VerifyOptions>(module, "VerifyOptions").def("__init__", &make_verify_options);
  module.def("verify", [](const Path& path, const VerifyOptions& options) {
    return verify_fields(blocking(1, [&] { return verify(path, options); }));
  });
  module.def("verify_together", [](const MeshHandle& mesh, const Path& path, const VerifyOptions& options) {
    return verify_fields(blocking(mesh.mesh->size(), [&] { return verify(*mesh.mesh, path, options); }));
  });
}

}  // namespace meshckpt::python
