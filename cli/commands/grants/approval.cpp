#include "cli/commands/grants/approval.hpp"

#include <fmt/core.h>

#include <boost/json/array.hpp>
#include <boost/json/serialize.hpp>

#include "audit/record/held_request.hpp"
#include "base/text/json_fields.hpp"
#include "cli/live_run.hpp"

namespace hallpass::cli {
namespace {

namespace json = boost::json;

std::string labelled(std::string_view label, std::string_view text) {
  return fmt::format("  {:<7} {}\n", fmt::format("{}:", label), printable(text));
}

std::string labelled_each(std::string_view label, const json::array& texts) {
  std::string out;
  for (const json::value& text : texts) out += text.is_string() ? labelled(label, text.get_string()) : "";
  return out;
}

std::string excerpt_lines(const json::object& approval) {
  if (const json::value* known = approval.if_contains("arguments"); known != nullptr && known->is_null()) {
    return labelled("note", "its arguments can be seen only at the node " + text_of(approval, "node"));
  }
  std::string out;
  for (const json::value& item : array_field(approval, "arguments")) {
    const json::object& excerpt = item.as_object();
    const std::string of = text_of(excerpt, "of");
    const bool is_part = of == "query" || of == "body";
    out += is_part ? labelled(of, text_field(excerpt, "text")) : labelled("with", of + ' ' + text_of(excerpt, "text"));
    if (text_of(excerpt, "cut") == "true") {
      out += labelled("CUT", fmt::format("that is only a part of its {} bytes", text_of(excerpt, "bytes")));
    }
  }
  return out;
}

std::string held_lines(const json::object& approval) {
  const json::object& request = object_field(approval, "request");
  std::string out = labelled("held", audit::request_line(request));
  out += labelled_each("action", array_field(request, "actions"));
  if (request.contains("more_actions")) out += labelled("CUT", text_of(request, "more_actions") + " more actions");
  out += excerpt_lines(approval);
  if (approval.contains("cause")) out += labelled("cause", text_field(approval, "cause"));
  if (approval.contains("for")) {
    return out + labelled_each("allow", array_field(approval, "rules")) + labelled("until", text_of(approval, "until"));
  }
  const std::string_view state = text_field(approval, "state");
  if (state == "pending") out += labelled_each("--for", array_field(approval, "rules"));
  if ((state == "pending" || state == "approved") && approval.contains("client_left") &&
      !approval.contains("used_at")) {
    out += labelled("note", "its client has left, so an approval lets the next identical request pass");
  }
  return out;
}

/// The task's own words come last, quoted and on one line, so that they cannot pass for a rule or another request.
std::string wish_lines(const json::object& approval) {
  return labelled_each("allow", array_field(approval, "allow")) + labelled("for", text_field(approval, "ttl")) +
         labelled("why", fmt::format("\"{}\"", text_field(approval, "why")));
}

int list_approvals(const Arguments& arguments) {
  std::string query = arguments.has("--all") ? "" : "&state=pending";
  if (const auto task = arguments.get("--task")) query += "&task=" + url_encode(*task);
  const json::array requests = fetch_list(arguments, "/v1/approvals", query);
  if (arguments.has("--json")) {
    fmt::print("{}\n", json::serialize(json::object{{"items", requests}, {"next", nullptr}}));
    return exit_done;
  }
  if (requests.empty()) fmt::print("{}\n", arguments.has("--all") ? "there is no request" : "no request is pending");
  for (const json::value& item : requests) {
    if (item.is_object()) fmt::print("{}{}", &item == requests.data() ? "" : "\n", approval_details(item.get_object()));
  }
  return exit_done;
}

int answer(const Arguments& arguments, std::string_view verb) {
  const std::string id = arguments.get("ID").value_or("");
  if (id.empty()) return fail(exit_usage, "ID is empty; \"hallpass approval list\" shows the requests' IDs");
  const auto request = or_fail(answer_approval(arguments, id, verb, arguments.get("--for")));
  fmt::print("{}", arguments.has("--json") ? json::serialize(request) + '\n' : approval_details(request));
  return exit_done;
}

}  // namespace

std::string approval_details(const json::object& approval) {
  const auto field = [&](std::string_view key) { return printable(text_of(approval, key)); };
  const bool pending = field("state") == "pending";
  std::string out = fmt::format(
      "{}  {} {}\n", field("id"), field("state"),
      pending ? "until " + field("expires_at") : fmt::format("by {} at {}", field("decided_by"), field("decided_at")));
  out += fmt::format("  task:   {} ({}){}\n", field("task"), field("grant"),
                     field("grant") == field("root_grant") ? "" : ", delegated from " + field("root_task"));
  return out + (approval.contains("request") ? held_lines(approval) : wish_lines(approval));
}

AdminAnswer answer_approval(const Arguments& arguments, const std::string& id, std::string_view verb,
                            const std::optional<std::string>& duration) {
  return call_admin(arguments, "POST", fmt::format("/v1/approvals/{}/{}", url_encode(id), verb),
                    duration ? std::optional(json::object{{"for", *duration}}) : std::nullopt);
}

std::vector<Command> approval_commands() {
  const Option task{"--task", "NAME", "Only those of this task and its sub-agents"};
  const Option id{.name = "ID", .value_name = "ID", .help = "The request's ID", .required = true};
  const Option as_json{"--json", "", "Print the answer as JSON"};
  std::vector<Command> commands{
      {"approval list",
       "List the requests that wait for an operator",
       "hallpass approval list --task demo",
       {task, {"--all", "", "Settled ones too"}, as_json},
       list_approvals},
      {"approval watch",
       "Show each request as it comes, and take the answer on a terminal",
       "hallpass approval watch --run last",
       {task, {"--json", "", "Print each as a line of JSON, and take no answers"}},
       watch_approvals},
      {"approval approve",
       "Let a held request pass once, or add the rules that a task has asked for",
       "hallpass approval approve ID --for 10m",
       {id, {"--for", "DURATION", "Add its rules for this long, and ask no more about what they cover"}, as_json},
       [](const Arguments& arguments) { return answer(arguments, "approve"); }},
      {"approval reject",
       "Refuse a request",
       "hallpass approval reject ID",
       {id, as_json},
       [](const Arguments& arguments) { return answer(arguments, "reject"); }},
  };
  for (Command& command : commands) command = reaching_runs(std::move(command));
  return commands;
}

}  // namespace hallpass::cli
