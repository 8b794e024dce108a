#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/text/words.hpp"
#include "config/sections/sections.hpp"
#include "grants/rules/address_class.hpp"

namespace hallpass::config {
namespace {

constexpr unsigned max_synthetic_prefix = 16;
constexpr std::size_t max_link_name = 15;

bool overlap(const Network& first, const Network& second) { return first.contains(second) || second.contains(first); }

void read_subnets(const Field& field, std::vector<Network>& subnets) {
  for (const Network& subnet : read_networks(field)) {
    const auto other = std::ranges::find_if(subnets, [&](const Network& earlier) { return overlap(earlier, subnet); });
    if (other != subnets.end()) {
      field.fail(fmt::format("{} overlaps {}; keep the larger one", subnet.text(), other->text()));
    } else if (subnet.prefix() == 0 || classify(subnet.base()) == AddressClass::loopback) {
      field.fail(fmt::format("{} is no network of sandboxes; write one like 10.200.0.0/24", subnet.text()));
    } else {
      subnets.push_back(subnet);
    }
  }
}

/// nftables needs one fixed address and port for each family to turn packets to.
void read_endpoints(const Field& field, const std::vector<Network>& subnets, std::vector<Endpoint>& endpoints) {
  for (const Field& item : field.items()) {
    const auto text = item.text("10.200.0.1:3130");
    if (!text) return;
    const auto endpoint = Endpoint::parse(*text);
    if (!endpoint || endpoint->port == 0 || endpoint->address.is_unspecified() ||
        endpoint->address != endpoint->address.unmapped() || classify(endpoint->address) == AddressClass::loopback) {
      return item.fail(fmt::format(
          "sandboxes cannot be turned to {}; write a fixed port and an address that is not loopback: 10.200.0.1:3130",
          quote(*text)));
    }
    endpoints.push_back(*endpoint);
  }
  if (subnets.empty()) return;
  for (const bool v4 : {true, false}) {
    const bool needed = std::ranges::any_of(subnets, [&](const Network& net) { return net.base().is_v4() == v4; });
    const auto given = std::ranges::count_if(endpoints, [&](const Endpoint& at) { return at.address.is_v4() == v4; });
    if (given == (needed ? 1 : 0)) continue;
    field.fail(fmt::format("there is {0} IPv{1} subnet, so write {2} IPv{1} address here", needed ? "an" : "no",
                           v4 ? 4 : 6, needed ? "exactly one" : "no"));
  }
}

bool is_link_pattern(std::string_view text) {
  if (text.size() > max_link_name) return false;
  if (text.ends_with('*')) text.remove_suffix(1);
  return lexical::is_word(text, "._-");
}

void read_interfaces(const Field& field, std::vector<std::string>& interfaces) {
  const auto items = field.items();
  if (items.empty()) field.fail("the list is empty; name a link such as \"sbx*\", or remove the key");
  for (const Field& item : items) {
    const auto text = item.text("sbx0");
    if (!text) continue;
    const bool covers_loopback = *text == "lo" || *text == "lo*" || *text == "l*";
    if (is_link_pattern(*text) && !covers_loopback) {
      interfaces.push_back(*text);
    } else {
      item.fail(
          fmt::format("{} is not a link of sandboxes; write up to {} letters, digits, \".\", \"_\" and \"-\", "
                      "with an optional final \"*\", and leave out lo",
                      quote(*text), max_link_name));
    }
  }
}

void read_synthetic(const Field& field, Network& synthetic) {
  const auto range = field.parsed("198.18.0.0/15", Network::parse);
  if (!range) return;
  // Clients would not send these to the gateway, or the range would hide a metadata address from alerts.
  const auto is_special = [&](const char* special) { return overlap(*range, *Network::parse(special)); };
  if (!range->base().is_v4() || range->prefix() > max_synthetic_prefix ||
      std::ranges::any_of(std::array{"0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/4"}, is_special)) {
    return field.fail(
        fmt::format("{} cannot stand for names; write an unused IPv4 network of /{} or larger, such as "
                    "198.18.0.0/15",
                    range->text(), max_synthetic_prefix));
  }
  synthetic = *range;
}

void check_clashes(const Field& field, const GatewaySettings& gateway, const std::vector<Listener>& listeners) {
  for (const Network& subnet : gateway.subnets) {
    if (!overlap(subnet, gateway.synthetic)) continue;
    field.fail(fmt::format("the subnet {} overlaps the synthetic addresses, {}; set \"synthetic\" to another network",
                           subnet.text(), gateway.synthetic.text()));
  }
  std::vector<Endpoint> own = gateway.listen;
  own.insert(own.end(), gateway.dns.begin(), gateway.dns.end());
  for (const Endpoint& endpoint : own) {
    if (std::ranges::count(own, endpoint) > 1 || std::ranges::count(listeners, endpoint, &Listener::address) > 0) {
      return field.fail(fmt::format("{} has two uses; give each a port of its own", endpoint.text()));
    }
  }
}

}  // namespace

void read_gateway(const Field& field, Settings& settings) {
  GatewaySettings& gateway = settings.gateway.emplace();
  field.section({
      // Before the endpoints, which must match their families.
      {"subnets", [&](const Field& f) { read_subnets(f, gateway.subnets); }},
      {"listen", [&](const Field& f) { read_endpoints(f, gateway.subnets, gateway.listen); }},
      {"dns", [&](const Field& f) { read_endpoints(f, gateway.subnets, gateway.dns); }},
      {"interfaces", [&](const Field& f) { read_interfaces(f, gateway.interfaces); }},
      {"synthetic", [&](const Field& f) { read_synthetic(f, gateway.synthetic); }},
  });
  if (!field.has("listen") || !field.has("dns") || !field.has("subnets")) {
    field.fail(
        "a gateway needs three keys; write it like "
        "{listen: 10.200.0.1:3130, dns: 10.200.0.1:5300, subnets: [10.200.0.0/24]}");
  }
  check_clashes(field, gateway, settings.listen);
}

}  // namespace hallpass::config
