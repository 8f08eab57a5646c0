#include "faults/job/scenarios.hpp"

#include <stdexcept>
#include <vector>

#include "faults/model.hpp"
#include "harness/hosts.hpp"

namespace meshckpt::test {
namespace {

using Steps = std::vector<std::int64_t>;
using Names = std::vector<std::string>;

template <class T>
void require_one_of(const T& found, const std::vector<T>& allowed, const std::string& what) {
  if (std::find(allowed.begin(), allowed.end(), found) != allowed.end()) return;
  throw std::runtime_error(what + ": " + ::testing::PrintToString(found) + " is none of " +
                           ::testing::PrintToString(allowed));
}

template <class T>
std::vector<T> allowed_after(Outcome outcome, const T& before, const T& after) {
  if (outcome == Outcome::unknown) return {before, after};
  return {outcome == Outcome::succeeded ? after : before};
}

struct Setting {
  const Mesh& mesh;
  std::filesystem::path folder;
  Writer writer;
  bool background;
};

/// One checkpoint, at version `before` (0 for none), which the action takes to version 2.
class Save : public Scenario {
 public:
  Save(const Setting& setting, std::int64_t before)
      : model_(setting.mesh), path_(setting.folder / "models/final"), writer_(setting.writer), before_(before) {}

  void prepare() override {
    if (before_ > 0) model_.save_as(path_, before_);
  }

  void act() override {
    save(path_, model_.at(2), {.overwrite = before_ > 0, .writer = writer_, .storage = Model::storage()});
  }

  void check(Outcome outcome) override {
    require_one_of(model_.version_in(path_), allowed_after<std::int64_t>(outcome, before_, 2), "the version");
    model_.save_as(path_, 3, writer_);
    require_one_of(model_.version_in(path_), {3}, "the version after the next save");
    require_one_of(list_directory(path_.parent_path()), {Names{"final"}}, "the folder after the next save");
    require_one_of(list_directory(path_), {Names{"part-0001.h5", "state.h5"}}, "the files of the next save");
  }

 protected:
  Model model_;
  std::filesystem::path path_;

 private:
  Writer writer_;
  std::int64_t before_;
};

class Restore final : public Save {
 public:
  explicit Restore(const Setting& setting) : Save(setting, 2) {}

  void act() override {
    restore(path_, model_.poisoned());
    require_one_of(model_.version(), {2}, "the restored version");
  }
};

/// A run folder, in which step N holds version N.
class Run : public Scenario {
 public:
  Run(const Setting& setting, std::int64_t keep_last_n)
      : mesh_(setting.mesh),
        model_(setting.mesh),
        options_{.dir = setting.folder / "run",
                 .keep_last_n = keep_last_n,
                 .background = setting.background,
                 .writer = setting.writer,
                 .storage = Model::storage()} {}

  void check(Outcome outcome) override {
    Checkpointer reader(mesh_, {.dir = options_.dir, .read_only = true});
    const Steps steps = reader.steps();
    require_one_of(steps, allowed_steps(outcome), "the steps");
    for (const std::int64_t step : steps) require_whole(reader, step);

    // A job that has survived goes on with the Checkpointer that it has, and tries the step that failed again.
    if (!writer_) writer_.emplace(mesh_, options_);
    for (std::int64_t step = steps.back() + 1; step <= steps.back() + options_.keep_last_n; ++step) save_step(step);
    require_whole(*writer_, steps.back() + options_.keep_last_n);
    Names expected = {".writer"};
    for (const std::int64_t step : writer_->steps()) expected.push_back(writer_->path(step).filename());
    writer_->close();
    require_one_of(list_directory(options_.dir), {expected}, "the folder after the next saves");
    require_one_of(std::ssize(expected) - 1, {options_.keep_last_n}, "the number of steps after the next saves");
  }

 protected:
  [[nodiscard]] virtual std::vector<Steps> allowed_steps(Outcome outcome) const = 0;

  void save_step(std::int64_t step) {
    require_one_of(writer_->save(step, model_.at(step)), {true}, "whether the step was saved");
    writer_->wait();
  }

  void save_steps_up_to(std::int64_t last) {
    writer_.emplace(mesh_, options_);
    for (std::int64_t step = 1; step <= last; ++step) save_step(step);
  }

  void require_whole(Checkpointer& checkpointer, std::int64_t step) {
    checkpointer.restore(model_.poisoned(), {.step = step});
    require_one_of(model_.version(), {step}, "the version of a step");
  }

  const Mesh& mesh_;
  Model model_;
  CheckpointerOptions options_;
  std::optional<Checkpointer> writer_;
};

/// Saves a step, and deletes the only other one.
class Step final : public Run {
 public:
  explicit Step(const Setting& setting) : Run(setting, 1) {}

  void prepare() override { save_steps_up_to(1); }
  void act() override { save_step(2); }

 private:
  [[nodiscard]] std::vector<Steps> allowed_steps(Outcome outcome) const override {
    std::vector<Steps> allowed = allowed_after<Steps>(outcome, {1}, {2});
    if (outcome != Outcome::failed) allowed.push_back({1, 2});
    return allowed;
  }
};

/// Takes a run over from a job that died in a save, and restores. No passing failure may make it fall back.
class Resume final : public Run {
 public:
  explicit Resume(const Setting& setting) : Run(setting, 2) {}

  void prepare() override {
    save_steps_up_to(2);
    writer_.reset();
    on_rank_zero([&] { std::filesystem::create_directory(options_.dir / "step_00000003.partial-0123456789abcdef"); });
  }

  void act() override {
    writer_.emplace(mesh_, options_);
    require_one_of(writer_->restore(model_.poisoned()).value_or(0), {2}, "the restored step");
    require_one_of(model_.version(), {2}, "the restored version");
  }

