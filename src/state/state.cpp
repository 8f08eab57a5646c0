#include "meshckpt/state.hpp"

#include <algorithm>
#include <utility>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "state/entries.hpp"
#include "state/tensor_spec.hpp"

namespace meshckpt {

using internal::StateEntries;

namespace {

void check_entry_name(const std::string& name) {
  if (name.empty()) internal::fail(ErrorCode::invalid_argument, "an entry's name is empty");
  if (name.size() > internal::max_name_bytes) {
    internal::fail(ErrorCode::invalid_argument, "the name has {} bytes, and the most is {}", name.size(),
                   internal::max_name_bytes);
  }
  if (!internal::is_utf8(name)) internal::fail(ErrorCode::invalid_argument, "the name is not UTF-8 text");
}

void check_name_is_new(const StateEntries& entries, const std::string& name) {
  check_entry_name(name);
  if (entries.tensors.contains(name) || entries.values.contains(name) || entries.per_rank.contains(name) ||
      entries.feeds.contains(name)) {
    internal::fail(ErrorCode::invalid_argument, "the name is added twice");
  }
}

std::string subject_for(const std::string& name) {
  constexpr std::size_t bytes_shown = 80;
  if (name.size() <= internal::max_name_bytes) return internal::printable(name);
  return internal::printable(name.substr(0, bytes_shown)) + "...";
}

const StateEntries& moved_from_entries() {
  static const StateEntries entries = [] {
    StateEntries refused;
    refused.problem = Error(ErrorCode::invalid_argument, "the state has been moved from");
    return refused;
  }();
  return entries;
}

/// Runs `add`, and keeps the first thing that it throws for the next collective call.
template <class Add>
void add_or_record(StateEntries* entries, const std::string& name, Add add) {
  if (entries == nullptr) return;
  try {
    add();
  } catch (...) {
    const Error error = internal::current_error();
    if (!entries->problem) entries->problem = Error(error.code(), error.cause(), subject_for(name));
  }
}

void add_variable(StateEntries* entries, std::string name, const internal::Variable& variable) {
  add_or_record(entries, name, [&] {
    check_name_is_new(*entries, name);
    if (internal::is_null(variable)) internal::fail(ErrorCode::invalid_argument, "the variable is a null pointer");
    entries->values.emplace(std::move(name), variable);
  });
}

}  // namespace

const StateEntries& StateEntries::of(const State& state) {
  return state.entries_ ? *state.entries_ : moved_from_entries();
}

void Savable::set_states(const std::map<int, Bytes>& /*state_by_rank*/) {
  internal::fail(ErrorCode::unsupported, "OnResize::read_all needs a Savable that overrides set_states");
}

State::State(Mesh mesh) : mesh_(std::move(mesh)), entries_(std::make_unique<StateEntries>()) {}

State::State(const State& other)
    : mesh_(other.mesh_), entries_(std::make_unique<StateEntries>(StateEntries::of(other))) {}

State& State::operator=(const State& other) {
  if (this != &other) *this = State(other);
  return *this;
}

// The mesh is copied, so that a state which has been moved from can still fail a collective call on all ranks.
// NOLINTNEXTLINE(performance-move-constructor-init)
State::State(State&& other) noexcept : mesh_(other.mesh_), entries_(std::move(other.entries_)) {}

State& State::operator=(State&& other) noexcept {
  mesh_ = other.mesh_;
  entries_ = std::move(other.entries_);
  return *this;
}

State::~State() = default;

State& State::add(std::string name, const Tensor& tensor) {
  add_or_record(entries_.get(), name, [&] {
    check_name_is_new(*entries_, name);
    internal::TensorEntry entry = internal::make_entry(tensor, mesh_);
    entries_->tensors.emplace(std::move(name), std::move(entry));
  });
  return *this;
}

State& State::add(std::string name, ValuePointer value) {
  add_variable(entries_.get(), std::move(name), value);
  return *this;
}

State& State::add_number(std::string name, DType dtype, Buffer number) {
  add_variable(entries_.get(), std::move(name), internal::NumberVariable{dtype, number});
  return *this;
}

State& State::add_per_rank(std::string name, Savable& object) {
  add_or_record(entries_.get(), name, [&] {
    check_name_is_new(*entries_, name);
    entries_->per_rank.emplace(std::move(name), &object);
  });
  return *this;
}

State& State::add_feed(std::string name, std::int64_t feed_id, Savable& object) {
  add_or_record(entries_.get(), name, [&] {
    if (!entries_->feeds.contains(name)) check_name_is_new(*entries_, name);
    // A name that is there already is not moved from, so the message can still give it.
    if (!entries_->feeds[std::move(name)].emplace(feed_id, &object).second) {
      internal::fail(ErrorCode::invalid_argument, "feed {} is added twice", feed_id);
    }
  });
  return *this;
}

void State::check() const {
  if (const auto& problem = StateEntries::of(*this).problem) throw Error(*problem);
}

const Mesh& State::mesh() const noexcept {
  return mesh_;
}

std::vector<std::string> State::names() const {
  std::vector<std::string> names;
  const auto merge = [&names](const auto& by_name) {
    const auto sorted = std::ssize(names);
    for (const auto& entry : by_name) names.push_back(entry.first);
    std::inplace_merge(names.begin(), names.begin() + sorted, names.end());
  };
  const StateEntries& entries = StateEntries::of(*this);
  merge(entries.tensors);
  merge(entries.values);
  merge(entries.per_rank);
  merge(entries.feeds);
  return names;
}

}  // namespace meshckpt
