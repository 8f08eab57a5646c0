#include <cstdint>
#include <cstdio>

#include "cli/command_line.hpp"
#include "interpreter.hpp"
#include "storage/sources/foreign_source.hpp"
#include "storage/sources/safetensors_format.hpp"

namespace meshckpt::python {
namespace {

using internal::DcpExport;
using internal::ForeignFiles;
using WritableBytes = nb::ndarray<std::uint8_t, nb::c_contig, nb::device::cpu>;

std::span<std::byte> span_of_bytes(const WritableBytes& array) {
  return std::as_writable_bytes(std::span(array.data(), array.size()));
}

/// Calls `work` with the module `meshckpt._formats`, from any thread.
template <class Work>
auto with_formats(Work work) {
  const InPython gil;
  if (!gil) throw Error(ErrorCode::callback, "Python is shutting down");
  try {
    return work(nb::module_::import_("meshckpt._formats"));
  } catch (const nb::python_error& raised) {
    throw to_error(raised);
  }
}

internal::StoredTensor stored_tensor(nb::handle fields) {
  internal::StoredTensor tensor;
  tensor.info = {.name = nb::cast<std::string>(fields[0]),
                 .shape = nb::cast<Shape>(fields[1]),
                 .dtype_name = nb::cast<std::string>(fields[2]),
                 .annotations = nb::cast<Attributes>(fields[3])};
  const DType dtype = dtype_named(tensor.info.dtype_name);
  tensor.info.dtype = dtype;
  tensor.info.element_bytes = static_cast<std::int64_t>(size_of(dtype));
  const auto place = nb::cast<nb::bytes>(fields[4]);
  tensor.dataset.assign(place.c_str(), place.size());
  return tensor;
}

class PythonTensors final : public internal::ForeignTensors {
 public:
  explicit PythonTensors(nb::object read) : read_(std::move(read)) {}

  void read(const internal::StoredTensor& tensor, const Box& box, std::span<std::byte> out,
            const ForeignFiles& files) const override {
    read_.with([&](nb::handle it) {
      const nb::object memory =
          nb::steal(PyMemoryView_FromMemory(reinterpret_cast<char*>(out.data()), std::ssize(out), PyBUF_WRITE));
      it(tensor.info.name, nb::bytes(tensor.dataset.data(), tensor.dataset.size()), box.start, box.shape, memory,
         files);
    });
  }

 private:
  Shared read_;
};

class PythonFormats final : public internal::ForeignFormats {
 public:
  [[nodiscard]] internal::ForeignContents list(const internal::ForeignPath& source,
                                               const ForeignFiles& files) const override {
    return with_formats([&](const nb::module_& formats) {
      if (!source.warning.empty()) {
        nb::module_::import_("meshckpt._log").attr("emit")("warning", lenient_text(source.warning), nb::dict());
      }
      const nb::object listed = formats.attr("list_entries")(std::string(source.format->name), source.path, files);
      internal::ForeignContents contents;
      for (const nb::handle fields : listed[0]) contents.tensors.push_back(stored_tensor(fields));
      for (const auto [name, data] : nb::cast<nb::dict>(listed[1])) {
        contents.values.emplace(nb::cast<std::string>(name), to_bytes(nb::cast<nb::bytes>(data)));
      }
      contents.skipped = nb::cast<std::vector<std::string>>(listed[2]);
      contents.metrics = nb::cast<Metrics>(listed[3]);
      return contents;
    });
  }

  [[nodiscard]] std::shared_ptr<const internal::ForeignTensors> open(
      const internal::ForeignFormat& format) const override {
    return with_formats([&](const nb::module_& formats) {
      return std::make_shared<const PythonTensors>(formats.attr("box_reader")(std::string(format.name)));
    });
  }

  [[nodiscard]] Bytes write_dcp_part(const DcpExport& what, int rank, int ranks) const override {
    return with_formats([&](const nb::module_& formats) {
      return to_bytes(nb::cast<nb::bytes>(formats.attr("dcp_writer")().attr("write_part")(&what, rank, ranks)));
    });
  }

  [[nodiscard]] std::vector<std::string> finish_dcp(const DcpExport& what,
                                                    const std::vector<Bytes>& parts) const override {
    return with_formats([&](const nb::module_& formats) {
      nb::list each;
      for (const Bytes& part : parts) each.append(from_bytes(part));
      return nb::cast<std::vector<std::string>>(formats.attr("dcp_writer")().attr("finish")(&what, each));
    });
  }
};

void bind_foreign_files(nb::module_& module) {
  const auto released = nb::call_guard<nb::gil_scoped_release>();
  nb::class_<ForeignFiles>(module, "Files")
      .def(
          "add", [](const ForeignFiles& self, const std::filesystem::path& path) { return self.add(path); }, released)
      .def("path", [](const ForeignFiles& self, std::size_t file) { return lenient_text(self.listed->at(file).path); })
      .def("size", [](const ForeignFiles& self, std::size_t file) { return self.listed->at(file).bytes; })
      .def("read", [](const ForeignFiles& self, std::uint32_t file, std::int64_t offset, const WritableBytes& out) {
        (void)self.listed->at(file);
        const nb::gil_scoped_release unlocked;
        self.read(file, offset, span_of_bytes(out));
      });
}

void bind_dcp_export(nb::module_& module) {
  nb::class_<DcpExport>(module, "DcpExport")
      .def("folder", [](const DcpExport& self) { return self.folder; })
      .def("annotations", [](const DcpExport& self) { return self.annotations; })
      .def("tensors",
           [](const DcpExport& self) {
             nb::list tensors;
             for (const TensorInfo& it : self.tensors) tensors.append(nb::make_tuple(it.name, it.shape, it.dtype_name));
             return tensors;
           })
      .def("values",
           [](const DcpExport& self) {
             nb::dict values;
             for (const auto& [name, bytes] : self.values) values[lenient_text(name)] = from_bytes(bytes);
             return values;
           })
      .def("read", [](const DcpExport& self, std::size_t tensor, std::int64_t begin, const WritableBytes& out) {
        const nb::gil_scoped_release released;
        self.read(tensor, begin, span_of_bytes(out));
      });
}

nb::tuple safetensors_header(const nb::bytes& json, std::int64_t data_bytes) {
  const auto header = internal::safetensors::parse_header({json.c_str(), json.size()}, data_bytes);
  nb::list entries;
  for (const auto& [info, offset] : header.entries) {
    entries.append(nb::make_tuple(info.name, info.shape, info.dtype_name, offset));
  }
  return nb::make_tuple(header.attributes, entries);
}

int run_command(const std::vector<nb::bytes>& arguments, bool has_mpi) {
  std::vector<std::string> texts;
  texts.reserve(arguments.size());
  std::vector<char*> pointers;
  pointers.reserve(arguments.size() + 1);
  for (const nb::bytes& it : arguments) pointers.push_back(texts.emplace_back(it.c_str(), it.size()).data());
  pointers.push_back(nullptr);
  const nb::gil_scoped_release released;
  const int status = internal::cli::run_command_line(static_cast<int>(texts.size()), pointers.data(), has_mpi);
  (void)std::fflush(nullptr);
  return status;
}

}  // namespace

void bind_formats(nb::module_& module) {
  static const PythonFormats formats;
  internal::install_foreign_formats(formats);
  bind_foreign_files(module);
  bind_dcp_export(module);
  module.def("safetensors_header", &safetensors_header);
  module.def("run_command", &run_command);
}

}  // namespace meshckpt::python
