#include "control/api/admin_request.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <boost/json/parse.hpp>

#include "base/text/lexical.hpp"
#include "base/text/url.hpp"
#include "grants/terms/json.hpp"

namespace hallpass::control {
namespace {

namespace json = boost::json;

constexpr std::size_t max_json_depth = 16;
constexpr std::uint64_t max_page_size = 1000;

/// No name or value of the API has anything but printable ASCII, so whatever passes is safe to quote.
std::optional<std::string> percent_decode(std::string_view text) {
  auto decoded = percent_decoded(text);
  if (decoded && std::ranges::any_of(*decoded, [](char c) { return c < ' ' || c > '~'; })) decoded.reset();
  return decoded;
}

/// Takes what precedes `separator` off the front of `text`, and the separator with it.
std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view front = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), front.size() + 1));
  return front;
}

Result<json::value> parse_json(std::string_view body) {
  json::parse_options options;
  options.max_depth = max_json_depth;
  json::error_code error;
  json::value value = json::parse(body, error, {}, options);
  if (error) return std::unexpected(fmt::format("the body is not valid JSON: {}", error.message()));
  return value;
}

Result<json::object> parse_object(std::string_view body, std::initializer_list<std::string_view> fields) {
  Result<json::value> value = parse_json(body);
  if (!value) return std::unexpected(value.error());
  if (!value->is_object()) return std::unexpected("the body must be a JSON object");
  for (const auto& member : value->get_object()) {
    const std::string_view key = member.key();
    if (std::ranges::find(fields, key) != fields.end()) continue;
    if (fields.size() == 0) return std::unexpected(fmt::format("unknown field \"{}\"; this call takes none", key));
    return std::unexpected(fmt::format("unknown field \"{}\"; this call takes: {}", key, fmt::join(fields, ", ")));
  }
  return std::move(value->get_object());
}

Result<Duration> parse_ttl(const json::value* ttl) {
  if (ttl == nullptr || !ttl->is_string()) return std::unexpected(R"("ttl" must be a duration, such as "30m")");
  Result<Duration> duration = parse_duration(ttl->get_string());
  if (!duration) return std::unexpected("ttl: " + duration.error());
  return duration;
}

}  // namespace

Result<Target> parse_target(std::string_view text) {
  const std::unexpected<std::string> malformed("the request target has a malformed escape or a byte that is not ASCII");
  std::optional<std::string> path = percent_decode(take_until(text, '?'));
  if (!path) return malformed;
  Target target{.path = std::move(*path)};
  while (!text.empty()) {
    std::string_view pair = take_until(text, '&');
    if (pair.empty()) continue;
    const std::optional<std::string> key = percent_decode(take_until(pair, '='));
    const std::optional<std::string> value = percent_decode(pair);
    if (!key || !value) return malformed;
    if (!target.query.emplace(*key, *value).second) return std::unexpected(fmt::format("?{}= is repeated", *key));
  }
  return target;
}

Result<ListQuery> parse_list_query(const std::map<std::string, std::string>& query) {
  ListQuery list;
  for (const auto& [key, value] : query) {
    if (key == "task") {
      if (value.empty()) return std::unexpected("?task= needs the name of a task");
      list.task = value;
    } else if (key == "state") {
      list.state = parse_grant_state(value);
      if (!list.state) return std::unexpected("?state= must be active, expired, revoked or suspended");
    } else if (key == "after") {
      const std::optional<std::uint64_t> after = value.empty() ? 0 : lexical::parse_number(value);
      if (!after) return std::unexpected("?after= must be the \"next\" of an earlier page");
      list.after = *after;
    } else if (key == "limit") {
      const std::uint64_t limit = lexical::parse_number(value).value_or(0);
      if (limit == 0) return std::unexpected("?limit= must be a number above 0");
      list.limit = std::min(limit, max_page_size);
    } else {
      return std::unexpected(fmt::format("unknown parameter \"{}\"; this call takes: task, state, after, limit", key));
    }
  }
  return list;
}

Result<TreeSizes> parse_consistency_query(const std::map<std::string, std::string>& query) {
  const auto size = [&](const std::string& key) {
    return query.contains(key) ? lexical::parse_number(query.at(key)) : std::nullopt;
  };
  const std::optional<std::uint64_t> from = size("from");
  const std::optional<std::uint64_t> to = size("to");
  if (!from || !to || query.size() != 2) {
    return std::unexpected("this call takes ?from= and ?to=, the sizes of two checkpoints, and nothing else");
  }
  if (*from > *to) return std::unexpected("?from= must not be above ?to=");
  return TreeSizes{*from, *to};
}

Result<GrantSpec> parse_create_body(std::string_view body) {
  const Result<json::value> value = parse_json(body);
  if (!value) return std::unexpected(value.error());
  return spec_from_json(*value);
}

Result<std::vector<RuleSpec>> parse_rules_body(std::string_view body) {
  const Result<json::object> object = parse_object(body, {"allow", "ttl"});
  if (!object) return std::unexpected(object.error());
  const std::unexpected<std::string> no_rules(R"("allow" must list at least one rule)");
  const json::value* allow = object->if_contains("allow");
  if (allow == nullptr) return no_rules;
  Result<std::vector<RuleSpec>> rules = rule_specs_from_json(*allow);
  if (rules && rules->empty()) return no_rules;
  if (!rules || !object->contains("ttl")) return rules;

  const Result<Duration> ttl = parse_ttl(object->if_contains("ttl"));
  if (!ttl) return std::unexpected(ttl.error());
  for (RuleSpec& rule : *rules) rule.ttl = rule.ttl.value_or(*ttl);
  return rules;
}

Result<Duration> parse_extend_body(std::string_view body) {
  const Result<json::object> object = parse_object(body, {"ttl"});
  if (!object) return std::unexpected(object.error());
  return parse_ttl(object->if_contains("ttl"));
}

Result<std::optional<Duration>> parse_approve_body(std::string_view body) {
  const Result<json::object> object = parse_object(body.empty() ? "{}" : body, {"for"});
  if (!object) return std::unexpected(object.error());
  const json::value* span = object->if_contains("for");
  if (span == nullptr) return std::nullopt;
  const Duration length = parse_ttl(span).value_or(Duration::zero());
  if (length <= Duration::zero()) return std::unexpected(R"("for" must be a duration above zero, such as "10m")");
  return length;
}

Result<void> parse_empty_body(std::string_view body) {
  if (body.empty()) return {};
  const Result<json::object> object = parse_object(body, {});
  if (!object) return std::unexpected(object.error());
  return {};
}

}  // namespace hallpass::control
