#include <algorithm>
#include <cstdint>

#include "handles.hpp"

namespace meshckpt::python {
namespace {

nb::tuple slice_fields(const Slice& slice) {
  return nb::make_tuple(slice.full_shape, slice.box.start, slice.box.shape);
}

/// (dtype, shape, bytes as a NumPy array), without a copy.
nb::tuple array_fields(Array value) {
  auto* array = new Array(std::move(value));
  const nb::capsule owner(array, [](void* owned) noexcept { delete static_cast<Array*>(owned); });
  const nb::ndarray<nb::numpy, std::uint8_t> bytes(array->bytes().data(), {array->bytes().size()}, owner);
  return nb::make_tuple(std::string(to_string(array->dtype())), array->shape(), bytes);
}

Array array_from(const nb::object& fields) {
  Array array(dtype_named(nb::cast<std::string>(fields[0])), nb::cast<Shape>(fields[1]));
  const auto bytes = nb::cast<nb::ndarray<const std::uint8_t, nb::c_contig, nb::device::cpu>>(fields[2]);
  if (bytes.size() != array.bytes().size()) throw Error(ErrorCode::internal, "an array's bytes do not fit its shape");
  std::ranges::copy(std::as_bytes(std::span(bytes.data(), bytes.size())), array.bytes().begin());
  return array;
}

/// Calls a `_CallbackBridge` of the package, which calls the user's `ReshardCallback`.
class PythonCallback final : public ReshardCallback {
 public:
  explicit PythonCallback(nb::object bridge) : bridge_(std::move(bridge)) {}

  [[nodiscard]] std::optional<std::string> object_name() const override {
    return bridge_.with([](nb::handle it) { return nb::cast<std::optional<std::string>>(it.attr("object_name")()); });
  }

  [[nodiscard]] std::vector<RestoreInput> update_restore_inputs(const std::string& key,
                                                                const Slice& slice) const override {
    return bridge_.with([&](nb::handle it) {
      std::vector<RestoreInput> inputs;
      for (const nb::handle input : it.attr("inputs")(key, slice_fields(slice))) {
        const Box box = {nb::cast<Shape>(input[2]), nb::cast<Shape>(input[3])};
        inputs.push_back({nb::cast<std::string>(input[0]), {nb::cast<Shape>(input[1]), box}});
      }
      return inputs;
    });
  }

  [[nodiscard]] Array reshard(std::vector<Array> values, const Slice& slice) const override {
    return bridge_.with([&](nb::handle it) {
      nb::list arrays;
      for (Array& value : values) arrays.append(array_fields(std::move(value)));
      return array_from(it.attr("reshard")(arrays, slice_fields(slice)));
    });
  }

 private:
  Shared bridge_;
};

/// Calls an `_AdapterBridge` of the package, which calls the user's `CheckpointAdapter`.
class PythonAdapter final : public CheckpointAdapter {
 public:
  explicit PythonAdapter(nb::object bridge) : bridge_(std::move(bridge)) {}

  [[nodiscard]] bool is_applicable(const Reader& checkpoint) const override {
    return bridge_.with([&](nb::handle it) { return nb::cast<bool>(it.attr("is_applicable")(Reader(checkpoint))); });
  }

  [[nodiscard]] Adapter create_from_checkpoint(const Reader& checkpoint) const override {
    return bridge_.with([&](nb::handle it) {
      const nb::object created = it.attr("create")(Reader(checkpoint));
      return created.is_none() ? nullptr : nb::cast<const AdapterHandle&>(created).adapter;
    });
  }

  [[nodiscard]] std::shared_ptr<const ReshardCallback> get_reshard_callback(const std::string& name) const override {
    return bridge_.with([&](nb::handle it) -> std::shared_ptr<const ReshardCallback> {
      nb::object callback = it.attr("callback")(name);
      return callback.is_none() ? nullptr : std::make_shared<PythonCallback>(std::move(callback));
    });
  }

