#include "grants/rules/rule_set.hpp"

#include <algorithm>
#include <unordered_map>

#include "grants/rules/action_pattern.hpp"
#include "grants/rules/http_rules.hpp"
#include "grants/rules/name_patterns.hpp"

namespace hallpass {
namespace {

using Scope = Rule::Scope;
using Tables = std::vector<const PortTable*>;

/// The rules for one host pattern.
struct Entry {
  PortTable whole;                        ///< Those without methods and paths.
  std::vector<const TimedRule*> counted;  ///< Those of `whole` that have `max_uses`.
  std::unique_ptr<HttpRules> http;

  void add(const TimedRule& timed) {
    if (timed.rule.is_http()) {
      if (!http) http = std::make_unique<HttpRules>();
      http->add(timed);
      return;
    }
    whole.add(timed);
    if (timed.max_uses > 0) counted.push_back(&timed);
  }

  void seal() {
    whole.seal();
    if (http) http->seal();
  }
};
using Entries = std::vector<const Entry*>;

struct NetworkHash {
  std::size_t operator()(const Network& network) const {
    const auto bytes = network.base().bytes();
    return std::hash<std::string_view>()({reinterpret_cast<const char*>(bytes.data()), bytes.size()}) +
           network.prefix();
  }
};

template <class Map, class Visit>
void visit_entry(const Map& map, const typename Map::key_type& key, const Visit& visit) {
  if (const auto found = map.find(key); found != map.end()) visit(found->second);
}

/// A look-up costs one hash probe for each label of a name, or for each prefix length in use.
struct Hosts {
  // The keys point into the rules.
  std::unordered_map<std::string_view, Entry> names;
  std::unordered_map<std::string_view, Entry> subdomains;
  NamePatterns patterns;  ///< Those keys of both that have a `*`.
  std::unordered_map<Network, Entry, NetworkHash> networks;
  std::vector<unsigned> v4_prefixes;
  std::vector<unsigned> v6_prefixes;
  Entry any;

  void add(const TimedRule& timed) {
    const Rule& rule = timed.rule;
    const Scope scope = rule.scope();
    if (scope == Scope::any) any.add(timed);
    if (scope == Scope::name || scope == Scope::name_and_subdomains) names[rule.name()].add(timed);
    if (scope == Scope::subdomains || scope == Scope::name_and_subdomains) subdomains[rule.name()].add(timed);
    if (rule.name().contains('*')) patterns.add(rule.name());
    if (scope == Scope::network) {
      networks[rule.network()].add(timed);
      auto& prefixes = rule.network().base().is_v4() ? v4_prefixes : v6_prefixes;
      const unsigned prefix = rule.network().prefix();
      if (std::ranges::find(prefixes, prefix) == prefixes.end()) prefixes.push_back(prefix);
    }
  }

  void seal() {
    any.seal();
    for (auto& entry : names) entry.second.seal();
    for (auto& entry : subdomains) entry.second.seal();
    for (auto& entry : networks) entry.second.seal();
  }

  /// Visits what `same`, which is `names` or `subdomains`, has for `name`, and the wildcards over every domain above
  /// it.
  template <class Visit>
  void visit_name(const std::unordered_map<std::string_view, Entry>& same, std::string_view name,
                  const Visit& visit) const {
    visit_entry(same, name, visit);
    visit(any);
    patterns.visit(
        name, [&](std::string_view pattern, bool whole) { visit_entry(whole ? same : subdomains, pattern, visit); });
    if (subdomains.empty()) return;
    for (std::size_t dot = name.find('.'); dot != std::string_view::npos; dot = name.find('.', dot + 1)) {
      visit_entry(subdomains, name.substr(dot + 1), visit);
    }
  }

  /// Visits everything that holds `address` and has a prefix of at most `longest` bits.
  template <class Visit>
  void visit_around(const Address& address, unsigned longest, const Visit& visit) const {
    visit(any);
    for (const unsigned prefix : address.is_v4() ? v4_prefixes : v6_prefixes) {
      if (prefix <= longest) visit_entry(networks, Network::around(address, prefix), visit);
    }
  }

