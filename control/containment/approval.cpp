#include "control/containment/approval.hpp"

#include <algorithm>
#include <array>
#include <boost/json/array.hpp>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "audit/record/json_record.hpp"
#include "base/text/lexical.hpp"

namespace hallpass::control {
namespace {

namespace json = boost::json;

constexpr std::array<std::string_view, 4> state_names{"pending", "approved", "rejected", "expired"};
constexpr std::size_t longest_why = 1024;
/// For a client that had left to send its request again.
constexpr Duration time_to_use = std::chrono::minutes(10);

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

std::vector<std::string> texts_in(const json::array& items) {
  std::vector<std::string> texts;
  for (const json::value& item : items) {
    if (item.is_string()) texts.emplace_back(item.get_string());
  }
  return texts;
}

json::object request_view(const HeldRequest& request) {
  json::object fields{{"method", request.method},
                      {"host", request.host},
                      {"port", request.port},
                      {"path", text_or_null(request.path)},
                      {"actions", json::array(request.actions.begin(), request.actions.end())},
                      {"target_sha256", text_or_null(request.target_sha256)},
                      {"body_sha256", text_or_null(request.body_sha256)}};
  if (request.more_actions > 0) fields["more_actions"] = request.more_actions;
  return fields;
}

void add_held(json::object& fields, const Approval& approval) {
  const Approval::Held& held = *approval.held;
  fields["request"] = request_view(held.request);
  fields["rules"] = json::array(approval.wish.allow.begin(), approval.wish.allow.end());
  if (!held.node.empty()) fields["node"] = held.node;
  if (held.client_left) fields["client_left"] = true;
  if (held.used_at) fields["used_at"] = format_instant(*held.used_at);
  if (approval.state == ApprovalState::expired) fields["cause"] = hallpass::name(held.cause);
  if (!approval.is_standing()) return;
  fields["for"] = format_duration(approval.wish.ttl);
  fields["until"] = format_instant(approval.decided_at + approval.wish.ttl);
}

Approval::Held read_held(const json::object& body, std::string_view aside) {
  const json::object& request = object_field(body, "request");
  const auto text = [&](std::string_view key) { return std::string(text_field(request, key)); };
  Approval::Held held{.request = {.method = text("method"),
                                  .host = text("host"),
                                  .port = static_cast<std::uint16_t>(number_field(request, "port").value_or(0)),
                                  .path = text("path"),
                                  .actions = texts_in(array_field(request, "actions")),
                                  .more_actions = number_field(request, "more_actions").value_or(0),
                                  .target_sha256 = text("target_sha256"),
                                  .body_sha256 = text("body_sha256")},
                      .node = std::string(text_field(body, "node")),
                      .client_left = body.contains("client_left"),
                      .cause = parse_reason(text_field(body, "cause")).value_or(Reason::approval_timeout)};
  if (body.contains("used_at")) held.used_at = parse_instant(text_field(body, "used_at")).value_or(Instant());
  json::error_code error;
  if (json::value arguments = json::parse(aside, error); arguments.is_array()) {
    held.arguments = std::move(arguments.get_array());
  }
  return held;
}

Result<Wish> read_offered_rules(const json::object& body) {
  return Wish{.allow = texts_in(array_field(body, "rules")),
              .ttl = parse_duration(text_field(body, "for")).value_or(Duration::zero())};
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

json::array to_json(const std::vector<Excerpt>& arguments) {
  json::array items;
  for (const Excerpt& excerpt : arguments) {
    items.emplace_back(
        json::object{{"of", excerpt.of}, {"text", excerpt.text}, {"bytes", excerpt.bytes}, {"cut", excerpt.cut}});
  }
  return items;
}

bool Approval::is_usable(Instant now) const {
  return held && state == ApprovalState::approved && !is_standing() && !held->used_at && now < decided_at + time_to_use;
}

json::object Approval::view() const {
  json::object fields{{"id", id},
                      {"kind", held ? "request" : "rules"},
                      {"grant", grant},
                      {"task", task},
                      {"root_grant", root},
                      {"root_task", root_task},
                      {"state", name(state)}};
  if (held) {
    add_held(fields, *this);
  } else {
    fields["allow"] = json::array(wish.allow.begin(), wish.allow.end());
    fields["ttl"] = format_duration(wish.ttl);
    fields["why"] = wish.why;
  }
  fields["requested_at"] = format_instant(requested_at);
  fields["expires_at"] = format_instant(expires_at);
  if (state == ApprovalState::pending) return fields;
  fields["decided_by"] = decided_by;
  fields["decided_at"] = format_instant(decided_at);
  return fields;
}

json::object Approval::view_for_approver() const {
  json::object fields = view();
  if (held && state == ApprovalState::pending) {
    json::value& arguments = fields["arguments"];
    if (held->arguments) arguments = *held->arguments;
  }
  return fields;
}

/// A held request has a kind of its own, which earlier versions in the same fleet pass over.
Document Approval::document() const {
  return {.kind = held ? Document::Kind::held_request : Document::Kind::approval,
          .key = id,
          .grant = grant,
          .body = json::serialize(view()),
          .is_final = state != ApprovalState::pending,
          .aside = held && held->arguments ? json::serialize(*held->arguments) : ""};
}

Result<Approval> Approval::from(const Document& document) {
  const json::object body = audit::parse_record(document.body).value_or(json::object());
  const bool is_held = document.kind == Document::Kind::held_request;
  Result<Wish> wish = is_held ? read_offered_rules(body) : read_wish(body);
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
                  .decided_at = parse_instant(text_field(body, "decided_at")).value_or(*expires_at),
                  .held = is_held ? std::optional(read_held(body, document.aside)) : std::nullopt};
}

}  // namespace hallpass::control
