#include "audit/read/search.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "audit/read/reader.hpp"
#include "audit/record/held_request.hpp"
#include "audit/record/json_record.hpp"
#include "grants/rules/glob.hpp"

namespace hallpass::audit {
namespace {

using Record = boost::json::object;

constexpr std::size_t actions_shown = 3;

bool has_host(const Record& record, const Rule& rule) {
  const auto host = Host::parse(text_field(record, "host"));
  const auto port = static_cast<std::uint16_t>(number_field(record, "port").value_or(0));
  // A gateway's DNS query has no port, and stands for an attempt at any.
  return host && rule.covers_host(*host) && (port == 0 || rule.covers_port(port));
}

bool has_action(const Record& record, std::string pattern) {
  std::ranges::replace(pattern, '*', Glob::wildcard);
  const bool has_name = pattern.contains('=');
  const Glob wanted(std::move(pattern));
  return std::ranges::any_of(array_field(record, "actions"), [&](const boost::json::value& action) {
    const std::string_view text = action.is_string() ? std::string_view(action.get_string()) : "";
    return wanted.test(Spelling(std::string(has_name ? text : text.substr(0, text.find('='))))) != Truth::no;
  });
}

std::string_view or_dash(std::string_view text) { return text.empty() ? "-" : text; }

std::string describe_decision(const Record& record) {
  std::string text = fmt::format("{:<6} {} {} {}", text_field(record, "verdict"), or_dash(text_field(record, "task")),
                                 or_dash(text_field(record, "method")), or_dash(text_field(record, "host")));
  if (const auto port = number_field(record, "port")) text += fmt::format(":{}{}", *port, text_field(record, "path"));
  if (const auto reason = text_field(record, "reason"); reason != "allowed") text += fmt::format(" {}", reason);
  if (const auto rule = text_field(record, "rule"); !rule.empty()) text += fmt::format(" rule={}", rule);
  if (const auto count = number_field(record, "count")) text += fmt::format(" count={}", *count);
  for (const char* key : {"would_deny", "approval", "client", "id"}) {
    if (const auto value = text_field(record, key); !value.empty()) text += fmt::format(" {}={}", key, value);
  }
  // A task chooses these names, so they come last, where they cannot pass for another field.
  const boost::json::array& actions = array_field(record, "actions");
  for (std::size_t i = 0; i < std::min(actions.size(), actions_shown); ++i) {
    if (actions[i].is_string()) text.append(i == 0 ? " actions: " : ", ").append(actions[i].get_string());
  }
  return actions.size() > actions_shown ? fmt::format("{} and {} more", text, actions.size() - actions_shown) : text;
}

std::string describe_close(const Record& record) {
  const auto number = [&](std::string_view key) { return number_field(record, key).value_or(0); };
  return fmt::format("close  {0} {1} {2} status={3} up{8}{4} down{8}{5} after{8}{6}ms id={7}",
                     or_dash(text_field(record, "task")), or_dash(text_field(record, "peer")),
                     text_field(record, "end"), number("status"), number("bytes_up"), number("bytes_down"),
                     number("duration_ms"), text_field(record, "decision"),
                     record.contains("lower_bound") ? ">=" : "=");
}

std::string describe_grant(const Record& record) {
  return fmt::format("grant  {} {} {} by={} until={}", or_dash(text_field(record, "task")), text_field(record, "grant"),
                     text_field(record, "event"), or_dash(text_field(record, "actor")),
                     text_field(object_field(record, "terms"), "expires_at"));
}

/// " key=value", or nothing if the record has no such text.
std::string tagged(const Record& record, std::string_view key, std::string_view tag) {
  const std::string_view value = text_field(record, key);
  return value.empty() ? "" : fmt::format(" {}={}", tag, value);
}

// In both, what a task may have written comes last, so that it cannot pass for another field.
std::string describe_alert(const Record& record) {
  const bool by_child = text_field(record, "by_grant") != text_field(record, "grant");
  return fmt::format("alert  {} {} {} {}{}{}: {}", or_dash(text_field(record, "task")),
                     or_dash(text_field(record, "grant")), text_field(record, "when"), text_field(record, "action"),
                     by_child ? tagged(record, "by_task", "by_task") : "", tagged(record, "decision", "id"),
                     text_field(record, "detail"));
}

std::string describe_approval(const Record& record) {
  if (record.contains("request")) {
    return fmt::format("approval {} {} {}{}{}{} {}", text_field(record, "task"), text_field(record, "id"),
                       text_field(record, "event"), tagged(record, "decided_by", "by"), tagged(record, "for", "for"),
                       tagged(record, "cause", "cause"), request_in_brief(object_field(record, "request")));
  }
  std::string text =
      fmt::format("approval {} {} {}{} ttl={}", text_field(record, "task"), text_field(record, "id"),
                  text_field(record, "event"), tagged(record, "decided_by", "by"), text_field(record, "ttl"));
  for (const boost::json::value& rule : array_field(record, "allow")) {
    if (rule.is_string()) text += fmt::format(" allow={}", std::string_view(rule.get_string()));
  }
  return text + fmt::format(" why: {}", text_field(record, "why"));
}

std::string describe_other(std::string_view type, const Record& record) {
  std::string text = fmt::format("{:<6}", type);
  for (const char* key : {"task", "event", "digest", "detail"}) {
    if (const auto value = text_field(record, key); !value.empty()) text += fmt::format(" {}", value);
  }
  return text + tagged(record, "actor", "by");
}

}  // namespace

bool matches(const Query& query, std::string_view line) {
  if (query.task.empty() && !query.host && query.verdict.empty() && query.reason.empty() && query.action.empty())
    return true;
  // Most lines are ruled out without parsing them.
  if (!line.contains(query.task) || !line.contains(query.verdict) || !line.contains(query.reason)) return false;
  if (query.host && !line.contains(query.host->name())) return false;
  if (!query.action.empty() && !line.contains(R"("actions":[)")) return false;
  const auto record = parse_record(line);
  if (!record) return false;
  const auto either_is = [&](std::string_view first, std::string_view second, const std::string& wanted) {
    return wanted.empty() || text_field(*record, first) == wanted || text_field(*record, second) == wanted;
  };
  return either_is("task", "root_task", query.task) && either_is("reason", "end", query.reason) &&
         (query.verdict.empty() || text_field(*record, "verdict") == query.verdict) &&
         (!query.host || has_host(*record, *query.host)) && (query.action.empty() || has_action(*record, query.action));
}

Result<void> search(const std::filesystem::path& directory, const Query& query, const LineVisitor& visit) {
  auto reader = Reader::open(directory);
  if (!reader) return std::unexpected(reader.error());
  if (query.since) reader->seek(*query.since);
  const std::string until = query.until ? format_instant(*query.until) : "";
  while (const auto line = reader->next()) {
    const auto head = parse_head(*line);
    if (!head) {
      return std::unexpected(fmt::format("{} holds a line that is not a record", reader->segment().path.native()));
    }
    if (query.until && head->time >= until) break;
    if ((query.type.empty() || head->type == query.type) && matches(query, *line) && !visit(*line)) break;
  }
  if (!reader->error().empty()) return std::unexpected(reader->error());
  return {};
}

Result<std::uint64_t> read_from(const std::filesystem::path& directory, std::uint64_t seq, const LineVisitor& visit) {
  auto reader = Reader::open(directory);
  if (!reader) return std::unexpected(reader.error());
  reader->seek(seq);
  while (const auto line = reader->next()) {
    if (const auto head = parse_head(*line)) seq = head->seq + 1;
    if (!visit(*line)) break;
  }
  if (!reader->error().empty()) return std::unexpected(reader->error());
  return seq;
}

std::string describe(std::string_view line) {
  const auto record = parse_record(line);
  if (!record) return fmt::format("not a record: {}", line.substr(0, 200));
  const std::string_view type = text_field(*record, "type");
  const std::string time = fmt::format("{} ", text_field(*record, "time"));
  if (type == "decision") return time + describe_decision(*record);
  if (type == "close") return time + describe_close(*record);
  if (type == "grant") return time + describe_grant(*record);
  if (type == "alert") return time + describe_alert(*record);
  if (type == "approval") return time + describe_approval(*record);
  return time + describe_other(type, *record);
}

}  // namespace hallpass::audit
