#include "meshckpt/checkpointer.hpp"

#include <algorithm>

#include "manager/manager.hpp"

namespace meshckpt {

Checkpointer::Checkpointer(const Mesh& mesh, const CheckpointerOptions& options)
    : manager_(std::make_shared<internal::Manager>(mesh, options)) {}

Checkpointer::Checkpointer(Checkpointer&& other) noexcept = default;

Checkpointer& Checkpointer::operator=(Checkpointer&& other) noexcept {
  if (manager_ && this != &other) manager_->end();
  manager_ = std::move(other.manager_);
  return *this;
}

Checkpointer::~Checkpointer() {
  if (manager_) manager_->end();
}

void Checkpointer::prepare(const State& state) {
  manager_->prepare([&]() -> const State& { return state; });
}

void Checkpointer::prepare(const std::function<State()>& make_state) {
  std::optional<State> state;
  manager_->prepare([&]() -> const State& { return state.emplace(make_state()); });
}

bool Checkpointer::save(std::int64_t step, const State& state, const StepOptions& options) {
  return manager_->save(
      step, [&]() -> const State& { return state; }, options);
}

bool Checkpointer::save(std::int64_t step, const std::function<State()>& make_state, const StepOptions& options) {
  std::optional<State> state;
  return manager_->save(
      step, [&]() -> const State& { return state.emplace(make_state()); }, options);
}

std::optional<std::int64_t> Checkpointer::restore(const State& state, const RestoreOptions& options) {
  return restore([&](const std::filesystem::path&) { return state; }, options);
}

std::optional<std::int64_t> Checkpointer::restore(const std::function<State(const std::filesystem::path&)>& make_state,
                                                  const RestoreOptions& options) {
  return manager_->restore(make_state, options);
}

void Checkpointer::roll_back(std::int64_t step) {
  manager_->roll_back(step);
}

std::vector<std::int64_t> Checkpointer::steps() const {
  return manager_->run().steps();
}

std::optional<std::int64_t> Checkpointer::latest_step() const {
  const std::vector<std::int64_t> all = steps();
  return all.empty() ? std::nullopt : std::optional(all.back());
}

std::vector<std::int64_t> Checkpointer::local_steps() const {
  return manager_->local_steps();
}

std::optional<std::int64_t> Checkpointer::best_step(const std::string& metric, Better better) const {
  return manager_->run().best_step(metric, better);
}

std::filesystem::path Checkpointer::path(std::int64_t step) const {
  return manager_->run().path(step);
}

std::optional<std::int64_t> Checkpointer::wait_for_step(std::optional<std::int64_t> after,
                                                        std::chrono::duration<double> timeout) const {
  return manager_->run().wait_for_step(after, timeout);
}

std::optional<std::int64_t> Checkpointer::restore_next(const State& state, std::chrono::duration<double> timeout,
                                                       const RestoreOptions& options) {
  return restore_next([&](const std::filesystem::path&) { return state; }, timeout, options);
}

std::optional<std::int64_t> Checkpointer::restore_next(
    const std::function<State(const std::filesystem::path&)>& make_state, std::chrono::duration<double> timeout,
    const RestoreOptions& options) {
  return manager_->restore_next(make_state, timeout, options);
}

void Checkpointer::wait_until_staged() const {
  for (const std::shared_future<void>& staged : manager_->stagings()) staged.wait();
}

bool Checkpointer::staged() const {
  return std::ranges::all_of(manager_->stagings(), [](const std::shared_future<void>& staged) {
    return staged.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  });
}

bool Checkpointer::poll() {
  return manager_->poll();
}

void Checkpointer::wait() {
  manager_->wait();
}

void Checkpointer::request_preemption() const noexcept {
  manager_->preemption().request();
}

bool Checkpointer::preempted() const noexcept {
  return manager_->preempted();
}

std::optional<StepReport> Checkpointer::last_report() const {
  return manager_->last_report();
}

std::optional<RestoreReport> Checkpointer::last_restore_report() const {
  return manager_->last_restore_report();
}

std::optional<StepReport> Checkpointer::last_local_report() const {
  return manager_->last_local_report();
}

void Checkpointer::close() {
  manager_->close();
}

void Checkpointer::abandon() noexcept {
  manager_->abandon();
}

}  // namespace meshckpt
