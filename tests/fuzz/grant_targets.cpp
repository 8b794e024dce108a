#include <arpa/inet.h>

#include <algorithm>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <cctype>

#include "control/api/admin_request.hpp"
#include "control/containment/approval.hpp"
#include "grants/issue.hpp"
#include "grants/rules/action_pattern.hpp"
#include "grants/rules/narrowest.hpp"
#include "grants/terms/json.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace hallpass::fuzz {
namespace {

namespace json = boost::json;

void require_address_as_libc_reads_it(const std::string& text) {
  const auto address = Address::parse(text);
  std::array<std::uint8_t, 16> bytes{};
  const bool valid =
      !text.contains('\0') && ::inet_pton(text.contains(':') ? AF_INET6 : AF_INET, text.c_str(), &bytes) == 1;
  require(address.has_value() == valid, "an address is what inet_pton takes for one");
  if (!address) return;
  require(std::ranges::equal(address->bytes(), std::span(bytes).first(address->bytes().size())), "with the same bytes");
  require(Address::parse(address->text()) == address, "an address reads back");
}

/// Hosts, and the other small values.
void hosts(std::string_view input) {
  require_address_as_libc_reads_it(std::string(input));
  if (const auto host = Host::parse(input)) {
    require(Host::parse(host->text()) == *host, "a host reads back");
    in_addr number{};
    require(host->address() || ::inet_aton(host->text().c_str(), &number) == 0, "no name is a number in disguise");
    require(host->address() || host->text().find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.") == input.npos,
            "a name is plain");
  }
  if (const auto place = Destination::parse(input, 80)) {
    require(Destination::parse(place->text()) == *place, "a destination reads back");
  }
  if (const auto point = Endpoint::parse(input))
    require(Endpoint::parse(point->text()) == point, "an endpoint reads back");
  if (const auto network = Network::parse(input)) {
    require(Network::parse(network->text()) == *network && network->contains(network->base()), "a network reads back");
  }
  if (const auto time = parse_duration(input))
    require(parse_duration(format_duration(*time)) == *time, "a duration reads back");
  if (const auto size = parse_size(input)) require(parse_size(std::to_string(*size)) == *size, "a size reads back");
  if (const auto instant = parse_instant(input); instant >= Instant()) {
    require(parse_instant(format_instant(*instant)) == instant, "an instant reads back");
  }
}

bool same_action(const ActionPattern* one, const ActionPattern* other) {
  if (one == nullptr || other == nullptr) return one == other;
  return one->verb == other->verb && std::ranges::equal(one->names, other->names, {}, &Glob::pattern, &Glob::pattern) &&
         std::ranges::equal(one->conditions, other->conditions, [](const Condition& a, const Condition& b) {
           return a.keys == b.keys && a.value.pattern() == b.value.pattern();
         });
}

/// The input is a rule, a path, the name of an action of that rule's verb, and its arguments.
void action_rules(std::string_view input) {
  const std::string_view text = take_until(input, '\n');
  const auto rule = Rule::parse(text, ListKind::allow);
  if (!rule || rule->action() == nullptr) return;
  static const Policy policy{.inspect = true};
  const Destination destination{*Host::parse("example.com"), 443};
  const HttpLine line{"POST", take_until(input, '\n')};
  const Verb verb = rule->action()->verb;
  const bool has_names = verb != Verb::git_fetch && verb != Verb::mcp_session;
  const std::string_view name = take_until(input, '\n');
  Reading reading{.tried = Protocols().set(),
                  .actions = {{verb, std::string(has_names ? name : ""), std::string(input)}}};
  const Request request{destination, {}, line, &reading};
  Grant grant{.expires_at = never, .allow = RuleSet({{*rule}})};
  const std::array<const Grant*, 1> chain{&grant};
  const Reason reason = decide(policy, chain, request, now).reason;

  if (reason == Reason::allowed && !reading.actions.front().name.empty()) {
    Grant denying = grant;
    denying.deny = RuleSet({{Rule::parse(text, ListKind::deny).value()}});
    require(!decide(policy, std::array<const Grant*, 1>{&denying}, request, now).allowed(),
            "a rule denies all that it would allow");
  }
  reading.conditions = conditions_met(policy, chain, request);
  reading.actions.front().arguments.clear();
  reading.has_arguments = false;
  require(decide(policy, chain, request, now).reason == reason, "the conditions that were met stand for the arguments");

  const std::optional<Rule> narrowest = narrowest_rule(reading.actions.front(), destination, line.path);
  if (!narrowest || !has_names) return;
  const ActionPattern& pattern = *narrowest->action();
  require(pattern.names.size() == 1 && pattern.names.front().is_literal() &&
              pattern.test_name(Spelling(subject_of(verb, name))) == Truth::yes,
          "the narrowest rule names that action and no other");
}

/// The input is a destination, and then a rule on each line.
void rules(std::string_view input) {
  const auto destination = Destination::parse(take_until(input, '\n'), 443);
  for (const ListKind kind : {ListKind::allow, ListKind::deny}) {
    std::vector<TimedRule> list;
    for (std::string_view lines = input; !lines.empty();) {
      const auto rule = Rule::parse(take_until(lines, '\n'), kind);
      if (!rule) continue;
      const auto again = Rule::parse(rule->text(), kind);
      require(again && again->text() == rule->text() && again->scope() == rule->scope() &&
                  again->name() == rule->name() && again->network() == rule->network() &&
                  again->ports() == rule->ports() && again->methods() == rule->methods() &&
                  again->path() == rule->path() && again->raw() == rule->raw(),
              "a stored rule reads back as the same rule");
      require(same_action(rule->action(), again->action()), "with the same action");
      list.push_back({*rule});
    }
    const RuleSet set(list);
    for (const TimedRule& timed : list) {
      require(kind == ListKind::deny || set.covers(timed.rule, now), "a grant may delegate each of its own rules");
    }
    if (!destination) continue;
    for (const bool http : {false, true}) {
      const bool covered = std::ranges::any_of(list, [&](const TimedRule& timed) {
        return timed.rule.is_http() == http && timed.rule.covers_host(destination->host) &&
               timed.rule.covers_port(destination->port);
      });
      const auto& [host, port] = *destination;
      require(((http ? set.find_http(host, port) : set.find(host, port)).rule != nullptr) == covered,
              "the index finds what a scan of the list does");
    }
  }
}

std::string percent_decoded(const std::string& text) {
  std::string out;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto is_hex = [&](std::size_t at) { return at < text.size() && std::isxdigit(text[at] & 0xff) != 0; };
    const bool escape = text[i] == '%' && is_hex(i + 1) && is_hex(i + 2);
    out += escape ? static_cast<char>(std::stoi(text.substr(i + 1, 2), nullptr, 16)) : text[i];
    if (escape) i += 2;
  }
  return out;
}

