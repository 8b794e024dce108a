#include "audit/read/summary.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "audit/record/held_request.hpp"
#include "audit/record/json_record.hpp"
#include "cli/admin_client.hpp"
#include "cli/commands/audit/audit.hpp"

namespace hallpass::cli {
namespace {

using Record = boost::json::object;
using Row = std::vector<std::string>;

constexpr std::size_t rows_shown = 20;

std::string size_of(const Record& row, std::string_view key) {
  constexpr std::array<std::string_view, 5> units{"B", "kB", "MB", "GB", "TB"};
  auto size = static_cast<double>(number_field(row, key).value_or(0));
  std::size_t unit = 0;
  for (; size >= 1000 && unit + 1 < units.size(); ++unit) size /= 1000;
  return fmt::format("{:.{}f} {}", size, unit == 0 ? 0 : 1, units[unit]);
}

std::string time_of(const Record& row, std::string_view key) {
  const auto milliseconds = number_field(row, key);
  return milliseconds ? format_duration(Duration(*milliseconds)) : "";
}

std::string place_of(const Record& row) {
  const auto port = number_field(row, "port");
  return text_of(row, "host") + (port ? fmt::format(":{}", *port) : "");
}

std::string rules_of(const Record& row) {
  std::string text;
  for (const boost::json::value& rule : array_field(row, "allow")) {
    if (!text.empty()) text += ' ';
    if (rule.is_string()) text += rule.get_string();
    if (rule.is_object()) text += text_of(rule.get_object(), "rule");
  }
  return text;
}

/// Only the last column may hold text that is not ASCII, so bytes are widths.
void add_table(std::vector<std::string>& lines, std::string_view title, const boost::json::array& items, Row heading,
               Row (*row_of)(const Record&)) {
  if (items.empty()) return;
  std::vector<std::size_t> widths(heading.size());
  std::vector<Row> rows{std::move(heading)};
  for (std::size_t i = 0; i < std::min(items.size(), rows_shown); ++i) rows.push_back(row_of(items[i].get_object()));
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  lines.insert(lines.end(), {"", std::string(title)});
  for (const Row& row : rows) {
    std::string& line = lines.emplace_back();
    for (std::size_t i = 0; i < row.size(); ++i) {
      line += fmt::format("  {:<{}}", row[i].empty() ? "-" : row[i], i + 1 < row.size() ? widths[i] : 0);
    }
  }
  if (items.size() > rows_shown) lines.push_back(fmt::format("  and {} more, in --json", items.size() - rows_shown));
}

Row destination_row(const Record& row) {
  return {place_of(row),          text_of(row, "allowed"),  text_of(row, "denied"),
          text_of(row, "errors"), size_of(row, "bytes_up"), size_of(row, "bytes_down")};
}

Row node_row(const Record& row) {
  Row cells = destination_row(row);
  cells.front() = text_of(row, row.contains("run") ? "run" : "node");
  return cells;
}

Row action_row(const Record& row) {
  return {place_of(row), text_of(row, "allowed"), text_of(row, "denied"), text_of(row, "would_deny"),
          text_of(row, "action")};
}

Row denial_row(const Record& row) {
  return {text_of(row, "task"), place_of(row), text_of(row, "reason"), text_of(row, "count"), text_of(row, "last")};
}

Row alert_row(const Record& row) {
  return {text_of(row, "time"), text_of(row, "task"), text_of(row, "when"), text_of(row, "action"),
          text_of(row, "detail")};
}

Row approval_row(const Record& row) {
  const std::string asked =
      row.contains("request") ? audit::request_in_brief(object_field(row, "request")) : rules_of(row);
  return {text_of(row, "task"), asked, text_of(row, "state"), time_of(row, "waited_ms"), text_of(row, "decided_by"),
          text_of(row, "why")};
}

Row containment_row(const Record& row) {
  const std::string how = text_of(row, "how");
  return {text_of(row, "task"),
          text_of(row, "grant"),
          how.empty() ? "not contained" : how,
          time_of(row, "time_to_containment_ms"),
          time_of(row, "alert_to_containment_ms"),
          text_of(row, "actor")};
}

std::vector<std::string> tables(const Record& summary) {
  if (text_of(summary, "from").empty()) return {"The log has no records yet."};
  const Record& totals = object_field(summary, "totals");
  std::vector<std::string> lines{
      fmt::format("From {} to {}", text_of(summary, "from"), text_of(summary, "until")),
      fmt::format("  grants:    {}", text_of(totals, "grants")),
      fmt::format("  requests:  {} allowed, {} denied, {} failed", text_of(totals, "allowed"),
                  text_of(totals, "denied"), text_of(totals, "errors")),
      fmt::format("  bytes:     {}{} up, {} down", totals.contains("lower_bound") ? "at least " : "",
                  size_of(totals, "bytes_up"), size_of(totals, "bytes_down")),
      fmt::format("  alerts:    {}", text_of(totals, "alerts"))};
  if (totals.contains("model_tokens"))
    lines.push_back(fmt::format("  models:    {} tokens", text_of(totals, "model_tokens")));
  const auto list = [&](std::string_view key) -> const boost::json::array& { return array_field(summary, key); };
  add_table(lines, "Nodes", list("nodes"), {"NODE", "ALLOWED", "DENIED", "FAILED", "UP", "DOWN"}, node_row);
  add_table(lines, "Runs", list("runs"), {"RUN", "ALLOWED", "DENIED", "FAILED", "UP", "DOWN"}, node_row);
  add_table(lines, "Destinations", list("destinations"), {"DESTINATION", "ALLOWED", "DENIED", "FAILED", "UP", "DOWN"},
            destination_row);
  add_table(lines, "Actions", list("actions"), {"DESTINATION", "ALLOWED", "DENIED", "WOULD DENY", "ACTION"},
            action_row);
  add_table(lines, "Denials", list("denials"), {"TASK", "DESTINATION", "REASON", "COUNT", "LAST"}, denial_row);
  add_table(lines, "Would deny", list("would_deny"), {"TASK", "DESTINATION", "REASON", "COUNT", "LAST"}, denial_row);
  add_table(lines, "Alerts", list("alerts"), {"TIME", "TASK", "WHEN", "ACTION", "DETAIL"}, alert_row);
  add_table(lines, "Approvals", list("approvals"), {"TASK", "ALLOW", "STATE", "WAITED", "BY", "WHY"}, approval_row);
  add_table(lines, "Containment", list("containment"),
            {"TASK", "GRANT", "HOW", "AFTER FIRST SIGN", "AFTER ALERT", "BY"}, containment_row);
  if (summary.at("truncated") == true) {
    lines.insert(lines.end(), {"", "The log holds more than these lists can; narrow it with --task."});
  }
  return lines;
}

int summarize(const AuditCall& call) {
  Result<Record> summary = audit::summarize(call.directory, call.arguments.get("--task").value_or(""));
  if (summary && call.killed) {
    (*summary)["killed"] = true;
    summary->at("totals").as_object()["lower_bound"] = true;
  }
  return print_summary(call.arguments, summary);
}

}  // namespace

int print_summary(const Arguments& arguments, const Result<Record>& summary) {
  if (!summary) return fail(exit_failed, summary.error());
  // A mistyped name must not look like a task that did nothing wrong.
  if (const std::string task = arguments.get("--task").value_or(""); !task.empty() && summary->at("from").is_null()) {
    return fail(exit_failed, fmt::format("the log has no record of the task {}", task));
  }
  return arguments.has("--json") ? print_json(*summary) : print_lines(tables(*summary));
}

std::vector<Command> summary_commands() {
  return {{"audit summary",
           "Sum up destinations, denials, alerts, approvals and containment",
           "hallpass audit summary --task build-412 --json",
           {{"--task", "NAME", "Of this task and what it delegated"}, {"--json", "", "Print the summary as JSON"}},
           on_log(summarize)}};
}

}  // namespace hallpass::cli
