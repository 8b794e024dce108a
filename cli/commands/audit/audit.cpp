#include "cli/commands/audit/audit.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <cstdio>
#include <thread>

#include "audit/read/reader.hpp"
#include "audit/read/search.hpp"
#include "base/files/file.hpp"
#include "base/text/words.hpp"
#include "cli/commands/audit/receipts.hpp"
#include "cli/commands/project/locate.hpp"
#include "cli/commands/run/directory.hpp"

namespace hallpass::cli {
namespace {

constexpr auto follow_interval = std::chrono::milliseconds(100);

audit::LineVisitor printer(const Arguments& arguments) {
  return [json = arguments.has("--json")](std::string_view line) {
    const std::string text = (json ? std::string(line) : printable(audit::describe(line))) + '\n';
    return std::fwrite(text.data(), 1, text.size(), stdout) == text.size();
  };
}

bool flush_stdout() { return std::fflush(stdout) == 0 && std::ferror(stdout) == 0; }

int tail(const AuditCall& call) {
  const auto count = lexical::parse_number(call.arguments.get("--lines").value_or("20"));
  if (!count) return fail(exit_usage, "--lines takes a number, such as 20");
  const auto end = or_fail(audit::find_end(call.directory));
  const audit::LineVisitor print = printer(call.arguments);
  std::uint64_t next = end.next_seq - std::min(*count, end.next_seq);
  while (true) {
    next = or_fail(audit::read_from(call.directory, next, print));
    if (!flush_stdout()) return fail(exit_failed, "cannot write to stdout");
    if (!call.arguments.has("--follow")) return exit_done;
    std::this_thread::sleep_for(follow_interval);
  }
}

std::string choice(const Arguments& arguments, std::string_view option,
                   std::initializer_list<std::string_view> choices) {
  const auto text = arguments.get(option);
  if (!text || std::ranges::find(choices, *text) != choices.end()) return text.value_or("");
  std::string message = fmt::format("{} takes one of:", option);
  for (const std::string_view one : choices) message += fmt::format(" {}", one);
  throw Failure(exit_usage, message);
}

int search(const AuditCall& call) {
  const auto done = audit::search(call.directory, query_of(call.arguments), printer(call.arguments));
  if (!flush_stdout()) return fail(exit_failed, "cannot write to stdout");
  return done ? exit_done : fail(exit_failed, done.error());
}

}  // namespace

std::optional<Instant> time_option(const Arguments& arguments, std::string_view option) {
  const auto text = arguments.get(option);
  if (!text) return std::nullopt;
  if (const auto instant = parse_instant(*text)) return instant;
  if (const auto day = parse_instant(*text + "T00:00:00Z")) return day;
  if (const auto ago = parse_duration(*text)) {
    const Instant now = std::chrono::floor<Duration>(std::chrono::system_clock::now());
    return now - std::min(*ago, now.time_since_epoch());
  }
  throw Failure(
      exit_usage,
      fmt::format("{} takes a time such as 2026-12-25T10:00:00Z, a date, or a duration ago such as 15m", option));
}

audit::Query query_of(const Arguments& arguments) {
  audit::Query query{
      .type = choice(arguments, "--type", {"decision", "close", "grant", "policy", "server", "alert", "approval"}),
      .task = arguments.get("--task").value_or(""),
      .verdict = choice(arguments, "--verdict", {"allow", "deny", "error"}),
      .reason = arguments.get("--reason").value_or(""),
      .action = arguments.get("--action").value_or(""),
      .since = time_option(arguments, "--since"),
      .until = time_option(arguments, "--until")};
  if (!query.reason.empty() && !parse_reason(query.reason)) {
    throw Failure(exit_usage, "--reason takes the name of a reason, such as host_not_allowed");
  }
  if (const auto host = arguments.get("--host")) query.host = or_misuse(Rule::parse(*host, ListKind::deny), "--host: ");
  return query;
}

std::function<int(const Arguments&)> on_log(int (*body)(const AuditCall&)) {
  return [body](const Arguments& arguments) {
    const auto run = arguments.get("--run");
    if (run == "all")
      return fail(exit_usage, "this reads one log; name a run that \"hallpass audit runs\" lists, or \"last\"");
    config::Sources sources = config_sources(arguments);
    sources.use_system_file = !run;
    sources.inspect_on_demand = run.has_value();
    auto settings = or_misuse(config::load(sources));
    if (run) {
      settings.state_dir = or_fail(find_run_directory(runs_state_dir(arguments), *run));
      settings.audit.key_file.clear();
    }
    const AuditCall call{arguments, settings, settings.state_dir / "audit",
                         run && run_state(settings.state_dir) == RunState::killed};
    if (call.killed) fail(exit_done, "this run was killed, so connections that were open have no close record");
    if (!file_exists(call.directory)) {
      const bool has_runs = find_run_directory(settings.state_dir, "last").has_value();
      return fail(exit_failed,
                  fmt::format("no audit log can be read at {}; name the server's --state-dir or --config{}",
                              call.directory.native(), has_runs ? ", or read a run's with --run last" : ""));
    }
    return body(call);
  };
}

Result<audit::VerifierKey> key_option(const std::string& value) {
  auto key = audit::VerifierKey::parse(value);
  if (!key && file_exists(value)) {
    const auto text = read_whole(value, 4096);
    key = text ? audit::VerifierKey::parse(*text) : std::unexpected(text.error());
  } else if (!key && !value.contains('+')) {
    key = std::unexpected(fmt::format("{} is neither a verifier key nor a file", quote(value)));
  }
  return key ? key : std::unexpected("--key: " + key.error());
}

bool is_being_written(const std::filesystem::path& directory) {
  const auto file = File::open(directory, O_RDONLY | O_DIRECTORY);
  return file && ::flock(file->descriptor(), LOCK_SH | LOCK_NB) != 0;
}

int print_text(std::string_view text) {
  const bool written = std::fwrite(text.data(), 1, text.size(), stdout) == text.size();
  return written && flush_stdout() ? exit_done : fail(exit_failed, "cannot write to stdout");
}

int print_lines(const std::vector<std::string>& lines) {
  std::string text;
  for (const std::string& line : lines) text += printable(line) + '\n';
  return print_text(text);
}

int print_json(const boost::json::object& value) { return print_text(boost::json::serialize(value) + '\n'); }

int not_verified(const Arguments& arguments, const std::string& fault) {
  if (arguments.has("--json")) print_json({{"verified", false}, {"error", fault}});
  return fail(exit_failed, "not verified: " + fault);
}

std::vector<Command> audit_commands() {
  const Option json{"--json", "", "Print the records as they are in the log"};
  std::vector<Command> commands{
      {"audit tail",
       "Print the latest records of the audit log",
       "hallpass audit tail -n 50 -f",
       {{"-n,--lines", "N", "How many records (default 20)"}, {"-f,--follow", "", "Go on printing new records"}, json},
       on_log(tail)},
      {"audit search",
       "Print the records that meet every condition",
       "hallpass audit search --task build-412 --verdict deny --since 1h",
       {{"--task", "NAME", "Of this task, or decided under a grant that it delegated"},
        {"--host", "RULE", "For these hosts: example.com, '*.example.com', example.com:443"},
        {"--verdict", "VERDICT", "allow, deny or error"},
        {"--reason", "REASON", "Decided, or ended, for this reason"},
        {"--action", "ACTION", "With such an action: git:push, 'mcp:tool=delete_*'"},
        {"--type", "TYPE", "decision, close, grant, approval, alert, policy or server"},
        {"--since", "TIME", "From this RFC 3339 time or date, or this long ago"},
        {"--until", "TIME", "Before this RFC 3339 time or date, or this long ago"},
        json},
       on_log(search)},
  };
  for (const auto table : {summary_commands, suggest_commands, proof_commands, receipt_commands}) {
    std::ranges::move(table(), std::back_inserter(commands));
  }
  for (Command& command : commands) {
    if (!command.path.starts_with("audit ")) continue;
    command.options.push_back({"--run", "ID", "Read the log of this `hallpass run`, or of the `last`"});
  }
  std::ranges::move(run_log_commands(), std::back_inserter(commands));
  add_all_runs(commands);
  add_fleet_commands(commands);
  return commands;
}

}  // namespace hallpass::cli
