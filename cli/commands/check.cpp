#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <boost/json/object.hpp>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <utility>

#include "base/text/terminal.hpp"
#include "base/text/words.hpp"
#include "cli/commands/check_actions.hpp"
#include "cli/commands/grants/grant_flags.hpp"
#include "cli/commands/project/admit.hpp"
#include "cli/commands/project/locate.hpp"
#include "cli/commands/project/run_policy.hpp"
#include "cli/commands/project/run_section.hpp"
#include "cli/internal_flag.hpp"
#include "config/credentials/services.hpp"
#include "control/server_settings.hpp"
#include "grants/action_rules.hpp"
#include "grants/advice.hpp"
#include "grants/host_ports.hpp"
#include "grants/issue.hpp"
#include "grants/judge.hpp"
#include "grants/rules/narrowest.hpp"
#include "grants/what_if.hpp"
#include "sandbox/secrets.hpp"

namespace hallpass::cli {
namespace {

namespace json = boost::json;

struct Finding {
  Reason reason = Reason::bad_request;
  std::string rule;
  std::string mend;
  std::optional<std::vector<Address>> passed;  ///< Set once the address guard has run.
  bool inspected = false;                      ///< A tunnel to the destination would be.
  bool asks = false;
  Reason would_deny = Reason::allowed;
  bool lacks_actions = false;  ///< Rules on actions apply, and it was taken to have none.
};

std::optional<Destination> parse_destination(std::string_view text) {
  std::optional<std::uint16_t> port;
  if (const auto end = text.find("://"); end != std::string_view::npos) {
    const std::string scheme = lowered(text.substr(0, end));
    if (scheme == "https" || scheme == "wss") port = 443;
    if (scheme == "http" || scheme == "ws") port = 80;
    text.remove_prefix(end + 3);
    text = text.substr(0, text.find_first_of("/?#"));
  }
  auto destination = Destination::parse(text, port);
  if (!destination) return std::nullopt;
  return std::move(*destination);
}

/// The request that DEST and --method stand for. A destination without either a web URL or a method is a tunnel.
std::optional<HttpLine> parse_line(std::string_view text, const std::optional<std::string>& method) {
  const std::size_t end = text.find("://");
  const std::string scheme = end == std::string_view::npos ? "" : lowered(text.substr(0, end));
  const bool is_web = scheme == "https" || scheme == "http" || scheme == "wss" || scheme == "ws";
  if (method ? *method == "CONNECT" : !is_web) return std::nullopt;
  if (!scheme.empty()) text.remove_prefix(end + 3);
  text = text.substr(0, text.find_first_of("?#"));
  return HttpLine{method ? std::string_view(*method) : "GET", text.substr(std::min(text.find('/'), text.size()))};
}

std::vector<Address> read_addresses(const Arguments& arguments) {
  std::vector<Address> addresses;
  for (const std::string& text : arguments.all("--address")) {
    const bool bracketed = text.starts_with('[') && text.ends_with(']');
    const auto address = Address::parse(bracketed ? text.substr(1, text.size() - 2) : text);
    if (!address) {
      throw Failure(
          exit_usage,
          fmt::format("--address: {} is not an IP address; write it like 192.0.2.7 or 2001:db8::7", quote(text)));
    }
    addresses.push_back(*address);
  }
  return addresses;
}

std::string mend_for(Reason reason, const Destination& destination) {
  switch (reason) {
    case Reason::host_not_allowed:
    case Reason::port_not_allowed:
      return fmt::format("add --allow '{}'", destination.text());
    case Reason::method_not_allowed:
      return "add the method, in capitals, to a rule for this path";
    case Reason::path_not_allowed:
      return "add a rule that covers the path however an origin reads it; no rule with a path covers one with ..";
    case Reason::action_not_allowed:
      return "only rules on actions cover this path; name the request's with --action";
    case Reason::denied_by_rule:
      return "remove or narrow that rule in --deny, the profile or policy.deny; deny beats allow";
    case Reason::exceeds_policy:
      return "narrow the grant, or widen policy.ceiling";
    case Reason::address_blocked:
      if (const auto rule = Rule::parse(destination.text(), ListKind::allow);
          rule && !loopback_named_by(*rule).empty()) {
        return fmt::format(
            "for a server, open the network to this host in policy.internal; \"hallpass run\" needs only "
            "--allow '{}'; the proxy's own listeners stay closed",
            destination.text());
      }
      return "open the network to this host in policy.internal; the proxy's own listeners stay closed";
    case Reason::metadata_blocked:
      return "none; no setting opens a cloud metadata endpoint";
    default:
      return {};
  }
}

/// What --action gave for one argument.
std::optional<std::string> given_value(const Action& action, std::span<const std::string> keys) {
  const json::value root = action.arguments.empty() ? json::value() : json::parse(action.arguments);
  const json::value* value = &root;
  for (const std::string& key : keys) {
    value = value->is_object() ? value->get_object().if_contains(key) : nullptr;
    if (value == nullptr) return std::nullopt;
  }
  return value->is_string() ? std::string(value->get_string()) : json::serialize(*value);
}

/// The flags that would allow the actions which are refused.
std::string mend_for_actions(const Policy& policy, Chain chain, const Evidence& evidence) {
  const std::vector<std::string> refused = explain_actions(policy, chain, evidence).refused;
  std::vector<std::string> all;
  all.reserve(evidence.reading->actions.size());
  for (const Action& action : evidence.reading->actions) all.push_back(action.text());
  const Provisos provisos = provisos_of(all, conditions_met(policy, chain, evidence.request()));
  std::vector<std::string> flags;
  for (const Action& action : evidence.reading->actions) {
    if (std::ranges::count(refused, action.text()) == 0) continue;
    std::optional<Rule> rule = narrowest_rule(action, evidence.destination, evidence.http->path);
    if (const auto proviso = provisos.find(action.text()); rule && proviso != provisos.end()) {
      rule = with_keys_of(*rule, proviso->second,
                          [&](std::span<const std::string> keys) { return given_value(action, keys); });
    }
    if (rule) flags.push_back("--allow " + shell_quote(rule->text()));
  }
  return flags.empty() ? "" : fmt::format("add {}", fmt::join(flags, " "));
}

bool is_repository_in(const Grant& grant, const Destination& destination, std::string_view path) {
  std::vector<const TimedRule*> rules;
  grant.allow.add_action_rules(destination.host, destination.port, path_for(std::array{Action{Verb::git_fetch}}, path),
                               rules);
  return std::ranges::any_of(rules,
                             [](const TimedRule* timed) { return timed->rule.action()->protocol() == Protocol::git; });
}

/// Judges as the live proxy would a grant that has used nothing, with `answers` in place of DNS.
Finding try_out(const config::Settings& settings, const Grant& grant, const Destination& destination,
                const std::optional<HttpLine>& line, const Reading& reading, std::vector<Address> answers) {
  const std::array<const Grant*, 1> chain{&grant};
  Evidence evidence{.destination = destination,
                    .client = grant.sources.empty() ? Address() : grant.sources.front().base(),
                    .now = grant.created_at,
                    .model_api = config::is_model_api(destination.host.text()),
                    .approval = Reason::allowed,
                    .limits = Reason::allowed};
  Finding finding{.inspected = judge(settings.policy, chain, evidence).decision.inspect};
  evidence.http = line;
  const ActionRules on_actions(settings.policy, chain, evidence.request());
  finding.lacks_actions = reading.actions.empty() && on_actions.any();
  evidence.reading = &reading;
  Verdict judged = judge(settings.policy, chain, evidence);
  finding.asks = judged.decision.asks || judged.decision.deferred;
  if (!finding.asks) finding.would_deny = judged.decision.would_deny;

  if (const auto& literal = destination.host.address()) answers = {*literal};
  if (destination.host == localhost()) answers.assign(loopback_addresses().begin(), loopback_addresses().end());
  if (judged.needs == Need::lookup && !answers.empty()) {
    // Listing this machine's own addresses takes a netlink socket, and `check` opens none.
    const Machine machine{.listeners = control::listeners_of(settings)};
    evidence.lookup = Lookup{.addresses = answers, .machine = &machine};
    judged = judge(settings.policy, chain, evidence, judged.decision);
    finding.passed = judged.passed;
    // The rule that allowed the name says nothing about a closed address.
    if (judged.refuses() && judged.decision.reason != Reason::denied_by_rule) judged.decision.rule = nullptr;
  }
  finding.reason = judged.decision.reason;
  if (judged.decision.rule != nullptr) finding.rule = judged.decision.rule->text();
  finding.mend = mend_for(finding.reason, destination);
  const bool lacks_host = finding.reason == Reason::host_not_allowed || finding.reason == Reason::port_not_allowed;
  if (!reading.actions.empty() && (lacks_host || finding.reason == Reason::action_not_allowed)) {
    finding.mend = mend_for_actions(settings.policy, chain, evidence);
  } else if (line && reading.actions.empty() && finding.reason == Reason::path_not_allowed &&
             is_repository_in(grant, destination, line->path)) {
    finding.mend = "rules on git's actions cover this repository, but not its web page; try --action git:fetch";
  } else if (lacks_host) {
    const Reason next = decide_with_rule_for(settings.policy, grant, destination);
    if (next == Reason::exceeds_policy) finding.mend += ", and widen policy.ceiling";
    if (next == Reason::address_blocked) finding.mend += ", and " + mend_for(next, destination);
  }
  return finding;
}

std::vector<std::string> texts(const std::vector<Address>& addresses) {
  std::vector<std::string> out;
  out.reserve(addresses.size());
  for (const Address& address : addresses) out.push_back(address.text());
  return out;
}

std::string_view verdict(const Finding& finding) {
  if (finding.reason != Reason::allowed) return "deny";
  return finding.asks ? "ask" : "allow";
}

void print_json(const Finding& finding, const std::optional<Destination>& destination) {
  json::object out{
      {"verdict", verdict(finding)}, {"reason", name(finding.reason)}, {"host", nullptr}, {"port", nullptr}};
  if (destination) {
    out["host"] = destination->host.text();
    out["port"] = destination->port;
  }
  if (!finding.rule.empty()) out["rule"] = finding.rule;
  if (finding.reason == Reason::allowed && finding.would_deny != Reason::allowed)
    out["would_deny"] = name(finding.would_deny);
  if (finding.inspected) out["inspected"] = true;
  if (finding.passed) {
    const auto passed = texts(*finding.passed);
    out["passed"] = json::array(passed.begin(), passed.end());
  }
  if (!finding.mend.empty()) out["mend"] = printable(finding.mend);
  fmt::print("{}\n", json::serialize(out));
}

void print_text(const Finding& finding, std::string subject) {
  const bool allowed = finding.reason == Reason::allowed;
  mask_tokens(subject);
  fmt::print("{} {}\n", verdict(finding), printable(subject));
  if (!allowed) fmt::print("  reason:    {}\n", name(finding.reason));
  if (!finding.rule.empty()) fmt::print("  rule:      {}\n", finding.rule);
  if (allowed && finding.would_deny != Reason::allowed)
    fmt::print("  unlisted:  it would be {}\n", name(finding.would_deny));
  if (allowed && finding.lacks_actions) fmt::print("  actions:   not judged; give --action to try one\n");
  if (!finding.mend.empty()) fmt::print("  mend:      {}\n", printable(finding.mend));
  if (allowed && finding.inspected) fmt::print("  tunnel:    inspected; each request inside is decided\n");
  if (allowed && finding.passed) fmt::print("  addresses: {}\n", fmt::join(texts(*finding.passed), ", "));
  if (allowed && !finding.passed) fmt::print("  addresses: not judged; give --address IP to try a DNS answer\n");
}

/// The project's file, if it is trusted and the flags name nothing else to try. Says which it is.
std::optional<PolicyFile> project_to_check(const Arguments& typed) {
  const auto path = find_project_file();
  if (!path || named_configuration(typed)) return std::nullopt;
  const std::string shown = printable(path->native());
  for (const char* flag : {"--allow", "--allow-file", "--internal", "--profile"}) {
    if (!typed.has(flag)) continue;
    fail(exit_done, fmt::format("{} is not used, since {} is given", shown, flag));
    return std::nullopt;
  }
  try {
    std::optional<PolicyFile> file = admit_project_file(typed);
    if (file && !file->flags().has("--attach")) {
      fail(exit_done, "as for a run under " + shown);
      return file;
    }
    fail(exit_done, shown + " is not used, since it leaves the policy to a server");
  } catch (const Failure&) {
    fail(exit_done, fmt::format("{} is not used; see: {} --show", shown, trust_command(typed, *path)));
  }
  return std::nullopt;
}

/// What `run` adds to the rules that it is given.
void widen_as_run_does(GrantSpec& spec, config::Settings& settings) {
  for (const Rule& rule : spelled_rules(spec, settings.catalog)) {
    if (!loopback_named_by(rule).empty()) settings.policy.internal.push_back(opening_for(rule));
  }
  if (const Result<void> defined = sandbox::define_secrets(spec, settings); !defined) {
    fail(exit_done, "its secrets are left out: " + defined.error());
    spec.secrets.clear();
  }
}

int check(const Arguments& typed) {
  std::optional<PolicyFile> project = project_to_check(typed);
  auto settings = project ? project->load() : load_settings(typed);
  Arguments arguments = project ? merged(project->flags(), typed) : typed;
  if (project) inline_allow_files(arguments, project->named(), settings.catalog);
  // With no configuration to hold them against, rules are tried for what they say.
  if (settings.file.empty()) settings.policy.inspect = true;
  auto spec = grant_spec_from(arguments, &settings.catalog);
  take_internal_rules(arguments, settings, spec);
  if (project) widen_as_run_does(spec, settings);
  const auto answers = read_addresses(arguments);
  const Reading reading{.tried = Protocols().set(),
                        .actions = or_misuse(parse_actions(arguments.all("--action")), "--action: ")};
  std::optional<std::string> method = arguments.get("--method");
  if (!reading.actions.empty() && method == "CONNECT")
    return fail(exit_usage, "--action: a tunnel has none; name another method");
  if (!reading.actions.empty() && !method) method = "POST";
  // RFC 9110, section 9.1: a method is a token.
  if (!lexical::is_word(method.value_or("GET"), "!#$%&'*+-.^_`|~")) {
    return fail(exit_usage, "--method: this is not an HTTP method; write one such as GET");
  }
  spec.task = "check";
  const auto grant = draft_grant(spec, settings.policy, settings.catalog, Instant());
  if (!grant && grant.error().reason == Reason::bad_request) return fail(exit_usage, grant.error().detail);

  const std::string text = arguments.get("DEST").value_or("");
  const auto destination = parse_destination(trimmed(text));
  Finding finding;
  if (!destination) {
    finding.mend = "write HOST:PORT or an http(s) URL, with an ASCII name, a dotted-decimal address or an [IPv6] one";
  } else if (!grant) {
    finding.reason = grant.error().reason;
    finding.mend = "the server would not issue this grant: " + grant.error().detail;
  } else {
    std::optional<HttpLine> line = parse_line(trimmed(text), method);
    const std::string path = line ? path_for(reading.actions, line->path) : "";
    if (line) line->path = path;
    finding = try_out(settings, *grant, *destination, line, reading, answers);
  }

  if (arguments.has("--json")) {
    print_json(finding, destination);
  } else {
    print_text(finding, destination ? destination->text() : text);
  }
  return verdict(finding) == "allow" ? exit_done : exit_failed;
}

}  // namespace

std::vector<Command> check_commands() {
  auto options = reach_options();
  options.push_back(
      {"--internal", "RULE", "As for run: allow this, also at addresses that are not public; repeats", true});
  options.push_back(
      {"--address", "IP", "Stands in for the DNS answer; without it only the name is judged; repeats", true});
  options.push_back({"--method", "METHOD",
                     "The request's method (default: GET for a URL, POST with --action, a tunnel for HOST:PORT)"});
  options.push_back({"--action", "ACTION", "What the request does, such as git:push=main; repeats", true});
  options.push_back({"--json", "", "Print the verdict as JSON"});
  options.push_back({.name = "DEST", .value_name = "DEST", .help = "HOST:PORT or a URL", .required = true});
  return {{"check", "Decide offline whether a grant would reach a destination",
           "hallpass check --allow '*.example.com' --address 10.0.0.7 https://api.example.com/", options, check}};
}

}  // namespace hallpass::cli
