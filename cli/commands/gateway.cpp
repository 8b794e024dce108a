#include <fmt/core.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <limits>
#include <set>

#include "base/text/words.hpp"
#include "cli/command.hpp"
#include "proxy/gateway/ruleset.hpp"
#include "proxy/net/socket_address.hpp"

namespace hallpass::cli {
namespace {

/// Adds the link of each default route in one of the kernel's tables, whose columns are given.
void add_uplinks(std::set<std::string>& links, const char* table, std::size_t link_column, std::size_t mask_column) {
  std::ifstream file(table);
  for (std::string line; std::getline(file, line);) {
    const std::vector<std::string_view> row = words_of(line);
    if (row.size() <= std::max(link_column, mask_column)) continue;
    if (row[mask_column].find_first_not_of('0') == std::string::npos) links.emplace(row[link_column]);
  }
}

/// The links with an address in a subnet. One with a default route carries more than sandboxes, and treating it as
/// theirs would cut the machine off.
Result<std::vector<std::string>> links_in_subnets(const GatewaySettings& settings) {
  std::set<std::string> uplinks;
  add_uplinks(uplinks, "/proc/net/route", 0, 7);
  add_uplinks(uplinks, "/proc/net/ipv6_route", 9, 1);
  ifaddrs* list = nullptr;
  if (::getifaddrs(&list) != 0) return std::unexpected("cannot list this machine's links; set gateway.interfaces");
  std::set<std::string> links;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    const int family = entry->ifa_addr != nullptr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    if ((family != AF_INET && family != AF_INET6) || (entry->ifa_flags & IFF_LOOPBACK) != 0) continue;
    net::SocketAddress address;
    std::memcpy(address.data(), entry->ifa_addr, family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6));
    // An address may have a label of its own, such as "br0:1".
    const std::string link(entry->ifa_name, std::strcspn(entry->ifa_name, ":"));
    if (settings.serves(address.endpoint().address) && !uplinks.contains(link)) links.insert(link);
  }
  ::freeifaddrs(list);
  for (const std::string& link : links) {
    if (link.find_first_of("\"\\*") == std::string::npos) continue;
    return std::unexpected(fmt::format("nftables cannot name the link {}; rename it", printable(link)));
  }
  return std::vector<std::string>(links.begin(), links.end());
}

/// A script that is cut short must not look like a whole one.
int print_script(const std::string& script) {
  const bool written = std::fputs(script.c_str(), stdout) >= 0 && std::fflush(stdout) == 0;
  return written ? exit_done : fail(exit_failed, "cannot write the rules");
}

int print_sidecar_rules(const Arguments& arguments) {
  const std::string text = arguments.get("--uid").value_or(std::to_string(::geteuid()));
  const auto number = lexical::parse_number(text, std::numeric_limits<std::uint32_t>::max() - 1);
  if (!number) {
    return fail(exit_usage, "--uid takes the number of the user that serve runs as, such as 65532");
  }
  const auto uid = static_cast<std::uint32_t>(*number);
  if (uid == 0) {
    return fail(exit_usage,
                "these rules would let every process of root out; run serve as a user of its own, and "
                "name that with --uid");
  }
  return print_script(gateway::sidecar_ruleset(uid));
}

int print_rules(const Arguments& arguments) {
  if (arguments.has("--sidecar")) return print_sidecar_rules(arguments);
  if (arguments.has("--uid")) return fail(exit_usage, "--uid goes with --sidecar");
  const Result<config::Settings> settings = config::load(config_sources(arguments));
  if (!settings) return fail(exit_usage, settings.error());
  if (!settings->gateway) {
    return fail(exit_usage,
                "the configuration has no gateway; add one like \"gateway: {listen: 10.200.0.1:3130, dns: "
                "10.200.0.1:5300, subnets: [10.200.0.0/24]}\", or pass --sidecar");
  }
  GatewaySettings covered = *settings->gateway;
  if (covered.interfaces.empty()) {
    auto links = links_in_subnets(covered);
    if (!links) return fail(exit_failed, links.error());
    covered.interfaces = std::move(*links);
  }
  if (covered.interfaces.empty()) {
    fmt::print(stderr,
               "hallpass: warning: no link of sandboxes was found, so these rules miss a sandbox that uses an "
               "address outside the subnets; set gateway.interfaces\n");
  }
  std::vector<Endpoint> listeners;
  listeners.reserve(settings->listen.size());
  for (const config::Listener& listener : settings->listen) listeners.push_back(listener.address);
  return print_script(gateway::gateway_ruleset(covered, listeners));
}

/// `nft -f -` succeeds on empty input and a pipeline ends as its last command does, so a script would go on to start
/// its task unconfined. A line that nft cannot parse carries the failure through the pipe.
int print_rules_or_fail_the_pipe(const Arguments& arguments) {
  const int status = print_rules(arguments);
  struct stat output{};
  if (status != exit_done && ::fstat(STDOUT_FILENO, &output) == 0 && S_ISFIFO(output.st_mode)) {
    print_script("\"hallpass gateway rules failed\"\n");
  }
  return status;
}

}  // namespace

std::vector<Command> gateway_commands() {
  return {{"gateway rules",
           "Print the nftables rules that leave sandboxes no other way out",
           "hallpass gateway rules | nft -f -",
           {{"--sidecar", "", "For a network namespace that hallpass shares with its task"},
            {"--uid", "UID", "With --sidecar: the user that serve runs as (default: the caller)"}},
           print_rules_or_fail_the_pipe}};
}

}  // namespace hallpass::cli
