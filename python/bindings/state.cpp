#include <cstdint>

#include "handles.hpp"

namespace meshckpt::python {
namespace {

using FeedId = std::optional<std::int64_t>;

void add_tensor(StateHandle& self, std::string name, const TensorHandle& tensor) {
  self.state.add(std::move(name), tensor.tensor);
  self.exports.insert(self.exports.end(), tensor.exports.begin(), tensor.exports.end());
  self.owners.push_back(tensor.owner);
  self.prevents_donation = self.prevents_donation || tensor.prevents_donation;
}

/// Named tensors that are kept from save to save. They keep no memory in place.
struct Tensors {
  std::vector<std::pair<std::string, Tensor>> named;
};

void add_tensors(StateHandle& self, const Tensors& tensors, nb::object owners) {
  for (const auto& [name, tensor] : tensors.named) self.state.add(name, tensor);
  self.owners.push_back(std::move(owners));
}

void add_value(StateHandle& self, const std::string& name, nb::handle object) {
  Value& value = self.values[name] = to_value(object);
  self.state.add(name, &value);
}

void add_values(StateHandle& self, const std::vector<std::string>& names, nb::handle object) {
  const Value& value = self.values[names.at(0)] = to_value(object);
  for (const std::string& name : names) self.state.add(name, &value);
}

void add_bytes(StateHandle& self, const std::string& name, FeedId feed, const nb::bytes& bytes) {
  Slot& slot = self.slots[{name, feed}];
  slot.bytes = to_bytes(bytes);
  if (feed) {
    self.state.add_feed(name, *feed, slot);
  } else {
    self.state.add_per_rank(name, slot);
  }
}

nb::object restored_bytes(const StateHandle& self, const std::string& name, FeedId feed) {
  const Slot& slot = self.slots.at({name, feed});
  if (!slot.by_rank) return slot.restored ? nb::object(from_bytes(slot.bytes)) : nb::none();
  nb::dict by_rank;
  for (const auto& [rank, bytes] : *slot.by_rank) by_rank[nb::int_(rank)] = from_bytes(bytes);
  return by_rank;
}

}  // namespace

void bind_state(nb::module_& module) {
  nb::class_<Tensors>(module, "Tensors")
      .def(nb::init<>())
      .def("add_tensor", [](Tensors& self, std::string name, const TensorHandle& it) {
        self.named.emplace_back(std::move(name), it.tensor);
      });
  nb::class_<StateHandle>(module, "State")
      .def(nb::init<const MeshHandle&>())
      .def_ro("prevents_donation", &StateHandle::prevents_donation)
      .def("add_tensor", &add_tensor)
      .def("add_tensors", &add_tensors)
      .def("add_value", &add_value, nb::arg(), nb::arg().none())
      .def("add_values", &add_values, nb::arg(), nb::arg().none())
      .def("add_bytes", &add_bytes, nb::arg(), nb::arg().none(), nb::arg())
      .def("value", [](const StateHandle& self, const std::string& name) { return from_value(self.values.at(name)); })
      .def("restored_bytes", &restored_bytes, nb::arg(), nb::arg().none());
}

}  // namespace meshckpt::python
