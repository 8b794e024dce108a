#include "cli/commands/grants/grant_flags.hpp"

#include <fmt/core.h>

#include <cstdio>
#include <limits>
#include <utility>

#include "base/text/words.hpp"
#include "config/lists/rule_file.hpp"
#include "grants/issue.hpp"

namespace hallpass::cli {
namespace {

std::unexpected<std::string> bad(std::string_view flag, std::string_view message) {
  return std::unexpected(fmt::format("{}: {}", flag, message));
}

Result<void> read_rules(const Arguments& arguments, const Catalog* catalog, GrantSpec& spec) {
  for (std::string& text : arguments.all("--allow")) spec.allow.push_back({std::move(text)});
  for (const std::string& file : arguments.all("--allow-file")) {
    auto rules = config::read_rule_file(file, catalog);
    if (!rules) return std::unexpected(rules.error());
    if (rules->empty())
      fmt::print(stderr, "hallpass: warning: {} has no rule, so it allows nothing\n", printable(file));
    for (std::string& text : *rules) spec.allow.push_back({std::move(text)});
  }
  spec.deny = arguments.all("--deny");
  return {};
}

Result<void> read_ttl(const Arguments& arguments, GrantSpec& spec) {
  if (const auto text = arguments.get("--ttl")) {
    const auto ttl = parse_duration(*text);
    if (!ttl) return bad("--ttl", ttl.error());
    spec.ttl = *ttl;
  }
  return {};
}

Result<void> read_labels(const Arguments& arguments, GrantSpec& spec) {
  for (const std::string& label : arguments.all("--label")) {
    const auto equals = label.find('=');
    if (equals == 0 || equals == std::string::npos) {
      return bad("--label", fmt::format("{} is not KEY=VALUE; write it like agent=builder", quote(label)));
    }
    const std::string key = label.substr(0, equals);
    if (!spec.labels.emplace(key, label.substr(equals + 1)).second) {
      return bad("--label", fmt::format("the key {} is given twice; keep one", quote(key)));
    }
  }
  return {};
}

Result<void> read_sources(const Arguments& arguments, GrantSpec& spec) {
  for (const std::string& text : arguments.all("--source")) {
    const auto network = Network::parse(text);
    if (!network) return bad("--source", network.error());
    spec.sources.push_back(*network);
  }
  return {};
}

Result<void> read_limit(const Arguments& arguments, std::string_view flag, std::optional<std::uint64_t>& limit) {
  const auto text = arguments.get(flag);
  if (!text) return {};
  limit = lexical::parse_number(*text, std::numeric_limits<std::int64_t>::max());
  if (!limit) {
    return bad(flag, fmt::format("{} is not a whole number; write digits, or 0 for no limit", quote(*text)));
  }
  return {};
}

Result<void> read_size(const Arguments& arguments, std::string_view flag, std::optional<std::uint64_t>& limit) {
  const auto text = arguments.get(flag);
  if (!text) return {};
  const auto size = parse_size(*text);
  if (!size) return bad(flag, size.error());
  limit = *size;
  return {};
}

/// After the rules have been read.
Result<void> read_uses(const Arguments& arguments, GrantSpec& spec) {
  std::optional<std::uint64_t> uses;
  auto read = read_limit(arguments, "--max-uses", uses);
  if (!uses) return read;
  if (spec.allow.empty()) return bad("--max-uses", "it counts the rules of --allow and --allow-file; give one");
  for (RuleSpec& rule : spec.allow) rule.max_uses = *uses;
  return {};
}

Result<void> read_sandbox_address(const Arguments& arguments, GrantSpec& spec) {
  const auto text = arguments.get("--sandbox-address");
  if (!text) return {};
  spec.sandbox_address = Address::parse(*text);
  if (spec.sandbox_address) return {};
  return bad("--sandbox-address", fmt::format("{} is not an IP address; write it like 10.200.0.5", quote(*text)));
}

Result<void> read_depth(const Arguments& arguments, GrantSpec& spec) {
  const auto text = arguments.get("--delegation-depth");
  if (!text) return {};
  const auto depth = lexical::parse_number(*text, max_delegation_depth);
  if (!depth) {
    return bad("--delegation-depth",
               fmt::format("{} is not a number from 0 to {}", quote(*text), max_delegation_depth));
  }
  spec.delegation_depth = static_cast<unsigned>(*depth);
  return {};
}

}  // namespace

std::vector<Option> allow_options() {
  return {
      {"--allow", "RULE", "Allow a host, such as example.com, '*.example.com:8443' or preset:NAME; repeats", true},
      {"--allow-file", "FILE", "Allow the rules in FILE: one a line, or a Squid domain list; repeats", true},
  };
}

Option max_uses_option() {
  return {"--max-uses", "N", "How often each rule of --allow and --allow-file may be used; 0 is no limit"};
}

std::vector<Option> reach_options() {
  auto options = allow_options();
  options.push_back({"--deny", "RULE", "Deny a host even where a rule allows it; repeats", true});
  options.push_back({"--profile", "NAME", "Start from this profile of the configuration"});
  return options;
}

std::vector<Option> grant_options() {
  auto options = reach_options();
  options.insert(options.begin(), {"--task", "NAME", "The task's name: letters, digits, '.', '_' and '-'"});
  options.push_back({"--ttl", "DURATION", "How long the grant lasts, such as 90s or 15m (default: 1h)"});
  options.push_back({"--label", "KEY=VALUE", "A label for the audit log; repeats", true});
  options.push_back({"--source", "NETWORK", "Accept the token only from this address or network; repeats", true});
  options.push_back({"--max-connections", "N", "The most connections open at once; 0 is no limit"});
  options.push_back({"--requests-per-second", "N", "The most requests a second; 0 is no limit"});
  options.push_back({"--max-requests", "N", "The most requests and tunnels in all; 0 is no limit"});
  options.push_back({"--max-bytes-up", "SIZE", "The most that it may send, such as 10MB; 0 is no limit"});
  options.push_back({"--max-bytes-down", "SIZE", "The most that it may receive, such as 2GB; 0 is no limit"});
  options.push_back(max_uses_option());
  options.push_back({"--secret", "NAME", "Put this secret into its requests to the secret's hosts; repeats", true});
  options.push_back(
      {"--sandbox-address", "IP", "Take connections from this address for this grant's, without a token"});
  options.push_back({"--delegation-depth", "N", "How many generations of sub-agents it may delegate to (default: 0)"});
  return options;
}

Result<GrantSpec> grant_spec_from(const Arguments& arguments, const Catalog* catalog) {
  GrantSpec spec;
  spec.task = arguments.get("--task").value_or("");
  spec.profile = arguments.get("--profile").value_or("");
  spec.secrets = arguments.all("--secret");
  // An unset shell variable must not drop the profile's deny list and sources.
  if (arguments.has("--profile") && spec.profile.empty()) return bad("--profile", "the name is empty");
  for (const auto& step :
       {read_rules(arguments, catalog, spec), read_ttl(arguments, spec), read_labels(arguments, spec),
        read_sources(arguments, spec), read_limit(arguments, "--max-connections", spec.max_connections),
        read_limit(arguments, "--requests-per-second", spec.requests_per_second),
        read_limit(arguments, "--max-requests", spec.max_requests),
        read_size(arguments, "--max-bytes-up", spec.max_bytes_up),
        read_size(arguments, "--max-bytes-down", spec.max_bytes_down), read_uses(arguments, spec),
        read_sandbox_address(arguments, spec), read_depth(arguments, spec)}) {
    if (!step) return std::unexpected(step.error());
  }
  return spec;
}

}  // namespace hallpass::cli