  template <class Visit>
  void visit_covering(const Host& host, const Visit& visit) const {
    if (const auto& address = host.address()) return visit_around(address->unmapped(), 128, visit);
    visit_name(names, host.text(), visit);
  }
};

void improve(RuleMatch& match, const PortTable& table, std::uint16_t port) {
  match.host = longer_lived(match.host, table.longest_lived());
  if (const PortTable::Run* run = table.find(port)) {
    match.rule = longer_lived(match.rule, run->rule);
    match.raw = longer_lived(match.raw, run->raw);
  }
}

RuleMatch match_whole(const Hosts& hosts, const Host& host, std::uint16_t port) {
  RuleMatch match;
  hosts.visit_covering(host, [&](const Entry& entry) { improve(match, entry.whole, port); });
  return match;
}

HttpMatch match_http(const Hosts& hosts, const Host& host, std::uint16_t port, const HttpLine& line) {
  HttpMatch match;
  std::optional<PathReading> path;
  hosts.visit_covering(host, [&](const Entry& entry) {
    if (!entry.http || entry.http->ports().find(port) == nullptr) return;
    if (!path) path.emplace(line.path);
    entry.http->improve(match, port, line.method, *path);
  });
  return match;
}

/// The rules with `max_uses` that cover a request, live or not.
std::vector<const TimedRule*> counted_rules(const Hosts& hosts, const Destination& destination,
                                            const std::optional<HttpLine>& line) {
  std::vector<const TimedRule*> found;
  const auto take = [&](const std::vector<const TimedRule*>& counted) {
    for (const TimedRule* timed : counted) {
      const auto& methods = timed->rule.methods();
      const bool has_method = methods.empty() || (line && std::ranges::find(methods, line->method) != methods.end());
      if (has_method && timed->rule.covers_port(destination.port)) found.push_back(timed);
    }
  };
  hosts.visit_covering(destination.host, [&](const Entry& entry) {
    take(entry.counted);
    if (!entry.http || !line) return;
    for (const HttpRules::Leaf* leaf : entry.http->covering(PathReading(line->path))) take(leaf->counted);
  });
  return found;
}

bool cover_range(const Tables& tables, PortRange range, bool raw, Instant now) {
  for (unsigned port = range.first; port <= range.last;) {
    unsigned reached = 0;
    for (const PortTable* table : tables) {
      const PortTable::Run* run = table->find(static_cast<std::uint16_t>(port));
      if (run == nullptr) continue;
      const TimedRule* cover = raw ? run->raw : run->rule;
      if (cover != nullptr && now < cover->expires_at) reached = std::max<unsigned>(reached, run->last);
    }
    if (reached == 0) return false;
    port = reached + 1;
  }
  return true;
}

bool cover_ports(const Tables& tables, const Rule& rule, Instant now) {
  return std::ranges::all_of(rule.ports(),
                             [&](PortRange range) { return cover_range(tables, range, rule.raw(), now); });
}

/// By the rules without actions, on the paths of `pattern`.
bool cover_paths(const Entries& entries, const Rule& rule, std::string_view pattern, Instant now) {
  Tables for_every_method;
  HttpRules::Leaves leaves;
  for (const Entry* entry : entries) {
    for_every_method.push_back(&entry->whole);
    if (!entry->http || !rule.is_http()) continue;
    for (const HttpRules::Leaf* leaf : entry->http->covering_all(pattern)) {
      leaves.push_back(leaf);
      for_every_method.push_back(&leaf->every_method);
    }
  }
  if (rule.methods().empty()) return cover_ports(for_every_method, rule, now);
  return std::ranges::all_of(rule.methods(), [&](const std::string& method) {
    Tables tables = for_every_method;
    for (const HttpRules::Leaf* leaf : leaves) {
      visit_entry(leaf->by_method, method, [&](const PortTable& table) { tables.push_back(&table); });
    }
    return cover_ports(tables, rule, now);
  });
}

/// By rules on the same verb.
bool cover_action(const Entries& entries, const Rule& rule, Instant now) {
  const ActionPattern& wanted = *rule.action();
  std::vector<const TimedRule*> wider;
  for (const Entry* entry : entries) {
    if (!entry->http) continue;
    for (const HttpRules::Leaf* leaf : entry->http->covering_all(rule.path())) {
      std::ranges::copy_if(leaf->on_actions, std::back_inserter(wider), [&](const TimedRule* timed) {
        const ActionPattern& own = *timed->rule.action();
        return own.verb == wanted.verb ? own.asks_no_more_than(wanted)
                                       : wanted.verb == Verb::mcp_session && own.brings(wanted.verb);
      });
    }
  }
  const auto covered_by = [&](const auto& test) {
    PortTable table;
    for (const TimedRule* timed : wider) {
      if (test(*timed->rule.action())) table.add(*timed);
    }
    table.seal();
    return cover_ports({&table}, rule, now);
  };
  if (wanted.names.empty()) {
    return covered_by([&](const ActionPattern& own) { return own.names.empty() || own.verb != wanted.verb; });
  }
  return std::ranges::all_of(wanted.names, [&](const Glob& name) {
    const Spelling sample = name.sample();
    return covered_by([&](const ActionPattern& own) {
      return own.test_name(sample) == Truth::yes || std::ranges::count(own.names, name.pattern(), &Glob::pattern) > 0;
    });
  });
}

/// `entries` each hold all of the hosts in question.
bool cover(const Entries& entries, const Rule& rule, Instant now) {
  const ActionPattern* action = rule.action();
  if (action != nullptr && cover_action(entries, rule, now)) return true;
  if (action != nullptr && action->verb == Verb::model_tool) return false;
  if (action == nullptr || action->protocol() != Protocol::git) return cover_paths(entries, rule, rule.path(), now);
  return std::ranges::all_of(paths_of_repositories(rule.path()),
                             [&](const std::string& pattern) { return cover_paths(entries, rule, pattern, now); });
}

}  // namespace

struct RuleSet::Index {
  std::vector<TimedRule> rules;
  Hosts all;
  std::unique_ptr<Hosts> free;  ///< The rules without `max_uses`. Null if that is all of them.
};

RuleSet::RuleSet(std::vector<TimedRule> rules) {
  if (rules.empty()) return;
  has_http_ = std::ranges::any_of(rules, &Rule::is_http, &TimedRule::rule);
  has_actions_ = std::ranges::any_of(rules, [](const TimedRule& timed) { return timed.rule.action() != nullptr; });
  has_counted_ = std::ranges::any_of(rules, [](const TimedRule& rule) { return rule.max_uses > 0; });
  auto index = std::make_shared<Index>();
  index->rules = std::move(rules);
  if (has_counted_) index->free = std::make_unique<Hosts>();
  for (const TimedRule& rule : index->rules) {
    index->all.add(rule);
    if (index->free && rule.max_uses == 0) index->free->add(rule);
  }
  index->all.seal();
  if (index->free) index->free->seal();
  index_ = std::move(index);
}

std::span<const TimedRule> RuleSet::rules() const {
  if (!index_) return {};
  return index_->rules;
}

RuleMatch RuleSet::find(const Host& host, std::uint16_t port) const {
  return index_ ? match_whole(index_->all, host, port) : RuleMatch();
}

RuleMatch RuleSet::find(const Address& address, std::uint16_t port) const {
  RuleMatch match;
  if (!index_) return match;
  index_->all.visit_around(address.unmapped(), 128, [&](const Entry& entry) { improve(match, entry.whole, port); });
  return match;
}

RuleMatch RuleSet::find_http(const Host& host, std::uint16_t port) const {
  RuleMatch match;
  if (!has_http_) return match;
  index_->all.visit_covering(host, [&](const Entry& entry) {
    if (entry.http) improve(match, entry.http->ports(), port);
  });
  return match;
}

const TimedRule* RuleSet::find_http_specific(const Host& host, std::uint16_t port) const {
  if (!has_http_) return nullptr;
  RuleMatch match;
  index_->all.visit_covering(host, [&](const Entry& entry) {
    if (entry.http && &entry != &index_->all.any) improve(match, entry.http->ports(), port);
  });
  return match.rule;
}

HttpMatch RuleSet::find_http(const Host& host, std::uint16_t port, const HttpLine& line) const {
  return has_http_ ? match_http(index_->all, host, port, line) : HttpMatch();
}

ProtocolMatch RuleSet::find_protocols(const Host& host, std::uint16_t port) const {
  ProtocolMatch match{};
  if (!has_actions_) return match;
  index_->all.visit_covering(host, [&](const Entry& entry) {
    if (entry.http) entry.http->improve(match, port);
  });
  return match;
}

void RuleSet::add_action_rules(const Host& host, std::uint16_t port, std::string_view path,
                               std::vector<const TimedRule*>& rules) const {
  if (!has_actions_) return;
  index_->all.visit_covering(host, [&](const Entry& entry) {
    if (entry.http) entry.http->add_action_rules(port, path, rules);
  });
}

const TimedRule* RuleSet::find_on_every_port(const Host& host, bool with_http) const {
  if (!index_) return nullptr;
  Tables tables;
  const TimedRule* found = nullptr;
  const auto take = [&](const PortTable& table) {
    if (table.longest_lived() == nullptr) return;
    tables.push_back(&table);
    found = longer_lived(found, table.longest_lived());
  };
  index_->all.visit_covering(host, [&](const Entry& entry) {
    take(entry.whole);
    if (entry.http && with_http) take(entry.http->ports());
  });
  return cover_range(tables, {1, 65535}, false, Instant::min()) ? found : nullptr;
}

Reliance RuleSet::reliance(const Destination& destination, const std::optional<HttpLine>& line, Instant now,
                           bool raw) const {
  if (!index_) return {};
  const auto is_of_no_use = [&](const TimedRule* rule) {
    return rule->expires_at <= now || (raw && !rule->rule.raw());
  };
  const Hosts& free = index_->free ? *index_->free : index_->all;
  const RuleMatch whole = match_whole(free, destination.host, destination.port);
  Reliance found{.free = raw ? whole.raw : whole.rule};
  if (line && has_http_ && !raw) {
    found.free = longer_lived(found.free, match_http(free, destination.host, destination.port, *line).rule);
  }
  if (found.free != nullptr && is_of_no_use(found.free)) found.free = nullptr;
  if (!has_counted_) return found;
  found.counted = counted_rules(index_->all, destination, line);
  std::erase_if(found.counted, is_of_no_use);
  std::ranges::sort(found.counted, {}, [](const TimedRule* rule) { return std::pair(rule->expires_at, rule); });
  return found;
}

bool RuleSet::covers(const Rule& rule, Instant now) const {
  if (!index_) return false;
  const Hosts& hosts = index_->all;
  if (rule.scope() == Scope::any) return cover({&hosts.any}, rule, now);

  Entries wider;
  const auto collect = [&](const Entry& entry) { wider.push_back(&entry); };
  if (rule.scope() == Scope::network) {
    hosts.visit_around(rule.network().base(), rule.network().prefix(), collect);
    return cover(wider, rule, now);
  }
  const auto covered_with = [&](const auto& same_domain) {
    wider.clear();
    hosts.visit_name(same_domain, rule.name(), collect);
    return cover(wider, rule, now);
  };
  return (rule.scope() == Scope::subdomains || covered_with(hosts.names)) &&
         (rule.scope() == Scope::name || covered_with(hosts.subdomains));
}

bool RuleSet::operator==(const RuleSet& other) const {
  // Versions of a grant share the lists that did not change.
  return index_ == other.index_ ||
         std::ranges::equal(rules(), other.rules(), [](const TimedRule& a, const TimedRule& b) {
           return a.expires_at == b.expires_at && a.max_uses == b.max_uses && a.rule.text() == b.rule.text();
         });
}

}  // namespace hallpass
