#include "cli/commands/run/mends.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text/lexical.hpp"
#include "base/text/terminal.hpp"
#include "control/server_settings.hpp"
#include "grants/advice.hpp"
#include "grants/host_ports.hpp"
#include "grants/rules/action_pattern.hpp"
#include "grants/rules/address_class.hpp"
#include "grants/what_if.hpp"
#include "sandbox/network/own_hosts.hpp"

namespace hallpass::cli {
namespace {

constexpr std::size_t most_for_a_request = 12;

bool has_usual_port(const Place& place) { return place.port == https_port || place.port == http_port; }

bool is_synthetic(const Address& address) { return GatewaySettings().synthetic.contains(address); }

std::string flag_with(std::string_view flag, const std::string& rule) {
  return fmt::format("{} {}", flag, lexical::is_word(rule, "._-:/") ? rule : shell_quote(rule));
}

Mend no_flag(const Place& place, std::string_view why) {
  return {.remark = fmt::format("no flag lets {} through: {}", place.text(), why)};
}

/// The run's grant as if it refused what no rule covers. Only a server knows its own profiles and secrets.
Grant strict_grant(const GrantSpec& spec, const config::Settings& settings) {
  Grant grant = draft_grant(spec, settings.policy, settings.catalog, Instant()).value_or(Grant());
  grant.unlisted = Unlisted::deny;
  grant.sources.clear();
  grant.expires_at = never;
  return grant;
}

Request request_to(const Place& place, const std::optional<HttpLine>& line, const Reading* reading) {
  const bool asks_a_model = reading != nullptr && std::ranges::any_of(reading->actions, [](const Action& action) {
                              return info(action.verb).protocol == Protocol::model;
                            });
  return {.destination = {*Host::parse(place.host), place.port == 0 ? https_port : place.port},
          .http = line,
          .reading = reading,
          .model_api = asks_a_model};
}

/// As if the request had this one action.
Reading reading_of(const std::string& action) {
  Reading reading{.tried = Protocols().set()};
  if (auto parsed = action_of(action)) reading.actions.push_back(std::move(*parsed));
  return reading;
}

}  // namespace

/// What was refused.
struct Mends::Trial {
  const Place& place;
  std::optional<HttpLine> line;
  const Reading* reading = nullptr;
  bool needs_raw = false;
  bool was_blocked = false;
  std::vector<Address> addresses;  ///< As far as they are known.
};

Mends::Mends(const Plan& plan, bool attached)
    : plan_(plan),
      settings_(plan.settings),
      spec_(plan.spec),
      attached_(attached),
      confined_(plan.launch.confinement) {}

Mend Mends::for_host_port(std::uint16_t port) {
  const Place place{localhost().text(), port};
  return first_that_helps({.place = place}, {place.text()});
}

Mend Mends::for_place(const Place& place, const Visits& visits, Reason reason) {
  const Trial trial{.place = place,
                    .needs_raw = reason == Reason::protocol_mismatch || reason == Reason::sni_mismatch,
                    .was_blocked = reason == Reason::address_blocked,
                    .addresses = visits.blocked};
  if (!is_for_want_of_a_rule(reason) && !trial.needs_raw && !trial.was_blocked) return {};
  if (!visits.refused_to_task)
    return no_flag(place, "it was asked for under a delegated grant, which has its own rules");
  if (confined_ && sandbox::is_own_host(plan_.launch.network, *Host::parse(place.host))) {
    return no_flag(place, "it is the command's own server, which a program must reach without the proxy");
  }
  const auto literal = Host::parse(place.host)->address();
  if (literal && is_synthetic(*literal)) {
    return no_flag(place, "such an address only stands for a name, which the program must look up inside the run");
  }
  if (place.port == 0 && place.host.starts_with('_')) return no_flag(place, "inside a run, DNS has only addresses");
  if (trial.was_blocked && resolves_for_upstream(&place) && std::ranges::any_of(trial.addresses, is_synthetic)) {
    return {.remark =
                "the DNS server's addresses only stand for names, as inside another run; add: --upstream-send name"};
  }
  if (trial.was_blocked && trial.addresses.empty()) return no_flag(place, "hallpass itself listens there");

  if (trial.needs_raw) return first_that_helps(trial, {"tcp://" + place.text()});
  if (!visits.narrow_rule.empty() && (trial.was_blocked || reason == Reason::rule_expired)) {
    return first_that_helps(trial, {visits.narrow_rule});
  }
  // Its requests were seen, and get rules of their own.
  if (reason == Reason::host_not_allowed && !visits.lacking.empty() && visits.was_allowed() &&
      !visits.needs.whole_host()) {
    return {};
  }
  if (place.port == 0) return first_that_helps(trial, {place.host, "https://" + place.host});
  // Only the port that was asked for is to be opened on a machine nearby.
  const bool is_near = trial.was_blocked || place.host == localhost().text() ||
                       (literal && classify(*literal) != AddressClass::public_unicast);
  // The other usual port may be open to some requests only.
  if (has_usual_port(place) && !is_near && reason != Reason::port_not_allowed)
    return first_that_helps(trial, {place.host, place.text()});
  return first_that_helps(trial, {place.text()});
}

std::vector<Mend> Mends::for_request(const Place& place, const Deed& deed) {
  const HttpLine line{deed.method, deed.path};
  std::vector<Mend> mends;
  const Provisos provisos = provisos_of(deed.actions, deed.conditions);
  const auto mend = [&](std::span<const std::string> actions) {
    const std::vector<Rule> rules = rules_for_refused(place.destination(), line, actions, provisos);
    if (rules.empty()) return;
    const Rule& rule = rules.front();
    // A request that was not read may yet get a rule on actions.
    const std::string front = rule.text().substr(0, rule.text().find(' '));
    Reading reading = reading_of(actions.empty() ? front : actions.front());
    const bool has_placeholders = !actions.empty() && provisos.contains(actions.front());
    if (has_placeholders) reading.conditions.emplace(rule.action()->conditions_text, "y");
    mends.push_back(first_that_helps({.place = place, .line = line, .reading = &reading},
                                     {rule.text(), on_one_port(rule, place.destination())}));
    if (has_placeholders && !mends.back().flag.empty()) {
      mends.push_back({.remark = "arguments are not recorded; write the values to allow in place of the capitals"});
    }
    if (front == "git:push=" + std::string(unknown_branch) && !mends.back().flag.empty()) {
      mends.push_back({.remark = "git was stopped before it named its branch; write that in place of BRANCH"});
    }
  };
  if (deed.actions.empty()) mend({});
  for (const std::string& action : deed.actions) {
    const Reading reading = reading_of(action);
    const std::array<const Grant*, 1> chain{&grant()};
    if (decide(settings_.policy, chain, request_to(place, line, &reading), Instant()).allowed()) continue;
    if (mends.size() < most_for_a_request) mend({&action, 1});
  }
  return mends;
}

const Grant& Mends::grant() {
  if (!grant_) grant_ = strict_grant(spec_, settings_);
  return *grant_;
}

Mend Mends::first_that_helps(const Trial& trial, const std::vector<std::string>& rules) {
  Mend mend;
  for (const std::string& text : rules) {
    const Result<Rule> rule = Rule::parse(text, ListKind::allow);
    if (rule) mend = try_rule(trial, *rule);
    if (!mend.flag.empty()) break;
  }
  return mend;
}

Mend Mends::try_rule(const Trial& trial, const Rule& rule) {
  const Place& place = trial.place;
  Policy policy = settings_.policy;
  policy.inspect = policy.inspect || rule.is_http();
  const Request request = request_to(place, trial.line, trial.reading);
  const Machine machine{.listeners = control::listeners_of(settings_)};
  const auto decided = [&] { return decide_with_rule(policy, grant(), rule, request, trial.addresses, machine); };
  const Decision decision = decided();
  if (decision.reason == Reason::exceeds_policy) {
    return no_flag(place,
                   place.port == 0 ? "policy.ceiling does not cover its port 443" : "policy.ceiling does not cover it");
  }
  if (decision.reason == Reason::denied_by_rule) return no_flag(place, "a deny rule covers it");
  if (trial.needs_raw && !decision.raw)
    return no_flag(place, "it is inspected, and so must speak HTTP under its own name");
  if (decision.allowed() && !trial.was_blocked) return {.flag = flag_with("--allow", rule.text())};

  policy.internal.push_back(opening_for(rule));
  if (!decided().allowed()) return no_flag(place, "its address is one that nothing opens");
  if (attached_) return no_flag(place, "its address is not public, and only the server's policy.internal opens that");
  return {.flag = flag_with(confined_ && !loopback_named_by(rule).empty() ? "--allow" : "--internal", rule.text())};
}

/// Whether the name was looked up here although an upstream proxy could have done it.
bool Mends::resolves_for_upstream(const Place* place) const {
  const std::optional<UpstreamProxy>& upstream = settings_.upstream;
  if (attached_ || !upstream || upstream->send_name || place == nullptr) return false;
  const Host host = *Host::parse(place->host);
  return !host.address() && host != localhost() && upstream->except.find(host, place->port).rule == nullptr;
}

bool Mends::may_live_longer() const {
  const auto profile = settings_.catalog.profiles.find(spec_.profile);
  const std::optional<Duration> ttl =
      spec_.ttl || profile == settings_.catalog.profiles.end() ? spec_.ttl : profile->second.ttl;
  return ttl && *ttl < settings_.policy.max_ttl;
}

/// Empty unless the place is inspected only for variables that became secrets unasked.
std::string Mends::flags_against_inspection(const Place* place) const {
  if (place == nullptr) return {};
  const Destination destination{*Host::parse(place->host), place->port};
  GrantSpec without = spec_;
  std::string flags;
  for (const config::ConfiguredSecret& configured : settings_.secrets) {
    const Secret& secret = configured.secret;
    if (std::ranges::count(plan_.withheld.adopted, secret.variable) == 0) continue;
    if (secret.hosts.find(destination.host, destination.port).rule == nullptr) continue;
    if (std::erase(without.secrets, secret.name) > 0) flags += " --keep-env " + secret.variable;
  }
  if (flags.empty()) return {};
  auto grant = draft_grant(without, settings_.policy, settings_.catalog, Instant());
  if (!grant) return {};
  grant->sources.clear();
  const std::array<const Grant*, 1> chain{&*grant};
  return decide(settings_.policy, chain, {.destination = destination}, Instant()).inspect ? "" : flags;
}

std::string Mends::remark_on(Reason reason, const Place* place) const {
  switch (reason) {
    case Reason::connect_failed:
    case Reason::connect_timeout:
      if (place != nullptr && place->host == localhost().text()) {
        return fmt::format("nothing on the host's loopback answered on port {}", place->port);
      }
      return resolves_for_upstream(place)
                 ? "the fault may be the upstream proxy's, from https_proxy or upstream_proxy; "
                   "if it takes only names, add: --upstream-send name"
                 : "";
    case Reason::dns_failed:
    case Reason::dns_timeout:
      return resolves_for_upstream(place)
                 ? "if only the upstream proxy can resolve outside names, add: --upstream-send name"
                 : "";
    case Reason::grant_expired:
      return may_live_longer() ? "the grant ran out before the command ended; give it a longer --ttl"
                               : "the grant ran out before the command ended; policy.max_ttl allows it no longer";
    case Reason::quota_exceeded:
      return "a budget ran out; see --max-requests, --max-bytes-up, --max-bytes-down, --max-model-tokens and "
             "--max-uses";
    case Reason::approval_timeout:
      return attached_ ? "nobody answered; while the command runs, start: hallpass approval watch"
                       : "nobody answered; while the command runs, start: hallpass approval watch --run last";
    case Reason::action_unreadable:
      return "a request could not be read as one list of actions; its refusal told the program why";
    case Reason::rate_limited:
      return "the command met a limit; see --requests-per-second and --max-connections, which above 10000 also gives "
             "more memory";
    case Reason::sni_mismatch:
      return "TLS named another host than its tunnel did, or none; only a tcp:// rule lets that through";
    case Reason::client_tls_failed:
      if (const std::string flags = flags_against_inspection(place); !flags.empty()) {
        return "a program may not trust the inspection CA, which is in $SSL_CERT_FILE; to hand it the real key, and "
               "leave that host uninspected, add:" +
               flags;
      }
      return "a program may not trust the inspection CA, which is in $SSL_CERT_FILE";
    case Reason::upstream_tls_failed:
      return attached_ ? "if that host has a private CA, the server needs it as inspect.upstream_ca_file"
                       : "if that host has a private CA, name it in $SSL_CERT_FILE, or as inspect.upstream_ca_file in "
                         "a --config file";
    default:
      return "";
  }
}

}  // namespace hallpass::cli