/// The segments that one kind of origin serves, after merging slashes and resolving dots.
Texts served(std::string path, bool backslashes, bool parameters) {
  if (backslashes) std::replace(path.begin(), path.end(), '\\', '/');
  Texts segments;
  for (std::string_view rest = path; !rest.empty();) {
    std::string_view segment = take_until(rest, '/');
    if (parameters) segment = take_until(segment, ';');
    if (segment == ".." && !segments.empty()) segments.pop_back();
    if (segment != ".." && segment != "." && !segment.empty()) segments.emplace_back(segment);
  }
  return segments;
}

void paths(std::string_view input) {
  static const Host host = *Host::parse("example.com");
  static const RuleSet allow({{*Rule::parse("example.com/repos/*/issues/**", ListKind::allow)}});
  static const RuleSet deny({{*Rule::parse("example.com/admin/**", ListKind::deny)},
                             {*Rule::parse("example.com/repos/*/keys", ListKind::deny)}});
  const HttpLine line{"GET", take_until(input, '?')};
  const HttpMatch allowed = allow.find_http(host, 443, line);
  const HttpMatch denied = deny.find_http(host, 443, line);
  std::string path(line.path);
  for (int decodings = 0; decodings < 4; ++decodings, path = percent_decoded(path)) {
    for (const unsigned habits : {0U, 1U, 2U, 3U}) {
      const Texts at = served(path, (habits & 1U) != 0, (habits & 2U) != 0);
      const bool in_repos = at.size() >= 3 && at[0] == "repos";
      require(allowed.rule == nullptr || (in_repos && at[2] == "issues"), "an allow rule holds for every origin");
      const bool forbidden = (!at.empty() && at[0] == "admin") || (in_repos && at.size() == 3 && at[2] == "keys");
      require(!forbidden || denied.rule != nullptr || denied.unsafe_path, "a deny rule holds for any origin");
    }
  }
}

void require_printable(const std::string& complaint) {
  json::error_code error;
  require(!complaint.empty() && json::parse(json::serialize(json::string_view(complaint)), error).is_string(),
          "a refusal says why, in UTF-8");
}

template <class T>
bool accepted(const Result<T>& result) {
  if (!result) require_printable(result.error());
  return result.has_value();
}

void require_sound(const std::expected<Grant, Objection>& grant, Instant latest_end) {
  if (!grant) return require_printable(grant.error().detail);
  require(grant->expires_at > now && grant->expires_at <= latest_end, "a grant ends in time");
  const auto stored = grant_from_json(json::parse(json::serialize(to_json(*grant))));
  require(stored && to_json(*stored) == to_json(*grant), "a stored grant reads back");
}

