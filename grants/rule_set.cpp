#include "grants/rule_set.hpp"

#include <algorithm>
#include <unordered_map>

#include "grants/port_table.hpp"

namespace hallpass {
namespace {

using Scope = Rule::Scope;
using Tables = std::vector<const PortTable*>;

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

void improve(RuleMatch& match, const PortTable& table, std::uint16_t port) {
  match.host = longer_lived(match.host, table.longest_lived());
  if (const PortTable::Run* run = table.find(port)) {
    match.rule = longer_lived(match.rule, run->rule);
    match.raw = longer_lived(match.raw, run->raw);
  }
}

bool cover_ports(const Tables& tables, const Rule& rule, Instant now) {
  for (const PortRange& range : rule.ports()) {
    for (unsigned port = range.first; port <= range.last;) {
      unsigned reached = 0;
      for (const PortTable* table : tables) {
        const PortTable::Run* run = table->find(static_cast<std::uint16_t>(port));
        if (run == nullptr) continue;
        const TimedRule* cover = rule.raw() ? run->raw : run->rule;
        if (cover != nullptr && now < cover->expires_at) reached = std::max<unsigned>(reached, run->last);
      }
      if (reached == 0) return false;
      port = reached + 1;
    }
  }
  return true;
}

}  // namespace

/// A look-up costs one hash probe for each label of a name, or for each prefix length in use.
struct RuleSet::Index {
  std::vector<TimedRule> rules;
  // The keys point into `rules`.
  std::unordered_map<std::string_view, PortTable> names;
  std::unordered_map<std::string_view, PortTable> subdomains;
  std::unordered_map<Network, PortTable, NetworkHash> networks;
  std::vector<unsigned> v4_prefixes;
  std::vector<unsigned> v6_prefixes;
  PortTable any;

  void add(const TimedRule& timed) {
    const Rule& rule = timed.rule;
    const Scope scope = rule.scope();
    if (scope == Scope::any) any.add(timed);
    if (scope == Scope::name || scope == Scope::name_and_subdomains) names[rule.name()].add(timed);
    if (scope == Scope::subdomains || scope == Scope::name_and_subdomains) subdomains[rule.name()].add(timed);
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

  /// Visits the wildcards over every domain above `name`.
  template <class Visit>
  void visit_above(std::string_view name, const Visit& visit) const {
    visit(any);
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
};

RuleSet::RuleSet(std::vector<TimedRule> rules) {
  if (rules.empty()) return;
  auto index = std::make_shared<Index>();
  index->rules = std::move(rules);
  for (const TimedRule& rule : index->rules) index->add(rule);
  index->seal();
  has_counted_ = std::ranges::any_of(index->rules, &TimedRule::max_uses);
  index_ = std::move(index);
}

std::span<const TimedRule> RuleSet::rules() const {
  if (!index_) return {};
  return index_->rules;
}

RuleMatch RuleSet::find(const Host& host, std::uint16_t port) const {
  if (const auto& address = host.address()) return find(*address, port);
  RuleMatch match;
  if (!index_) return match;
  const auto visit = [&](const PortTable& table) { improve(match, table, port); };
  visit_entry(index_->names, host.text(), visit);
  index_->visit_above(host.text(), visit);
  return match;
}

RuleMatch RuleSet::find(const Address& address, std::uint16_t port) const {
  RuleMatch match;
  if (!index_) return match;
  index_->visit_around(address.unmapped(), 128, [&](const PortTable& table) { improve(match, table, port); });
  return match;
}

Reliance RuleSet::reliance(const Destination& destination, const std::optional<HttpLine>&, Instant now,
                           bool raw) const {
  Reliance found;
  for (const TimedRule& timed : rules()) {
    if (timed.expires_at <= now || (raw && !timed.rule.raw())) continue;
    if (!timed.rule.covers_host(destination.host) || !timed.rule.covers_port(destination.port)) continue;
    if (timed.max_uses == 0) found.free = longer_lived(found.free, &timed);
    if (timed.max_uses > 0) found.counted.push_back(&timed);
  }
  return found;
}

bool RuleSet::covers(const Rule& rule, Instant now) const {
  if (!index_) return false;
  if (rule.scope() == Scope::any) return cover_ports({&index_->any}, rule, now);

  Tables wider;
  const auto collect = [&](const PortTable& table) { wider.push_back(&table); };
  if (rule.scope() == Scope::network) {
    index_->visit_around(rule.network().base(), rule.network().prefix(), collect);
    return cover_ports(wider, rule, now);
  }
  index_->visit_above(rule.name(), collect);
  const auto covered_with = [&](const auto& same_domain) {
    Tables tables = wider;
    visit_entry(same_domain, rule.name(), [&](const PortTable& table) { tables.push_back(&table); });
    return cover_ports(tables, rule, now);
  };
  return (rule.scope() == Scope::subdomains || covered_with(index_->names)) &&
         (rule.scope() == Scope::name || covered_with(index_->subdomains));
}

}  // namespace hallpass
