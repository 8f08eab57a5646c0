#include <cstdint>

#include "blocking.hpp"
#include "handles.hpp"
#include "storage/read/reader_access.hpp"

namespace meshckpt::python {
namespace {

nb::dict lenient_attributes(const Attributes& attributes) {
  nb::dict result;
  for (const auto& [key, value] : attributes) result[lenient_text(key)] = lenient_text(value);
  return result;
}

nb::tuple metadata_fields(const Reader& self) {
  const Metadata& it = self.metadata();
  const double time = std::chrono::duration<double>(it.time.time_since_epoch()).count();
  return nb::make_tuple(it.format_version, it.step, time, it.ranks, it.metrics, lenient_attributes(it.attributes));
}

nb::list tensor_fields(const Reader& self) {
  nb::list tensors;
  for (const TensorInfo& it : self.tensors()) {
    const std::string original = it.original_dtype ? std::string(to_string(*it.original_dtype)) : it.dtype_name;
    tensors.append(
        nb::make_tuple(it.name, it.shape, it.dtype_name, original, it.bytes(), lenient_attributes(it.annotations)));
  }
  return tensors;
}

void read_box(const Reader& self, const std::string& name, const Shape& start, const Shape& shape,
              const nb::ndarray<std::uint8_t, nb::c_contig, nb::device::cpu>& out) {
  const nb::gil_scoped_release released;
  self.read(name, {start, shape}, std::as_writable_bytes(std::span(out.data(), out.size())));
}

template <class Key>
nb::dict blobs_by_key(const std::map<Key, Bytes>& blobs) {
  nb::dict result;
  for (const auto& [key, bytes] : blobs) result[nb::int_(key)] = from_bytes(bytes);
  return result;
}

}  // namespace

void bind_reader(nb::module_& module) {
  using Path = std::filesystem::path;
  nb::class_<Reader>(module, "Reader")
      .def_static("open", [](const Path& path) { return blocking(1, [&] { return Reader(path); }); })
      .def_static(
          "open_together",
          [](const MeshHandle& mesh, const Path& path, bool reads_all_blobs) {
            return blocking(mesh.mesh->size(),
                            [&] { return internal::ReaderAccess::together(*mesh.mesh, path, reads_all_blobs); });
          },
          nb::arg(), nb::arg(), nb::arg("reads_all_blobs") = true)
      .def("metadata", &metadata_fields)
      .def("tensors", &tensor_fields)
      .def("read", &read_box)
      .def("value_names", &Reader::value_names)
      .def("value", [](const Reader& self,
                       const std::string& name) { return from_value(blocking(1, [&] { return self.value(name); })); })
      .def("per_rank_names", &Reader::per_rank_names)
      .def("per_rank",
           [](const Reader& self, const std::string& name) {
             return blobs_by_key(blocking(1, [&] { return self.per_rank(name); }));
           })
      .def("feed_names", &Reader::feed_names)
      .def("feeds", [](const Reader& self,
                       const std::string& name) { return blobs_by_key(blocking(1, [&] { return self.feeds(name); })); })
      .def("first_feed",
           [](const Reader& self, const std::string& name) {
             return from_bytes(blocking(1, [&] { return internal::ReaderAccess::first_feed(self, name); }));
           })
      .def("skipped", &Reader::skipped);
}

}  // namespace meshckpt::python
