#include <cstdint>

#include "handles.hpp"

namespace meshckpt::python {
namespace {

using FeedId = std::optional<std::int64_t>;

void add_tensor(StateHandle& self, std::string name, const TensorHandle& tensor) {
  self.state.add(std::move(name), tensor.tensor);
  self.exports.insert(self.exports.end(), tensor.exports.begin(), tensor.exports.end());
  self.prevents_donation = self.prevents_donation || tensor.prevents_donation;
}

void add_value(StateHandle& self, const std::string& name, nb::handle object) {
  Value& value = self.values[name] = to_value(object);
  self.state.add(name, &value);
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
  nb::class_<StateHandle>(module, "State")
      .def(nb::init<const MeshHandle&>())
      .def_ro("prevents_donation", &StateHandle::prevents_donation)
      .def("add_tensor", &add_tensor)
      .def("add_value", &add_value, nb::arg(), nb::arg().none())
      .def("add_bytes", &add_bytes, nb::arg(), nb::arg().none(), nb::arg())
      .def("value", [](const StateHandle& self, const std::string& name) { return from_value(self.values.at(name)); })
      .def("restored_bytes", &restored_bytes, nb::arg(), nb::arg().none());
}

}  // namespace meshckpt::python
