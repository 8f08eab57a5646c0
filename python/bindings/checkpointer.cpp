#include <chrono>
#include <cstdint>

#include "blocking.hpp"
#include "handles.hpp"
#include "manager/manager.hpp"
#include "options.hpp"

namespace meshckpt::python {
namespace {

using Seconds = std::chrono::duration<double>;
using Step = std::optional<std::int64_t>;

/// The library's options, and the one that only Python has.
struct OpenOptions {
  CheckpointerOptions common;
  std::filesystem::path start_from;
};

struct CheckpointerHandle {
  Owned<Checkpointer> it;
  int ranks = 1;
};

Better better_of(bool higher) {
  return higher ? Better::higher : Better::lower;
}

SavePolicy python_policy(nb::object wanted) {
  return save_when([shared = Shared(std::move(wanted))](std::int64_t step, const Metrics& metrics) {
    return shared.with([&](nb::handle it) { return static_cast<bool>(nb::bool_(it(step, metrics))); });
  });
}

void bind_policies(nb::module_& module) {
  nb::class_<SavePolicy>(module, "SavePolicy")
      .def_static("every_n_steps", &every_n_steps)
      .def_static("every_n_steps_and_last", &every_n_steps_and_last)
      .def_static("at_steps", &at_steps)
      .def_static("every_n_seconds", &every_n_seconds)
      .def_static("best_metric",
                  [](std::string name, bool higher) { return best_metric(std::move(name), better_of(higher)); })
      .def_static("save_when", &python_policy)
      .def_static("any_of", &any_of);
}

void read_retention(Keywords& keywords, CheckpointerOptions& options) {
  keywords.read("keep_last_n", options.keep_last_n);
  keywords.read("keep_every_n_steps", options.keep_every_n_steps);
  keywords.read("keep_period", options.keep_period);
  keywords.read("keep_every_n_seconds", options.keep_every_n_seconds);
  nb::dict best;
  keywords.read("keep_best", best);
  Keywords rule(best);
  rule.read("n", options.keep_best.n);
  rule.read("metric", options.keep_best.metric);
  rule.choose("better", options.keep_best.better, {"lower", "higher"});
}

void read_hooks(Keywords& keywords, CheckpointerOptions& options) {
  if (nb::object given = keywords.take("on_durable"); !given.is_none()) {
    if (PyCallable_Check(given.ptr()) == 0) Keywords::refuse("on_durable", given, "; it is a function");
    if (nb::bool_(nb::module_::import_("inspect").attr("iscoroutinefunction")(given))) {
      Keywords::refuse("on_durable", given, "; it is a plain function, since nothing would await it");
    }
    options.on_durable = [hook = Shared(std::move(given))](std::int64_t step, const std::filesystem::path& path) {
      hook.with([&](nb::handle it) { it(step, path); });
    };
  }
  std::vector<std::filesystem::path> words;
  keywords.read("on_durable_command", words, "; it is a list of a program and its arguments");
  options.on_durable_command.assign(words.begin(), words.end());
}

LocalOptions read_local(Keywords& keywords) {
  LocalOptions local;
  const nb::object given = keywords.take("local");
  if (given.is_none()) return local;
  const std::string advice = "; it is a dict with a dir and a save_policy";
  if (!nb::isinstance<nb::dict>(given)) Keywords::refuse("local", given, advice);
  Keywords tier(nb::borrow<nb::dict>(given));
  tier.read("dir", local.dir);
  tier.read("save_policy", local.save_policy);
  tier.read("copies", local.copies);
  tier.read("keep_last_n", local.keep_last_n);
  tier.finish();
  if (local.dir.empty()) Keywords::refuse("local", given, advice);
  return local;
}

void make_checkpointer_options(OpenOptions* self, const std::filesystem::path& dir, const nb::dict& given) {
  CheckpointerOptions options = {.dir = dir};
  Keywords keywords(given);
  keywords.read("save_policy", options.save_policy);
  read_retention(keywords, options);
  keywords.read("background", options.background);
  keywords.read("borrow", options.borrow);
  keywords.read("max_staging_bytes", options.max_staging_bytes);
  read_writing(keywords, options.writer, options.check_replicas, options.storage);
  keywords.read("read_only", options.read_only);
  keywords.read("handle_signals", options.handle_signals);
  std::optional<double> preempt_at;
  keywords.read("preempt_at", preempt_at);
  if (preempt_at) {
    using Clock = std::chrono::system_clock;
    const double latest = Seconds(Clock::duration::max()).count() / 2;
    options.preempt_at = Clock::time_point(std::chrono::duration_cast<Clock::duration>(
        Seconds(*preempt_at < latest ? std::max(*preempt_at, 0.0) : latest)));
  }
  keywords.read("agreement_lag", options.agreement_lag);
  keywords.read("rewrite_frozen_every", options.rewrite_frozen_every);
  read_hooks(keywords, options);
  options.local = read_local(keywords);
  std::filesystem::path start_from;
  keywords.read("start_from", start_from, "; it is a path");
  nb::dict start_options;  // the package reads them
  keywords.read("start_options", start_options, "; it is a dict of restore options");
  keywords.finish();
  new (self) OpenOptions{std::move(options), std::move(start_from)};
}

void make_checkpointer(CheckpointerHandle* self, const MeshHandle& mesh, const OpenOptions& options) {
  const int ranks = mesh.mesh->size();
  auto made = blocking(ranks, [&] {
    auto manager = std::make_shared<internal::Manager>(*mesh.mesh, options.common, options.start_from);
    return Owned<Checkpointer>(new Checkpointer(internal::Manager::wrap(std::move(manager))));
  });
  new (self) CheckpointerHandle{std::move(made), ranks};
}

/// The function returns a `StateHandle` to move from, and keeps it alive while the library uses what it lends.
template <class... Args>
std::function<State(const Args&...)> state_maker(nb::object make) {
  return [shared = Shared(std::move(make))](const Args&... args) {
    return shared.with([&](nb::handle it) { return State(std::move(nb::cast<StateHandle&>(it(args...)).state)); });
  };
}

bool save_step(CheckpointerHandle& self, std::int64_t step, nb::object make_state, const nb::dict& given) {
  StepOptions options;
  Keywords keywords(given);
  keywords.read("force", options.force);
  keywords.read("metrics", options.metrics);
  keywords.read("attributes", options.attributes);
  options.progress = read_progress(keywords);
  const auto maker = state_maker<>(std::move(make_state));
  return blocking(self.ranks, [&] { return self.it->save(step, maker, options); });
}

void prepare_to_save(CheckpointerHandle& self, nb::object make_state) {
  const auto maker = state_maker<>(std::move(make_state));
  blocking(self.ranks, [&] { self.it->prepare(maker); });
}

Step restore_step(CheckpointerHandle& self, nb::object make_state, const RestoreOptions& options,
                  std::optional<double> next_within) {
  const auto maker = state_maker<std::filesystem::path>(std::move(make_state));
  return blocking(self.ranks, [&] {
    return next_within ? self.it->restore_next(maker, Seconds(*next_within), options)
                       : self.it->restore(maker, options);
  });
}

bool has_own_steps(CheckpointerHandle& self) {
  return blocking(self.ranks, [&] { return internal::Manager::of(*self.it).has_steps(); });
}

nb::tuple find_start(CheckpointerHandle& self, Step step) {
  const auto found = blocking(self.ranks, [&] { return internal::Manager::of(*self.it).find_start(step); });
  return nb::make_tuple(std::filesystem::path(found.path), found.step);
}

nb::object step_fields(const std::optional<StepReport>& report) {
  if (!report) return nb::none();
  nb::dict fields = report_fields(*report);
  fields["step"] = report->step;
  fields["stall_seconds"] = report->stall_seconds;
  fields["staged_bytes"] = report->staged_bytes;
  return fields;
}

nb::object last_restore_report(const CheckpointerHandle& self) {
  const std::optional<RestoreReport> report = self.it->last_restore_report();
  return report ? nb::object(report_fields(*report)) : nb::none();
}

/// Binds a member function that takes `Args` and may wait.
template <class... Args, class Member>
auto waiting(Member member) {
  return [member](CheckpointerHandle& self, Args... args) {
    return blocking(self.ranks, [&] { return ((*self.it).*member)(args...); });
  };
}

}  // namespace

void bind_checkpointer(nb::module_& module) {
  using Self = CheckpointerHandle;
  bind_policies(module);
  module.attr("keep_all") = keep_all;
  nb::class_<OpenOptions>(module, "CheckpointerOptions").def("__init__", &make_checkpointer_options);
  nb::class_<Self>(module, "Checkpointer")
      .def("__init__", &make_checkpointer)
      .def("prepare", &prepare_to_save)
      .def("save", &save_step)
      .def("restore", &restore_step, nb::arg(), nb::arg(), nb::arg().none())
      .def("has_steps", &has_own_steps)
      .def("find_start", &find_start, nb::arg().none())
      .def("note_start", [](Self& self, std::int64_t step) { internal::Manager::of(*self.it).note_start(step); })
      .def("roll_back", waiting<std::int64_t>(&Checkpointer::roll_back))
      .def("steps", waiting<>(&Checkpointer::steps))
      .def("local_steps", waiting<>(&Checkpointer::local_steps))
      .def("latest_step", waiting<>(&Checkpointer::latest_step))
      .def("best_step",
           [](const Self& self, const std::string& metric, bool higher) {
             return blocking(self.ranks, [&] { return self.it->best_step(metric, better_of(higher)); });
           })
      .def("path", [](const Self& self, std::int64_t step) { return self.it->path(step); })
      .def("wait_for_step", waiting<Step, Seconds>(&Checkpointer::wait_for_step), nb::arg().none(), nb::arg())
      .def("wait_until_staged", waiting<>(&Checkpointer::wait_until_staged))
      .def("staged", [](const Self& self) { return self.it->staged(); })
      .def("poll", waiting<>(&Checkpointer::poll))
      .def("wait", waiting<>(&Checkpointer::wait))
      .def("request_preemption", [](const Self& self) { self.it->request_preemption(); })
      .def("preempted", [](const Self& self) { return self.it->preempted(); })
      .def("last_report", [](const Self& self) { return step_fields(self.it->last_report()); })
      .def("last_local_report", [](const Self& self) { return step_fields(self.it->last_local_report()); })
      .def("last_restore_report", &last_restore_report)
      .def("close", waiting<>(&Checkpointer::close))
      .def("abandon", waiting<>(&Checkpointer::abandon));
}

}  // namespace meshckpt::python