void api_bodies(std::string_view input) {
  static const Policy policy{.inspect = true, .secret_hosts = {{"github", {}}}};
  static const Catalog catalog{.presets = {{"code", {"code.example.com", "code.example.com:22"}}},
                               .profiles = {{"build", {.allow = {{"preset:code"}}}}}};
  static const Grant parent = *draft_grant(
      {.task = "parent", .allow = {{"preset:code"}, {"*.example.com"}}, .delegation_depth = 2}, policy, catalog, now);
  static const std::array<const Grant*, 1> ancestors{&parent};

  if (const auto spec = control::parse_create_body(input); accepted(spec)) {
    const auto again = control::parse_create_body(json::serialize(to_json(*spec)));
    require(again && to_json(*again) == to_json(*spec), "a request reads back");
    require_sound(draft_grant(*spec, policy, catalog, now), now + policy.max_ttl);
    const auto child = draft_child(*spec, ancestors, policy, catalog, now);
    require_sound(child, parent.expires_at);
    for (const TimedRule& timed : child ? child->allow.rules() : std::span<const TimedRule>()) {
      require(('.' + timed.rule.name()).ends_with(".example.com") && !timed.rule.raw(),
              "a child stays within its parent");
    }
  }
  if (const auto added = control::parse_rules_body(input); accepted(added)) {
    require_sound(with_rules(parent, *added, policy, catalog, now), parent.expires_at);
  }
  if (const auto ttl = control::parse_extend_body(input); accepted(ttl)) {
    require_sound(extended(parent, *ttl, policy, now), now + policy.max_ttl);
  }
  if (const auto wish = control::parse_wish(input); accepted(wish)) {
    const control::Approval approval{.wish = *wish};
    const auto stored = control::Approval::from(approval.document());
    require(stored && stored->view() == approval.view(), "a stored approval reads back");
  }
  if (const auto target = control::parse_target(input); accepted(target)) {
    accepted(control::parse_list_query(target->query));
    accepted(control::parse_consistency_query(target->query));
  }
}

}  // namespace

Targets grant_targets() {
  const Texts host_words{"example.com", "::ffff:", "192.0.2.7", "0x7f", "[::]", ":65535", "/128", "/0", "xn--"};
  return {
      {"hosts",
       hosts,
       {"Example.COM.", "192.0.2.7:22", "[2001:db8::1]:443", "::ffff:192.0.2.7", "[fd00::]/8", "0x7f.1", "1h30m",
        "2 GiB", "2026-12-25T10:15:00.25+01:00"},
       host_words},
      {"rules",
       rules,
       {"a.example.com\n*.example.com\n.example.org:5432,6000-6010\nhttps://example.com/\n*",
        "192.0.2.7:22\ntcp://192.0.2.0/24:22\n[2001:db8::]/32:443\n[::ffff:192.0.2.7]",
        "example.com:80\nGET,HEAD example.com/repos/*/issues/**\nPOST 192.0.2.7:443/2fa",
        "example.com\ngit:push=a/*,refs/heads/b example.com/a.git\nmcp:tool=a{b.\"c.d\"=\"e *\\x0a\",f=1} example.com"},
       host_words},
      {"action_rules",
       action_rules,
       {"git:push=agent/*,refs/tags/v* example.com/acme/*\n/acme/app.git/git-receive-pack\nagent/fix",
        "mcp:tool=get_*{repo=acme/*,a.0.b=true} "
        "example.com/mcp\n/mcp\nget_a\n{\"repo\":[\"acme/a\"],\"a\":[{\"b\":true}]}",
        "mcp:resource=\"file:///a b/*\" example.com\n/\nfile:///a b/../c"},
       {"graphql:mutation", "model:tool", "git:fetch", "refs/heads/", "/info/lfs/", ".git", "%2e", "\\x", "null",
        "1e2"}},
      {"paths",
       paths,
       {"/repos/a/issues/1", "/admin/x", "/repos/a;b/./keys/", "//%61dmin%2f..%5c"},
       {"admin", "repos", "keys", "issues", "..", "%2e", "%2F", "%5c", "%25", "%3b", "%u002e", "%c0%ae", "\uFF0E",
        "::$"}},
      {"api_bodies",
       api_bodies,
       // NOLINTNEXTLINE(bugprone-suspicious-missing-comma): one seed.
       {R"({"task":"t","ttl":"15m","allow":["preset:code",{"rule":"GET a.example.com/x","ttl":"2m","max_uses":1}],)"
        R"("deny":["b.example.com"],"labels":{"a":"b"},"delegation_depth":1,"limits":{"max_bytes_up":"10MB"}})",
        R"({"task":"t","profile":"build","sources":["10.0.0.0/24"],"sandbox_address":"10.0.0.5","secrets":["github"]})",
        R"({"allow":["example.org"],"ttl":"5m"})", R"({"ttl":"30m"})", R"({"allow":["example.org"],"why":"docs"})",
        "/v1/grants?task=a%20b&state=active&after=1&limit=5", "/?from=1&to=2"},
       {R"("max_requests":1,)", R"("max_connections":0,)", R"("requests_per_second":1,)", R"(\u0000)",
        R"(\ud83d\ude00)", "\u00e9", "18446744073709551615", "1e99", "null", "36500d", "0s", "tcp://",
        "hp_01234567890123456789"}},
  };
}

}  // namespace hallpass::fuzz
