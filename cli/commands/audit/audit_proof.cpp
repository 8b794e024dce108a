#include <fmt/core.h>

#include <thread>

#include "audit/proof/keys.hpp"
#include "audit/proof/replay.hpp"
#include "audit/proof/verify.hpp"
#include "base/files/file.hpp"
#include "base/system_clock.hpp"
#include "cli/commands/audit/receipts.hpp"
#include "control/state_directory.hpp"

namespace hallpass::cli {
namespace {

namespace json = boost::json;

/// Leaves a new key for the log's writer to take up: the running server, or else this process.
void rotate_key(const AuditCall& call) {
  const audit::KeyPaths keys(call.directory, {});
  or_fail(audit::verifier_key(call.directory, {}));
  if (control::belongs_to_another_user(keys.own.parent_path())) {
    throw Failure(exit_failed,
                  "run this as the user who owns the state directory, so that the server can read the key");
  }
  if (!file_exists(keys.next)) or_fail(audit::SigningKey::create(keys.next));
  if (!is_being_written(call.directory)) {
    const SystemClock clock;
    or_fail(audit::Log::open(call.directory, {}, clock));
  }
  constexpr Duration pause = std::chrono::milliseconds(20);
  for (Duration waited{}; file_exists(keys.next); waited += pause, std::this_thread::sleep_for(pause)) {
    if (waited > checkpoint_wait) {
      throw Failure(exit_failed,
                    fmt::format("the server has not taken up {} yet; see its messages", keys.next.native()));
    }
  }
}

int key(const AuditCall& call) {
  const std::filesystem::path& named = call.settings.audit.key_file;
  if (call.arguments.has("--rotate")) {
    if (!named.empty()) {
      return fail(exit_usage, "audit.key_file names the key; name a new one there, and reload the running server");
    }
    rotate_key(call);
  }
  const auto verifier = or_fail(audit::verifier_key(call.directory, named));
  if (!call.arguments.has("--json")) return print_lines({verifier.text()});
  return print_json(json::object{{"key", verifier.text()}, {"origin", verifier.name}});
}

std::vector<std::string> report(const audit::Verified& log, const audit::VerifierKey& given,
                                const std::optional<audit::Checkpoint>& since, bool killed) {
  std::vector<std::string> lines{fmt::format("Verified: {} records of {} match the signed checkpoint.",
                                             log.checkpoint.head.size - log.first, log.checkpoint.origin)};
  if (log.first > 0) {
    lines.push_back(fmt::format("The {} before them were pruned, apart from {} that are kept.", log.first, log.kept));
  }
  if (since) lines.push_back(fmt::format("The log extends the earlier checkpoint of {} records.", since->head.size));
  if (log.signer != given) lines.push_back("The key has handed over to " + log.signer.text());
  if (log.unsigned_count > 0) {
    lines.push_back(fmt::format("{} later records, from {} on, {}, and are not verified.", log.unsigned_count,
                                log.checkpoint.head.size, killed ? "were never signed" : "are not signed yet"));
  }
  return lines;
}

int verify(const AuditCall& call) {
  const auto given = call.arguments.get("--key");
  const auto verifier = given ? key_option(*given) : audit::verifier_key(call.directory, call.settings.audit.key_file);
  if (!verifier) return given ? fail(exit_usage, verifier.error()) : not_verified(call.arguments, verifier.error());
  std::optional<audit::Checkpoint> since;
  if (const auto file = call.arguments.get("--since")) {
    auto earlier = audit::Checkpoint::read(*file);
    if (!earlier) return not_verified(call.arguments, earlier.error());
    since = std::move(*earlier);
  }
  const auto log = audit::verify(call.directory, *verifier, since);
  if (!log) return not_verified(call.arguments, log.error());
  if (!call.arguments.has("--json")) return print_lines(report(*log, *verifier, since, call.killed));
  json::object answer{{"verified", true},           {"size", log->checkpoint.head.size},
                      {"pruned_below", log->first}, {"unsigned", log->unsigned_count},
                      {"key", log->signer.text()},  {"checkpoint", log->checkpoint.note}};
  if (call.killed) answer["killed"] = true;
  return print_json(answer);
}

json::object replay_json(const audit::Replayed& result) {
  json::array differences;
  for (const auto& [group, tally] : result.differences) {
    json::object entry{{"task", group.task},         {"host", group.host},         {"recorded", group.recorded},
                       {"replayed", group.replayed}, {"requests", tally.requests}, {"example", tally.example}};
    if (!tally.detail.empty()) entry["detail"] = tally.detail;
    differences.emplace_back(std::move(entry));
  }
  return {{"replayed", result.replayed},          {"differing", result.differing}, {"skipped", result.skipped},
          {"unjudged", result.unjudged},          {"unlisted", result.unlisted},   {"assumed", result.assumed},
          {"differences", std::move(differences)}};
}

std::vector<std::string> replay_lines(const audit::Replayed& result) {
  std::vector<std::string> lines;
  const std::string* task = nullptr;
  for (const auto& [group, tally] : result.differences) {
    if (task == nullptr || *task != group.task) lines.push_back("task " + group.task);
    task = &group.task;
    lines.push_back(fmt::format("  {}: {} -> {}, {} times, first {}{}", group.host, group.recorded, group.replayed,
                                tally.requests, tally.example, tally.detail.empty() ? "" : ": " + tally.detail));
  }
  if (result.unlisted > 0) lines.push_back(fmt::format("and {} more", result.unlisted));
  if (result.assumed > 0) {
    lines.push_back(
        fmt::format("For {} decisions this log does not say which rules came from a profile; all that their "
                    "grants began with were taken as the profile's.",
                    result.assumed));
  }
  if (result.unjudged > 0) {
    lines.push_back(
        fmt::format("{} decisions could not be judged, and may differ: the new rules need an argument, a body, "
                    "a whole path or an approval that their records lack.",
                    result.unjudged));
  }
  lines.push_back(fmt::format("{} decisions replayed, {} differ; {} had nothing to decide.", result.replayed,
                              result.differing, result.skipped));
  return lines;
}

int replay(const AuditCall& call) {
  std::optional<config::Settings> against;
  if (const auto file = call.arguments.get("--against")) {
    against = or_misuse(config::load({.file = *file, .state_dir = call.settings.state_dir}));
  }
  const auto result = or_fail(against ? audit::replay(call.directory, &against->policy, &against->catalog)
                                      : audit::replay(call.directory));
  const int printed =
      call.arguments.has("--json") ? print_json(replay_json(result)) : print_lines(replay_lines(result));
  return result.differing > 0 ? exit_failed : printed;
}

}  // namespace

std::vector<Command> proof_commands() {
  const Option as_json{"--json", "", "Print JSON"};
  return {
      {"audit key",
       "Print the key that verifies the audit log and its receipts",
       "hallpass audit key > hallpass.pub",
       {{"--rotate", "", "First replace the signing key with a new one"}, as_json},
       on_log(key)},
      {"audit verify",
       "Check every record against the signed checkpoint",
       "hallpass audit verify --key hallpass.pub --since yesterday.checkpoint",
       {{"--key", "KEY", "The verifier key, or a file that holds it (default: that of the signing key here)"},
        {"--since", "CHECKPOINT_FILE", "Also check that the log extends this earlier checkpoint"},
        as_json},
       on_log(verify)},
      {"audit replay",
       "Decide every recorded request again",
       "hallpass audit replay --against stricter.yaml",
       {{"--against", "CONFIG", "Under the policy, profiles and presets of this file"}, as_json},
       on_log(replay)},
  };
}

}  // namespace hallpass::cli
