#include "audit/proof/reissue.hpp"

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <iterator>

#include "audit/record/json_record.hpp"
#include "grants/narrowing.hpp"
#include "grants/terms/json.hpp"

namespace hallpass::audit {
namespace {

std::size_t hash_of_rule(std::string_view text) { return std::hash<std::string_view>()(text); }

std::vector<std::size_t> hashes_of_allow_rules(const boost::json::object& terms) {
  std::vector<std::size_t> hashes;
  for (const boost::json::value& rule : array_field(terms, "allow")) {
    if (rule.is_object()) hashes.push_back(hash_of_rule(text_field(rule.get_object(), "rule")));
  }
  std::ranges::sort(hashes);
  return hashes;
}

Result<GrantSpec> read_asked(const std::string& asked) {
  if (asked.empty()) return {};
  const auto parsed = parse_record(asked);
  return parsed ? spec_from_json(*parsed) : std::unexpected(parsed.error());
}

}  // namespace

void Reissuer::follow(std::uint64_t seq, const boost::json::object& record) {
  const boost::json::object& terms = object_field(record, "terms");
  // No rule bears on a grant that has ended.
  if (has_ended(parse_grant_state(text_field(terms, "state")).value_or(GrantState::expired))) return;
  const std::string_view event = text_field(record, "event");
  const auto [place, is_first] = histories_.try_emplace(std::string(text_field(record, "grant")));
  History& history = place->second;
  Hashes rules = hashes_of_allow_rules(terms);

  const bool says = record.contains("asked") && (!is_first || event == "created");
  const bool assumed = is_first && !says && !text_field(terms, "profile").empty();
  if (says || assumed) {
    history.requests.push_back({seq, parse_instant(text_field(record, "time")).value_or(Instant()),
                                says ? boost::json::serialize(record.at("asked")) : ""});
    std::ranges::set_difference(rules, history.latest, std::back_inserter(history.explained));
    std::ranges::sort(history.explained);
    history.has_beginning = history.has_beginning || is_first;
    history.assumed = history.assumed || assumed;
  }
  if (event == "extended") history.extended_at = std::min(history.extended_at, seq);
  history.latest = std::move(rules);
}

Result<std::vector<TimedRule>> Reissuer::expand(const std::vector<RuleSpec>& specs, ListKind list, Instant at) const {
  std::vector<TimedRule> rules;
  for (const RuleSpec& spec : specs) {
    auto expanded = catalog_.expand(spec.text, list);
    if (!expanded) return std::unexpected(std::move(expanded.error()));
    const Instant expires_at = spec.ttl ? narrowing::after(at, *spec.ttl) : never;
    for (Rule& rule : *expanded) rules.push_back({std::move(rule), expires_at, spec.max_uses});
  }
  return rules;
}

/// Gives the allow rules, and sets what else bears on a decision and no later change touches.
Result<std::vector<TimedRule>> Reissuer::issue(const GrantSpec& asked, bool may_shorten, Grant& grant) const {
  GrantSpec own = asked;
  own.profile = grant.profile;
  const auto spec = narrowing::with_profile(std::move(own), catalog_);
  if (!spec) return std::unexpected(spec.error().detail);
  for (const auto& [texts, held] : {std::pair(&spec->deny, &grant.deny), std::pair(&spec->ask, &grant.ask)}) {
    std::vector<RuleSpec> lines;
    for (const std::string& line : *texts) lines.push_back({.text = line});
    auto rules = expand(lines, ListKind::deny, grant.created_at);
    if (!rules) return rules;
    *held = RuleSet(std::move(*rules));
  }
  grant.unlisted = spec->unlisted.value_or(Unlisted::deny);
  grant.inspect = spec->inspect.value_or(false);
  grant.sources = spec->sources;
  if (may_shorten && spec->ttl) {
    grant.expires_at = std::min(grant.expires_at, narrowing::after(grant.created_at, *spec->ttl));
  }
  return expand(spec->allow, ListKind::allow, grant.created_at);
}

Reissued Reissuer::reissue(std::uint64_t seq, const Grant& recorded) const {
  Reissued result{recorded};
  const auto found = histories_.find(recorded.id);
  if (found == histories_.end() || found->second.requests.empty()) return result;
  const History& history = found->second;
  result.assumed = history.assumed;

  std::vector<TimedRule> allow;
  for (const Request& request : history.requests) {
    if (request.seq > seq) break;
    const bool issues = history.has_beginning && &request == &history.requests.front();
    const Result<GrantSpec> asked = read_asked(request.asked);
    auto rules = !asked   ? std::unexpected(asked.error())
                 : issues ? issue(*asked, !history.assumed && seq < history.extended_at, result.grant)
                          : expand(asked->allow, ListKind::allow, request.at);
    if (rules) std::ranges::move(*rules, std::back_inserter(allow));
    if (!rules) result.fault = std::move(rules.error());
    if (!rules && issues) {
      result.grant.allow = {};
      return result;
    }
  }
  for (const TimedRule& timed : recorded.allow.rules()) {
    if (!std::ranges::binary_search(history.explained, hash_of_rule(timed.rule.text()))) allow.push_back(timed);
  }
  result.grant.allow = RuleSet(std::move(allow));
  return result;
}

}  // namespace hallpass::audit
