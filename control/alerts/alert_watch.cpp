#include "control/alerts/alert_watch.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <mutex>
#include <utility>

namespace hallpass::control {
namespace {

using config::AlertRule;

constexpr int slices_in_window = 32;
/// Past this many, addresses share one count: a sandbox may have any number of them.
constexpr std::size_t most_sources = 64;
constexpr std::size_t most_hosts_in_alert = 32;
constexpr std::size_t most_contacts_in_scope = 4096;
constexpr std::size_t most_contacts = 100'000;
constexpr Duration announcement_interval = std::chrono::seconds(60);
constexpr std::uint64_t default_free_bytes = std::uint64_t{1} << 30;

/// The first 407 is how git and Java begin. A task that is being held has been dealt with.
bool never_counts(Reason reason) {
  return reason == Reason::token_missing || reason == Reason::grant_suspended || reason == Reason::lockdown;
}

/// A task that only goes too fast is not probing.
bool is_denial(Reason reason) { return info(reason).verdict == "deny" && reason != Reason::rate_limited; }

bool trips(const RuleSet& hosts, const Ruling& ruling) {
  if (!ruling.attempt.destination) return false;
  const std::uint16_t port = ruling.attempt.destination->port;
  const auto is_listed = [&](const auto& target) {
    // A gateway's DNS query has no port, and once it is refused no connection follows.
    const RuleMatch match = hosts.find(target, port);
    return (port == 0 ? match.host : match.rule) != nullptr;
  };
  if (is_listed(ruling.attempt.destination->host)) return true;
  if (ruling.opening && ruling.opening->server_name && is_listed(*ruling.opening->server_name)) return true;
  if (!ruling.attempt.claimed_host.empty()) {
    const auto claimed = Destination::parse(ruling.attempt.claimed_host, port);
    if (claimed && is_listed(claimed->host)) return true;
  }
  return ruling.answer && std::ranges::any_of(ruling.answer->addresses, is_listed);
}

bool is_event(const AlertRule& rule, const Ruling& ruling) {
  switch (rule.when) {
    case AlertKind::denials:
      return is_denial(ruling.reason);
    case AlertKind::metadata:
      return ruling.reason == Reason::metadata_blocked;
    case AlertKind::stale_token:
      return ruling.reason == Reason::grant_expired || ruling.reason == Reason::grant_revoked;
    case AlertKind::host:
      return trips(rule.hosts, ruling);
    default:
      return false;
  }
}

std::string describe(const Ruling& ruling) {
  const auto& destination = ruling.attempt.destination;
  return fmt::format("{} from {} ({})", destination ? destination->text() : "a request",
                     Host::of(ruling.attempt.client.address).text(), name(ruling.reason));
}

std::string with_count(const AlertRule& rule, const std::string& latest) {
  if (rule.count == 1) return latest;
  return fmt::format("{} within {}, the latest: {}", rule.count, format_duration(rule.within), latest);
}

Suspect suspect_of(const Ruling& ruling) {
  const Grant& root = ruling.authority.grants.back()->grant;
  const Grant& own = ruling.authority.grants.front()->grant;
  return {root.id, root.task, own.id, own.task};
}

/// A host, a space, and the scope in which it may be new. That is the root's, since a child picks its own labels.
std::string contact_of(const Ruling& ruling) {
  const Grant& root = ruling.authority.grants.back()->grant;
  const std::string& host = ruling.attempt.destination->host.text();
  if (const auto agent = root.labels.find("agent"); agent != root.labels.end()) return host + " agent " + agent->second;
  return host + (root.profile.empty() ? " grants without a profile or agent label" : " profile " + root.profile);
}

std::string_view host_of(std::string_view contact) { return contact.substr(0, contact.find(' ')); }

std::string scope_of(const std::string& contact) { return contact.substr(contact.find(' ') + 1); }

template <class Map>
void erase_subject(Map& map, const std::string& subject) {
  map.erase(map.lower_bound({subject, 0}), map.upper_bound({subject, SIZE_MAX}));
}

}  // namespace

void AlertWatch::configure(const std::vector<AlertRule>& rules) {
  const std::scoped_lock lock(mutex_);
  if (rules == rules_) return;
  rules_ = rules;
  roots_.clear();
  sources_.clear();
  alerted_.clear();
  watches_allows_ = std::ranges::any_of(
      rules_, [](const AlertRule& rule) { return rule.when == AlertKind::host || rule.when == AlertKind::new_host; });
}

void AlertWatch::examine(const Ruling& ruling) {
  if (never_counts(ruling.reason) || (ruling.reason == Reason::allowed && !is_of_note(ruling))) return;
  if (!ruling.authority.grants.empty()) return examine_grant(ruling);
  if (ruling.reason == Reason::token_invalid) examine_stranger(ruling);
}

/// Workers share the lock for this, so that ordinary traffic does not queue.
bool AlertWatch::is_of_note(const Ruling& allowed) const {
  const std::shared_lock lock(mutex_);
  return std::ranges::any_of(rules_, [&](const AlertRule& rule) {
    return rule.when == AlertKind::new_host ? is_new(contact_of(allowed)) : is_event(rule, allowed);
  });
}

void AlertWatch::examine_grant(const Ruling& ruling) {
  const std::string& root = ruling.authority.grants.back()->grant.id;
  const std::scoped_lock lock(mutex_);
  const bool is_first = ruling.reason == Reason::allowed && is_new(contact_of(ruling));
  for (std::size_t i = 0; i < rules_.size(); ++i) {
    if (rules_[i].when == AlertKind::new_host && is_first) add_new_host(i, ruling);
    if (is_event(rules_[i], ruling) && add_event(roots_[{root, i}], i, ruling.decided_at)) {
      raise(i, suspect_of(ruling), with_count(rules_[i], describe(ruling))).decision = ruling.id.text();
    }
  }
}

/// Wrong tokens are counted by their address.
void AlertWatch::examine_stranger(const Ruling& ruling) {
  std::pair<std::string, std::size_t> key(Host::of(ruling.attempt.client.address).text(), 0);
  const std::scoped_lock lock(mutex_);
  for (std::size_t i = 0; i < rules_.size(); ++i) {
    if (rules_[i].when != AlertKind::denials) continue;
    key.second = i;
    if (sources_.size() >= most_sources && !sources_.contains(key)) key.first.clear();
    if (add_event(sources_[key], i, ruling.decided_at)) {
      raise(i, {}, with_count(rules_[i], describe(ruling))).decision = ruling.id.text();
    }
  }
}

bool AlertWatch::is_new(const std::string& contact) const {
  const auto known = contacts_.find(scope_of(contact));
  return known == contacts_.end() || !known->second.contains(host_of(contact));
}

/// A host that finds no room is not remembered, so it is still new the next time.
void AlertWatch::add_new_host(std::size_t rule, const Ruling& ruling) {
  Tally& tally = roots_[{ruling.authority.grants.back()->grant.id, rule}];
  if (tally.new_hosts.size() >= most_hosts_in_alert || !tally.new_hosts.insert(contact_of(ruling)).second) return;
  tally.suspect = suspect_of(ruling);
  report_new_hosts(rule, tally, ruling.decided_at);
}

void AlertWatch::report_new_hosts(std::size_t rule, Tally& tally, Instant now) {
  if (tally.new_hosts.empty() || !begin_quiet(tally, rule, now)) return;
  std::vector<std::string> contacts(tally.new_hosts.begin(), tally.new_hosts.end());
  tally.new_hosts.clear();
  std::vector<std::string_view> hosts(contacts.size());
  std::ranges::transform(contacts, hosts.begin(), host_of);
  Alert& alert = raise(rule, tally.suspect,
                       fmt::format("first contact with {} for {}", fmt::join(hosts, ", "), scope_of(contacts.front())));
  for (std::string& contact : contacts) {
    const std::size_t before = contact_count_;
    add_contact(contact);
    if (contact_count_ > before) alert.contacts.push_back(std::move(contact));
  }
}

void AlertWatch::add_contact(const std::string& contact) {
  if (contact_count_ >= most_contacts) return;
  auto& hosts = contacts_[scope_of(contact)];
  if (hosts.size() < most_contacts_in_scope && hosts.emplace(host_of(contact)).second) ++contact_count_;
}

void AlertWatch::remember(const std::string& contact) {
  const std::scoped_lock lock(mutex_);
  add_contact(contact);
}

void AlertWatch::count(AlertKind kind, const Suspect& suspect, const std::string& detail, Instant now) {
  const std::scoped_lock lock(mutex_);
  for (std::size_t i = 0; i < rules_.size(); ++i) {
    if (rules_[i].when == kind && add_event(roots_[{suspect.grant, i}], i, now)) {
      raise(i, suspect, with_count(rules_[i], detail));
    }
  }
}

void AlertWatch::measure(const Grant& root, std::uint64_t bytes_up, Instant now) {
  const std::scoped_lock lock(mutex_);
  for (std::size_t i = 0; i < rules_.size(); ++i) {
    const AlertRule& rule = rules_[i];
    if (rule.when != AlertKind::upload && rule.when != AlertKind::duration) continue;
    Mark from{.at = root.created_at};
    if (const auto cleared = cleared_.find(root.id); cleared != cleared_.end()) from = cleared->second;
    if (const auto alerted = alerted_.find({root.id, i}); alerted != alerted_.end()) from = alerted->second;
    const bool is_upload = rule.when == AlertKind::upload;
    const bool over =
        is_upload ? bytes_up - std::min(bytes_up, from.bytes_up) >= rule.bytes : now - from.at >= rule.longer_than;
    if (!over || !begin_quiet(roots_[{root.id, i}], i, now)) continue;
    alerted_[{root.id, i}] = {bytes_up, now};
    const Duration age = std::chrono::floor<std::chrono::seconds>(now - root.created_at);
    raise(i, {root.id, root.task, root.id, root.task},
          is_upload ? fmt::format("{} bytes sent in all", bytes_up) : "still in use after " + format_duration(age));
  }
}

void AlertWatch::measure_disk(std::uint64_t free, std::uint64_t size, Instant now) {
  const std::scoped_lock lock(mutex_);
  for (std::size_t i = 0; i < rules_.size(); ++i) {
    const std::uint64_t least = rules_[i].bytes != 0 ? rules_[i].bytes : std::min(default_free_bytes, size / 10);
    if (rules_[i].when != AlertKind::disk || free >= least || !begin_quiet(roots_[{"", i}], i, now)) continue;
    raise(i, {},
          fmt::format("the audit log's disk has {} of {} bytes free; once it is full, every request is refused", free,
                      size));
  }
}

void AlertWatch::announce(const std::string& when, std::string detail, Instant now) {
  const std::scoped_lock lock(mutex_);
  Instant& quiet_until = announced_[when];
  if (now < quiet_until) return;
  quiet_until = now + announcement_interval;
  enqueue({.when = when, .detail = std::move(detail)});
}

void AlertWatch::clear(const std::string& root, std::uint64_t bytes_up, Instant now) {
  const std::scoped_lock lock(mutex_);
  erase_subject(roots_, root);
  erase_subject(alerted_, root);
  cleared_[root] = {bytes_up, now};
}

void AlertWatch::sweep(Instant now) {
  const std::scoped_lock lock(mutex_);
  const auto has_run_out = [&](const Tallies::value_type& entry) {
    const auto& [key, tally] = entry;
    return now >= tally.quiet_until &&
           (tally.events.empty() || now - tally.events.back().first > rules_[key.second].within);
  };
  for (auto& [key, tally] : roots_) report_new_hosts(key.second, tally, now);
  std::erase_if(roots_, has_run_out);
  std::erase_if(sources_, has_run_out);
}

void AlertWatch::keep_only(const std::function<bool(const std::string&)>& is_live) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(cleared_, [&](const auto& entry) { return !is_live(entry.first); });
  std::erase_if(alerted_, [&](const auto& entry) { return !is_live(entry.first.first); });
}

