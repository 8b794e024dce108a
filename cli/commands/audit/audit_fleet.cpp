#include <fmt/core.h>

#include <cstdio>

#include "audit/fleet/prune.hpp"
#include "audit/fleet/receipt.hpp"
#include "audit/fleet/search.hpp"
#include "audit/fleet/verify.hpp"
#include "audit/read/summary.hpp"
#include "base/text/json_fields.hpp"
#include "cli/commands/audit/receipts.hpp"

namespace hallpass::cli {
namespace {

namespace fleet = audit::fleet;
namespace json = boost::json;

/// A running node signs within two seconds, and then ships.
constexpr Duration shipping_wait = std::chrono::seconds(6);
/// The database is silent while it sorts or scans.
constexpr Duration longest_statement = std::chrono::hours(6);

struct FleetCall {
  const Arguments& arguments;
  const config::Settings& settings;
  fleet::Connection& database;
  std::string node;
};

int on_database(const Arguments& arguments, int (*body)(const FleetCall&)) {
  config::Sources sources = config_sources(arguments);
  // None is read, so a user without a home needs none either.
  if (!sources.state_dir) sources.state_dir = "/";
  const auto settings = or_misuse(config::load(sources));
  if (!settings.fleet.enabled()) return fail(exit_usage, "this needs a --config that has store.postgres");
  if (arguments.get("--node") == "") return fail(exit_usage, "--node takes a node's name");
  fleet::Connection database(settings.fleet.postgres, {.application = "hallpass audit"});
  or_fail(database.execute("SELECT"));
  database.set_patience(longest_statement);
  return body({arguments, settings, database, arguments.get("--node").value_or("")});
}

int search_fleet(const FleetCall& call) {
  const auto query = query_of(call.arguments);
  const bool as_json = call.arguments.has("--json");
  Result<std::string> text;
  const auto done = fleet::search(call.database, query, call.node, [&](const fleet::Found& found) {
    text = as_json ? found.json() : printable(fmt::format("{} {}", found.node, audit::describe(found.line)));
    return text && std::fputs(text->c_str(), stdout) >= 0 && std::fputc('\n', stdout) >= 0;
  });
  if (const int flushed = print_text(""); flushed != exit_done) return flushed;
  if (!text) return fail(exit_failed, text.error() + "; `hallpass audit verify --fleet` tells more");
  return done ? exit_done : fail(exit_failed, done.error());
}

int summary(const FleetCall& call) {
  const auto read = [&](const audit::NodeLineVisitor& visit) {
    return fleet::search(call.database, {}, call.node,
                         [&](const fleet::Found& found) { return visit(found.node, found.line); });
  };
  return print_summary(call.arguments, audit::summarize_nodes(read, call.arguments.get("--task").value_or("")));
}

void describe(const fleet::VerifiedLog& verified, std::vector<std::string>& lines) {
  const fleet::StoredLog& log = verified.log;
  lines.push_back(fmt::format("Verified: {} records of the node {} ({}) match the signed checkpoint.",
                              log.shipped - log.first, log.node, log.origin));
  if (verified.gap_from < log.start) {
    lines.push_back(
        fmt::format("  Records {} to {} are not here: the node had pruned them before they could be shipped.",
                    verified.gap_from, log.start - 1));
  }
  if (log.first > log.start) {
    lines.push_back(fmt::format("  The {} before them were pruned; the last is of {}.", log.first - log.start,
                                verified.pruned_until));
  }
  if (verified.signed_count > log.shipped) {
    lines.push_back(
        fmt::format("  {} later records are signed, but are not here.", verified.signed_count - log.shipped));
  }
}

json::object to_json(const fleet::VerifiedLog& verified) {
  const fleet::StoredLog& log = verified.log;
  json::object row{{"node", log.node}, {"origin", log.origin}, {"verified", verified.fault.empty()}};
  if (!verified.fault.empty()) {
    row["error"] = verified.fault;
    return row;
  }
  row.insert({{"first", log.first},
              {"size", log.shipped},
              {"missing", log.start - verified.gap_from},
              {"pruned_until", text_or_null(verified.pruned_until)},
              {"unshipped", verified.signed_count - log.shipped},
              {"key", verified.signer.text()},
              {"checkpoint", log.checkpoint}});
  return row;
}

int report(const Arguments& arguments, const fleet::VerifiedFleet& result) {
  std::string faults;
  for (const std::string& fault : result.faults) faults += (faults.empty() ? "" : "\n") + fault;
  std::vector<std::string> lines;
  json::array logs;
  for (const fleet::VerifiedLog& verified : result.logs) {
    logs.emplace_back(to_json(verified));
    if (verified.fault.empty()) describe(verified, lines);
  }
  if (!arguments.has("--key") && !lines.empty()) {
    lines.emplace_back("The keys were taken from the database. Pass --key to verify without trusting it.");
  }
  json::object document{{"verified", faults.empty()}, {"logs", std::move(logs)}};
  if (!faults.empty()) document["error"] = faults;
  const int printed = arguments.has("--json") ? print_json(document) : print_lines(lines);
  return faults.empty() ? printed : fail(exit_failed, "not verified: " + faults);
}

int verify_fleet(const FleetCall& call) {
  fleet::Trust trust;
  if (const auto given = call.arguments.get("--key")) trust.keys = keys_option(*given);
  if (const auto file = call.arguments.get("--since")) {
    auto earlier = audit::Checkpoint::read(*file);
    if (!earlier) return not_verified(call.arguments, earlier.error());
    trust.since.push_back(std::move(*earlier));
  }
  const auto result = fleet::verify(call.database, trust, call.node);
  return result ? report(call.arguments, *result) : not_verified(call.arguments, result.error());
}

int prove_fleet(const FleetCall& call) {
  if (const auto query = task_to_prove(call.arguments)) {
    audit::TaskReceipt whole(*query);
    or_fail(fleet::add_logs(call.database, whole));
    return print_receipt(std::move(whole));
  }
  const auto receipt =
      or_fail(fleet::prove(call.database, call.arguments.get("DECISION_ID").value_or(""), shipping_wait));
  fmt::print(stderr, "{}\n", printable(fmt::format("Decided at the node {} ({}).", receipt.node, receipt.origin)));
  return print_text(receipt.text + '\n');
}

int key_fleet(const FleetCall& call) {
  if (call.arguments.has("--rotate")) return fail(exit_usage, "a key is rotated at its node, without --fleet");
  or_fail(fleet::check_schema(call.database));
  const auto logs = or_fail(fleet::list_logs(call.database, call.node));
  std::vector<std::string> lines;
  json::array keys;
  for (const fleet::StoredLog& log : logs) {
    const std::string line = call.node.empty() ? fmt::format("{} # {}", log.key, log.node) : log.key;
    if (!lines.empty() && lines.back() == line) continue;
    lines.push_back(line);
    keys.emplace_back(json::object{{"node", log.node}, {"key", log.key}, {"origin", log.origin}});
  }
  return call.arguments.has("--json") ? print_json({{"keys", std::move(keys)}}) : print_lines(lines);
}

int setup(const FleetCall& call) {
  or_fail(fleet::set_up(call.database));
  if (call.arguments.has("--json")) return print_json({{"schema", "hallpass_audit"}});
  return print_lines({"The schema hallpass_audit is ready."});
}

int prune(const FleetCall& call) {
  const auto before = time_option(call.arguments, "--before");
  const auto day = std::chrono::floor<std::chrono::days>(before.value_or(Instant()));
  const auto pruned = or_fail(fleet::prune(call.database, day, call.settings.keep_ended_grants));
  const std::string limit = format_instant(day);
  if (call.arguments.has("--json")) {
    return print_json({{"before", limit},
                       {"records", pruned.records},
                       {"partitions", json::array(pruned.partitions.begin(), pruned.partitions.end())}});
  }
  return print_lines(
      {fmt::format("Pruned {} records of {} days before {}.", pruned.records, pruned.partitions.size(), limit)});
}

void offer_fleet(Command& command, int (*body)(const FleetCall&), bool takes_node) {
  command.options.push_back({"--fleet", "", "Read all nodes' logs from store.postgres"});
  if (takes_node) command.options.push_back({"--node", "NAME", "With --fleet: only the logs of this node"});
  command.run = [body, local = std::move(command.run)](const Arguments& arguments) {
    if (!arguments.has("--fleet")) {
      return arguments.has("--node") ? fail(exit_usage, "--node needs --fleet") : local(arguments);
    }
    if (arguments.has("--run")) return fail(exit_usage, "the log of a run is not shipped; give --fleet or --run");
    return on_database(arguments, body);
  };
}

}  // namespace

void add_fleet_commands(std::vector<Command>& commands) {
  for (Command& command : commands) {
    if (command.path == "audit search") offer_fleet(command, search_fleet, true);
    if (command.path == "audit summary") offer_fleet(command, summary, true);
    if (command.path == "audit verify") offer_fleet(command, verify_fleet, true);
    if (command.path == "audit key") offer_fleet(command, key_fleet, true);
    if (command.path == "audit prove") offer_fleet(command, prove_fleet, false);
  }
  const Option as_json{"--json", "", "Print JSON"};
  commands.push_back({"audit setup",
                      "Create a fleet's audit tables, for nodes whose role may not",
                      "hallpass audit setup --config owner.yaml",
                      {as_json},
                      [](const Arguments& arguments) { return on_database(arguments, setup); }});
  commands.push_back(
      {"audit prune",
       "Drop old days from a fleet's audit tables",
       "hallpass audit prune --before 90d --config owner.yaml",
       {{"--before", "TIME", "The UTC days before this date, or before this long ago", false, true}, as_json},
       [](const Arguments& arguments) { return on_database(arguments, prune); }});
}

}  // namespace hallpass::cli
