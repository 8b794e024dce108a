#include <fmt/core.h>

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <cstdio>

#include "audit/proof/keys.hpp"
#include "audit/read/merge.hpp"
#include "audit/read/summary.hpp"
#include "base/files/file.hpp"
#include "cli/commands/audit/receipts.hpp"
#include "cli/commands/audit/traffic.hpp"
#include "cli/commands/project/locate.hpp"
#include "cli/commands/run/directory.hpp"

namespace hallpass::cli {
namespace {

namespace fs = std::filesystem;
namespace json = boost::json;

/// The logs of every run, oldest first.
struct EveryRun {
  const Arguments& arguments;
  std::vector<fs::path> logs;
  std::vector<std::string> faults;  ///< For each log; empty if it is sound.
  bool has_killed = false;

  std::string id(std::size_t log) const { return logs[log].parent_path().filename(); }
};

int on_every_run(const Arguments& arguments, int (*body)(EveryRun&)) {
  const fs::path state_dir = runs_state_dir(arguments);
  EveryRun runs{.arguments = arguments};
  for (const fs::path& folder : or_fail(list_run_directories(state_dir))) {
    const std::string id = folder.filename();
    const RunState state = run_state(folder);
    if (state == RunState::live) fail(exit_done, fmt::format("run {} is live, so its log may grow", id));
    if (state == RunState::killed) {
      fail(exit_done, fmt::format("run {} was killed, so connections that were open have no close record", id));
      runs.has_killed = true;
    }
    std::error_code error;
    if (fs::exists(folder / "audit", error) || error) {
      runs.logs.push_back(folder / "audit");
    } else {
      fail(exit_done, fmt::format("run {} has no log", id));
    }
  }
  if (runs.logs.empty())
    return fail(exit_failed, fmt::format("there is no run in {} yet", (state_dir / "runs").native()));
  runs.faults.resize(runs.logs.size());
  int status = exit_done;
  try {
    status = body(runs);
  } catch (const Failure& failure) {
    // A damaged log may be why nothing was found.
    status = fail(failure.status, failure.what());
  }
  for (std::size_t log = 0; log < runs.logs.size(); ++log) {
    if (runs.faults[log].empty()) continue;
    status = std::max(status, fail(exit_failed, fmt::format("run {}: {}", runs.id(log), runs.faults[log])));
  }
  return status;
}

int search_runs(EveryRun& runs) {
  const bool as_json = runs.arguments.has("--json");
  runs.faults = audit::search_merged(runs.logs, query_of(runs.arguments), [&](std::size_t log, std::string_view line) {
    const std::string text = as_json ? fmt::format(R"({},"run":{}}})", line.substr(0, line.rfind('}')),
                                                   json::serialize(json::string(runs.id(log))))
                                     : printable(fmt::format("{} {}", runs.id(log), audit::describe(line)));
    return std::fputs(text.c_str(), stdout) >= 0 && std::fputc('\n', stdout) >= 0;
  });
  return print_text("");
}

int summarize_runs(EveryRun& runs) {
  const auto read = [&](const audit::NodeLineVisitor& visit) {
    runs.faults = audit::search_merged(
        runs.logs, {}, [&](std::size_t log, std::string_view line) { return visit(runs.id(log), line); });
    return Result<void>();
  };
  auto summary = audit::summarize_nodes(read, runs.arguments.get("--task").value_or(""), "run");
  if (summary && runs.has_killed) summary->at("totals").as_object()["lower_bound"] = true;
  return print_summary(runs.arguments, summary);
}

int suggest_for_runs(EveryRun& runs) {
  const auto read = [&](const audit::LineVisitor& visit) {
    runs.faults = audit::search_merged(runs.logs, {}, [&](std::size_t, std::string_view line) { return visit(line); });
  };
  return print_suggestion(runs.arguments, tally_traffic(read, {.task = runs.arguments.get("--task").value_or("")}));
}

int prove_in_runs(EveryRun& runs) {
  if (const auto query = task_to_prove(runs.arguments)) {
    audit::TaskReceipt receipt(*query);
    for (std::size_t log = 0; log < runs.logs.size() && !receipt.is_too_large(); ++log) {
      const auto added = receipt.add(runs.logs[log], patience_for(runs.logs[log]));
      if (!added && !receipt.is_too_large()) runs.faults[log] = added.error();
    }
    return print_receipt(std::move(receipt));
  }
  const std::string id = runs.arguments.get("DECISION_ID").value_or("");
  const audit::Query since_then{.type = "decision", .since = or_fail(audit::decision_time(id))};
  std::optional<std::size_t> found;
  const auto faults = audit::search_merged(runs.logs, since_then, [&](std::size_t log, std::string_view line) {
    if (line.contains(fmt::format(R"("type":"decision","id":"{}")", id))) found = log;
    return !found;
  });
  if (!found) {
    runs.faults = faults;
    return fail(exit_failed, fmt::format("no run has the decision {}", id));
  }
  fmt::print(stderr, "Decided in the run {}.\n", printable(runs.id(*found)));
  return print_text(or_fail(audit::prove(runs.logs[*found], id, patience_for(runs.logs[*found]))) + '\n');
}

int keys_of_runs(EveryRun& runs) {
  if (runs.arguments.has("--rotate")) return fail(exit_usage, "--rotate needs one log, and not --run all");
  std::vector<std::string> lines;
  json::array keys;
  for (std::size_t log = 0; log < runs.logs.size(); ++log) {
    const auto key = audit::verifier_key(runs.logs[log], {});
    if (!key) {
      runs.faults[log] = key.error();
      continue;
    }
    lines.push_back(fmt::format("{} # {}", key->text(), runs.id(log)));
    keys.emplace_back(json::object{{"run", runs.id(log)}, {"key", key->text()}, {"origin", key->name}});
  }
  return runs.arguments.has("--json") ? print_json({{"keys", std::move(keys)}}) : print_lines(lines);
}

void offer_all_runs(Command& command, int (*body)(EveryRun&)) {
  std::ranges::find(command.options, "--run", &Option::name)->help += ", or those of `all`";
  command.run = [body, one = std::move(command.run)](const Arguments& arguments) {
    return arguments.get("--run") == "all" ? on_every_run(arguments, body) : one(arguments);
  };
}

}  // namespace

void add_all_runs(std::vector<Command>& commands) {
  for (Command& command : commands) {
    if (command.path == "audit search") offer_all_runs(command, search_runs);
    if (command.path == "audit summary") offer_all_runs(command, summarize_runs);
    if (command.path == "audit suggest") offer_all_runs(command, suggest_for_runs);
    if (command.path == "audit prove") offer_all_runs(command, prove_in_runs);
    if (command.path == "audit key") offer_all_runs(command, keys_of_runs);
  }
}

}  // namespace hallpass::cli
