#include "control/containment/approval.hpp"

#include <algorithm>
#include <array>
#include <boost/json/array.hpp>
#include <boost/json/serialize.hpp>

#include "audit/record/json_record.hpp"
#include "base/text/lexical.hpp"

namespace hallpass::control {
namespace {

namespace json = boost::json;

constexpr std::array<std::string_view, 4> state_names{"pending", "approved", "rejected", "expired"};
constexpr std::size_t longest_why = 1024;

Result<Wish> read_wish(const json::object& object) {
  Wish wish;
  const json::array& allow = array_field(object, "allow");
  if (allow.empty() || !std::ranges::all_of(allow, [](const json::value& rule) { return rule.is_string(); })) {
    return std::unexpected(R"("allow" must list at least one rule, each a string such as "example.com")");
  }
  for (const json::value& rule : allow) wish.allow.emplace_back(rule.get_string());
  if (object.contains("ttl")) {
    const Result<Duration> ttl = parse_duration(text_field(object, "ttl"));
    if (!ttl || *ttl <= Duration::zero())
      return std::unexpected(R"("ttl" must be a duration above zero, such as "10m")");
    wish.ttl = *ttl;
  }
  wish.why = text_field(object, "why");
  if (lexical::trimmed(wish.why).empty() || wish.why.size() > longest_why) {
    return std::unexpected(R"("why" must tell the operator what the access is for, in at most 1024 bytes)");
  }
  mask_tokens(wish.why);
  return wish;
}

}  // namespace

std::string_view name(ApprovalState state) { return state_names.at(static_cast<std::size_t>(state)); }

std::optional<ApprovalState> parse_approval_state(std::string_view text) {
  const auto* found = std::ranges::find(state_names, text);
  if (found == state_names.end()) return std::nullopt;
  return static_cast<ApprovalState>(found - state_names.begin());
}

Result<Wish> parse_wish(std::string_view body) {
  const Result<json::object> object = audit::parse_record(body);
  if (!object) return std::unexpected(R"(the body must be a JSON object with "allow", "ttl" and "why")");
  for (const auto& member : *object) {
    const std::string_view key = member.key();
    if (key == "allow" || key == "ttl" || key == "why") continue;
    return std::unexpected("unknown field " + lexical::quote(key) + "; this call takes: allow, ttl, why");
  }
  return read_wish(*object);
}

json::object Approval::view() const {
  json::object fields{{"id", id},
                      {"grant", grant},
                      {"task", task},
                      {"root_grant", root},
                      {"root_task", root_task},
                      {"state", name(state)},
                      {"allow", json::array(wish.allow.begin(), wish.allow.end())},
                      {"ttl", format_duration(wish.ttl)},
                      {"why", wish.why},
                      {"requested_at", format_instant(requested_at)},
                      {"expires_at", format_instant(expires_at)}};
  if (state == ApprovalState::pending) return fields;
  fields["decided_by"] = decided_by;
  fields["decided_at"] = format_instant(decided_at);
  return fields;
}

Document Approval::document() const {
  return {Document::Kind::approval, id, grant, json::serialize(view()), state != ApprovalState::pending};
}

Result<Approval> Approval::from(const Document& document) {
  const json::object body = audit::parse_record(document.body).value_or(json::object());
  Result<Wish> wish = read_wish(body);
  const auto state = parse_approval_state(text_field(body, "state"));
  const auto requested_at = parse_instant(text_field(body, "requested_at"));
  const auto expires_at = parse_instant(text_field(body, "expires_at"));
  if (!wish || !state || !requested_at || !expires_at) {
    return std::unexpected("the stored approval " + document.key + " is damaged");
  }
  return Approval{.id = document.key,
                  .grant = document.grant,
                  .task = std::string(text_field(body, "task")),
                  .root = std::string(text_field(body, "root_grant")),
                  .root_task = std::string(text_field(body, "root_task")),
                  .state = *state,
                  .wish = std::move(*wish),
                  .requested_at = *requested_at,
                  .expires_at = *expires_at,
                  .decided_by = std::string(text_field(body, "decided_by")),
                  .decided_at = parse_instant(text_field(body, "decided_at")).value_or(*expires_at)};
}

}  // namespace hallpass::control