std::vector<Alert> AlertWatch::take() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(waiting_, {});
}

/// A slice is dropped once its start has left the window, so no alert comes for fewer events than the rule says.
bool AlertWatch::add_event(Tally& tally, std::size_t rule, Instant now) const {
  const Duration window = rules_[rule].within;
  for (; !tally.events.empty() && now - tally.events.front().first > window; tally.events.pop_front()) {
    tally.total -= tally.events.front().second;
  }
  if (tally.events.empty() || now - tally.events.back().first > window / slices_in_window) {
    tally.events.emplace_back(now, 0);
  }
  ++tally.events.back().second;
  if (++tally.total < rules_[rule].count || !begin_quiet(tally, rule, now)) return false;
  tally.events.clear();
  tally.total = 0;
  return true;
}

bool AlertWatch::begin_quiet(Tally& tally, std::size_t rule, Instant now) const {
  if (now < tally.quiet_until) return false;
  tally.quiet_until = now + rules_[rule].within;
  return true;
}

Alert& AlertWatch::raise(std::size_t rule, Suspect suspect, std::string detail) {
  const AlertAction action = suspect.grant.empty() ? AlertAction::notify : rules_[rule].action;
  return enqueue({std::string(name(rules_[rule].when)), action, std::move(suspect), std::move(detail)});
}

Alert& AlertWatch::enqueue(Alert alert) {
  if (waiting_.empty()) wake_();
  return waiting_.emplace_back(std::move(alert));
}

}  // namespace hallpass::control
