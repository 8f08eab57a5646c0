#include "manager/option_checks.hpp"

#include <array>

#include "base/hash.hpp"
#include "engine/save/save_settings.hpp"
#include "manager/policy/policy_rules.hpp"
#include "manager/run/run_checks.hpp"

namespace meshckpt::internal {
namespace {

/// Open votes hold memory in MPI, and a preemption waits for them.
constexpr int longest_lag = 1000;

void check_checkpointer_options(const CheckpointerOptions& options) {
  const auto require = [](bool holds, std::string_view rule) {
    if (!holds) fail(ErrorCode::invalid_argument, "{}", rule);
  };
  require(!options.dir.empty(), "dir must name the run folder");
  require(!options.background || options.writer != Writer::collective,
          "the collective writer needs background = false, since neither HDF5 nor MPI-IO is thread-safe");
  require(options.background || !options.borrow, "borrow needs background = true");
  require(options.max_staging_bytes.value_or(0) >= 0, "max_staging_bytes must be 0 or more");
  require(options.agreement_lag >= 0 && options.agreement_lag <= longest_lag,
          fmt::format("agreement_lag must be from 0 to {}", longest_lag));
  require(!options.read_only || (!options.handle_signals && !options.preempt_at),
          "a read_only Checkpointer cannot answer a preemption: leave handle_signals and preempt_at off");
  require(!options.read_only || (!options.on_durable && options.on_durable_command.empty()),
          "a read_only Checkpointer saves nothing, so on_durable would never run: use wait_for_step");
  require(options.rewrite_frozen_every >= 1, "rewrite_frozen_every must be at least 1");
  require(options.local.copies >= 1, "local.copies must be at least 1");
  require(options.local.keep_last_n >= 1, "local.keep_last_n must be at least 1");
  require(PolicyRules::of(options.local.save_policy).metrics.empty(),
          "local.save_policy cannot be best_metric, since the local tier keeps only its newest steps");
  check_retention(retention_of(options));
  check_save_options({.writer = options.writer, .storage = options.storage});
}

template <class... Parts>
std::uint64_t fingerprint(const Parts&... parts) {
  wire::Writer writer;
  (writer.put(parts), ...);
  return checksum(writer.message());
}

std::uint64_t fingerprint_of(const SavePolicy& policy) {
  const PolicyRules& rules = PolicyRules::of(policy);
  return fingerprint(rules.multiples, rules.steps, rules.seconds, rules.metrics, rules.functions.size());
}

std::string local_terms(const LocalOptions& local) {
  if (local.dir.empty()) return "no local tier";
  return fmt::format("local.save_policy #{:x}, local.copies {}, local.keep_last_n {}",
                     fingerprint_of(local.save_policy), local.copies, local.keep_last_n);
}

/// Those that must be equal on all ranks, as text for the message that says they are not.
std::string common_terms(const CheckpointerOptions& options) {
  return fmt::format(
      "dir {}, save_policy #{:x}, retention #{:x}, background {}, borrow {}, read_only {}, agreement_lag {}, "
      "rewrite_frozen_every {}, {}",
      options.dir.string(), fingerprint_of(options.save_policy),
      fingerprint(options.keep_last_n, options.keep_every_n_steps, options.keep_period, options.keep_every_n_seconds,
                  options.keep_best.n, options.keep_best.metric, options.keep_best.better),
      options.background, options.borrow, options.read_only, options.agreement_lag, options.rewrite_frozen_every,
      local_terms(options.local));
}

/// Collective. A trainer that reports from its last rank would otherwise wait in vain for its hook.
void check_hooks_reach_root(Channel& channel, const CheckpointerOptions& options) {
  const std::array<std::uint8_t, 2> given = {options.on_durable != nullptr, !options.on_durable_command.empty()};
  std::array given_anywhere = given;
  channel.together("compare the hooks", [&] {
    channel.any(given_anywhere);
    if (channel.is_root() && given != given_anywhere) {
      fail(ErrorCode::invalid_argument, "hooks run on rank 0, but {} is given only on other ranks",
           given[0] != given_anywhere[0] ? "on_durable" : "on_durable_command");
    }
  });
}

}  // namespace

Retention retention_of(const CheckpointerOptions& options) {
  return {options.keep_last_n, options.keep_every_n_steps, options.keep_period, options.keep_every_n_seconds,
          options.keep_best};
}

void agree_on_options(Channel& channel, const CheckpointerOptions& options, const std::filesystem::path& start_from,
                      const Logger& log) {
  FirstFailure failure;
  {
    const Phase phase(channel.watch(), "open a Checkpointer");
    failure.attempt([&] {
      check_checkpointer_options(options);
      if (channel.is_root()) check_run_folder(options.dir, start_from, log);
    });
  }
  const std::string start = start_from.empty() ? "" : "start_from " + start_from.string() + ", ";
  channel.agree("open a Checkpointer", failure.error(), start + common_terms(options));
  check_hooks_reach_root(channel, options);
}

}  // namespace meshckpt::internal