 private:
  [[nodiscard]] std::vector<Steps> allowed_steps(Outcome /*outcome*/) const override { return {{1, 2}}; }
};

class RollBack final : public Run {
 public:
  explicit RollBack(const Setting& setting) : Run(setting, 3) {}

  void prepare() override { save_steps_up_to(3); }
  void act() override { writer_->roll_back(1); }

 private:
  [[nodiscard]] std::vector<Steps> allowed_steps(Outcome outcome) const override {
    return allowed_after<Steps>(outcome == Outcome::failed ? Outcome::unknown : outcome, {1, 2, 3}, {1});
  }
};

/// A run with step 1 in both tiers and step 2 on the hosts alone, of which each rank pretends to be one.
class LocalRun : public Scenario {
 public:
  explicit LocalRun(const Setting& setting)
      : mesh_(setting.mesh),
        model_(setting.mesh),
        options_{.dir = setting.folder / "run",
                 .save_policy = at_steps({1}),
                 .keep_last_n = keep_all,
                 .background = setting.background,
                 .writer = setting.writer,
                 .storage = Model::storage(),
                 .local = {.dir = setting.folder / "hosts" / std::to_string(rank()), .keep_last_n = 1}} {
    pretend_hosts(mesh_, {0, 1, 2});
  }

  void prepare() override {
    std::filesystem::create_directories(options_.local.dir);
    writer_.emplace(mesh_, options_);
    for (const std::int64_t step : {1, 2}) writer_->save(step, model_.at(step));
    writer_->wait();
  }

  void check(Outcome outcome) override {
    CheckpointerOptions reading = options_;
    reading.read_only = true;
    const std::int64_t newest = Checkpointer(mesh_, reading).restore(model_.poisoned()).value_or(0);
    require_one_of(newest, allowed_steps(outcome), "the newest step");
    require_one_of(model_.version(), {newest}, "its version");

    if (!writer_) writer_.emplace(mesh_, options_);
    writer_->restore(model_.poisoned());
    writer_->save(newest + 1, model_.at(newest + 1));
    writer_->close();
    require_one_of(model_.version_in(writer_->path(newest + 1)), {newest + 1}, "the version of the next step, drained");
    for (const auto& entry : std::filesystem::recursive_directory_iterator(options_.local.dir)) {
      if (entry.is_regular_file()) throw std::runtime_error(entry.path().string() + " is left after close");
    }
  }

 protected:
  [[nodiscard]] virtual Steps allowed_steps(Outcome /*outcome*/) const { return {2}; }

  void die() {
    writer_->abandon();
    writer_.reset();
  }

  const Mesh& mesh_;
  Model model_;
  CheckpointerOptions options_;
  std::optional<Checkpointer> writer_;
};

/// Saves a local step in place of the only other one. No fault may make that throw.
class LocalStep final : public LocalRun {
 public:
  using LocalRun::LocalRun;

  void act() override {
    if (const auto error = error_of([this] {
          writer_->save(3, model_.at(3));
          writer_->wait();
        })) {
      throw std::runtime_error(std::string("a local save has thrown: ") + error->what());
    }
  }

 private:
  /// The files of a dropped step stay if the storage refuses to take them back.
  [[nodiscard]] Steps allowed_steps(Outcome outcome) const override {
    return outcome == Outcome::succeeded && writer_->last_local_report()->step == 3 ? Steps{3} : Steps{2, 3};
  }
};

/// Takes a run over, restores its local step, and saves the next in both tiers. No fault of one host may cost a step.
class LocalResume final : public LocalRun {
 public:
  using LocalRun::LocalRun;

  void prepare() override {
    LocalRun::prepare();
    die();
  }

  void act() override {
    writer_.emplace(mesh_, options_);
    require_one_of(writer_->restore(model_.poisoned()).value_or(0), {2}, "the restored step");
    require_one_of(model_.version(), {2}, "the restored version");
    writer_->save(3, model_.at(3), {.force = true});
    writer_->wait();
  }

 private:
  [[nodiscard]] Steps allowed_steps(Outcome outcome) const override {
    return outcome == Outcome::succeeded ? Steps{3} : Steps{2, 3};
  }
};

class Drain final : public LocalRun {
 public:
  using LocalRun::LocalRun;

  void act() override { std::exchange(writer_, std::nullopt)->close(); }

  void check(Outcome outcome) override {
    const std::int64_t drained = model_.version_in(options_.dir / "step_00000002");
    require_one_of(drained, outcome == Outcome::succeeded ? Steps{2} : Steps{0, 2}, "the drained version");
    LocalRun::check(outcome);
  }
};

}  // namespace

std::unique_ptr<Scenario> make_scenario(const std::string& action, const std::string& mode, const Mesh& mesh,
                                        const std::filesystem::path& folder) {
  const Setting setting{mesh, folder, mode == "collective" ? Writer::collective : Writer::direct, mode == "background"};
  if (action == "save") return std::make_unique<Save>(setting, 0);
  if (action == "overwrite") return std::make_unique<Save>(setting, 1);
  if (action == "restore") return std::make_unique<Restore>(setting);
  if (action == "step") return std::make_unique<Step>(setting);
  if (action == "resume") return std::make_unique<Resume>(setting);
  if (action == "roll_back") return std::make_unique<RollBack>(setting);
  if (action == "local_step") return std::make_unique<LocalStep>(setting);
  if (action == "local_resume") return std::make_unique<LocalResume>(setting);
  if (action == "drain") return std::make_unique<Drain>(setting);
  throw std::invalid_argument("there is no action " + action);
}

}  // namespace meshckpt::test