 private:
  Shared bridge_;
};

TableStacking stacking_from(nb::handle it) {
  const auto number = [](nb::handle object, const char* name) { return nb::cast<std::int64_t>(object.attr(name)); };
  TableStacking stacking = {number(it, "shards"), number(it, "rows_per_shard"), number(it, "columns")};
  for (const nb::handle table : nb::object(it.attr("tables"))) {
    stacking.tables.push_back({nb::cast<std::string>(table.attr("name")), number(table, "rows"),
                               number(table, "columns"), number(table, "offset"), number(table, "rotation")});
  }
  return stacking;
}

nb::tuple stacking_fields(const TableStacking& stacking) {
  nb::list tables;
  for (const StackedTable& it : stacking.tables) {
    tables.append(nb::make_tuple(it.name, it.rows, it.columns, it.offset, it.rotation));
  }
  return nb::make_tuple(stacking.shards, stacking.rows_per_shard, stacking.columns, tables);
}

void bind_stacking(nb::module_& module) {
  module.def("pack_stacking", [](nb::handle it) {
    const TableStacking loose = stacking_from(it);
    return stacking_fields(TableStacking::pack(loose.shards, loose.tables));
  });
  module.def("stacking_shape", [](nb::handle it) { return stacking_from(it).shape(); });
  module.def("stored_stacking", [](const Reader& reader, const std::string& name) -> nb::object {
    const std::optional<TableStacking> stacking = TableStacking::of(reader.tensor(name));
    return stacking ? nb::object(stacking_fields(*stacking)) : nb::none();
  });
  module.def("with_stacking", [](const TensorHandle& stack, nb::handle it) {
    return TensorHandle{stacking_from(it).annotate(stack.tensor), stack.exports};
  });
}

template <class... Args>
auto handle_of(Adapter (*make)(Args...)) {
  return [make](Args... args) { return AdapterHandle{make(std::move(args)...)}; };
}

AdapterHandle resize_adapter(std::string pattern, std::optional<std::pair<int, std::int64_t>> to, bool keep) {
  const auto padding = keep ? adapters::Padding::keep : adapters::Padding::zeros;
  if (!to) return {adapters::resize(std::move(pattern), padding)};
  return {adapters::resize(std::move(pattern), to->first, to->second, padding)};
}

AdapterHandle restack_adapter(const nb::dict& given) {
  std::map<std::string, TableStacking> stacks;
  for (const auto [name, stacking] : given) stacks[nb::cast<std::string>(name)] = stacking_from(stacking);
  return {adapters::restack_tables(std::move(stacks))};
}

AdapterHandle chain_adapter(const std::vector<AdapterHandle>& handles) {
  return {adapters::chain(adapters_of(handles))};
}

nb::list preview_fields(const Reader& source, const std::vector<AdapterHandle>& handles) {
  nb::list entries;
  for (const adapters::Entry& it : adapters::preview(source, adapters_of(handles))) {
    entries.append(nb::make_tuple(it.name, it.is_tensor, it.shape, it.stored_names));
  }
  return entries;
}

}  // namespace

void bind_adapters(nb::module_& module) {
  bind_stacking(module);
  module.def("preview", &preview_fields);
  nb::class_<AdapterHandle>(module, "Adapter")
      .def_static("custom", [](nb::object it) { return AdapterHandle{std::make_shared<PythonAdapter>(std::move(it))}; })
      .def_static("rename", handle_of(adapters::rename))
      .def_static("copy", handle_of(adapters::copy))
      .def_static("drop", handle_of(adapters::drop))
      .def_static("resize", &resize_adapter, nb::arg(), nb::arg().none(), nb::arg())
      .def_static("concatenate", handle_of(adapters::concatenate))
      .def_static("split", handle_of(adapters::split))
      .def_static("stack", handle_of(adapters::stack))
      .def_static("unstack", handle_of(adapters::unstack))
      .def_static("transpose", handle_of(adapters::transpose))
      .def_static("restack_tables", &restack_adapter)
      .def_static("chain", &chain_adapter)
      .def_static("with_slots", [](const AdapterHandle& it, std::string variables, std::vector<std::string> slots) {
        return AdapterHandle{adapters::with_slots(it.adapter, std::move(variables), std::move(slots))};
      });
}

}  // namespace meshckpt::python
