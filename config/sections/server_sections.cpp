#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/text/words.hpp"
#include "config/load.hpp"
#include "config/sections/sections.hpp"

namespace hallpass::config {
namespace {

void read_advertise(const Field& field, Listener& listener) {
  const auto text = field.text("proxy.example.com:3128");
  if (!text) return;
  const auto port = listener.address.port == 0 ? std::nullopt : std::optional(listener.address.port);
  if (const auto destination = Destination::parse(*text, port)) {
    listener.advertise = destination->text();
  } else {
    field.fail(fmt::format("{} is not a host and port; write it like proxy.example.com:3128", quote(*text)));
  }
}

Listener read_listener(const Field& field) {
  Listener listener;
  const auto address = [&](const Field& f) {
    assign(listener.address, f.parsed("127.0.0.1:3128", parse_listen_address));
  };
  if (!field.is_map()) {
    address(field);
    return listener;
  }
  field.section({
      {"address", address},
      {"advertise", [&](const Field& f) { read_advertise(f, listener); }},
      {"tls", [&](const Field& f) { read_tls_files(f, listener.cert_file, listener.key_file); }},
      {"proxy_protocol_from", [&](const Field& f) { listener.proxy_protocol_from = read_networks(f); }},
  });
  if (!field.has("address")) field.fail("this listener has no address; add \"address: 127.0.0.1:3128\"");
  return listener;
}

Result<Endpoint> parse_dns_server(const std::string& text) {
  for (const auto& spelling : {text, text + ":53", fmt::format("[{}]:53", text)}) {
    if (const auto server = Endpoint::parse(spelling); server && server->port != 0) return *server;
  }
  return std::unexpected(fmt::format(
      "{} is not the address of a DNS server; write an IP address and, if it is not 53, a port: 192.0.2.53:5353",
      quote(text)));
}

void read_dns_servers(const Field& field, std::vector<Endpoint>& servers) {
  for (const Field& item : field.items()) {
    if (const auto server = item.parsed("192.0.2.53", parse_dns_server)) servers.push_back(*server);
  }
}

void read_sync(const Field& field, std::optional<Duration>& sync) {
  const auto text = field.text("100ms");
  if (!text) return;
  if (lowered(*text) == "always") {
    sync.reset();
  } else if (lexical::is_digit(text->front())) {
    assign(sync, field.duration());
  } else {
    field.fail(fmt::format("{} is not an interval; write a duration such as 100ms, or always", quote(*text)));
  }
}

/// The value may hold a password, so no fault quotes it.
void read_postgres_address(const Field& field, std::string& address) {
  const auto text = field.text("postgresql://hallpass@db.example.com/hallpass");
  if (!text) return;
  const bool is_uri = text->starts_with("postgresql://") || text->starts_with("postgres://");
  if (is_uri || (text->contains('=') && !text->contains("://"))) {
    address = *text;
  } else {
    field.fail("this is not the address of a database; write it like postgresql://hallpass@db.example.com/hallpass");
  }
}

constexpr std::size_t longest_node_name = 64;

void read_node_name(const Field& field, std::string& node) {
  const auto text = field.text("proxy-1");
  if (!text) return;
  if (text->size() <= longest_node_name && lexical::is_word(*text, "._-")) {
    node = *text;
  } else {
    field.fail(fmt::format("{} cannot name a node; use up to {} letters, digits, \".\", \"_\" and \"-\"", quote(*text),
                           longest_node_name));
  }
}

std::string machine_name() {
  std::array<char, longest_node_name + 1> buffer{};
  std::string name = lexical::as_word(::gethostname(buffer.data(), buffer.size()) == 0 ? buffer.data() : "", "._-");
  return name.empty() ? "localhost" : name;
}

}  // namespace

Result<Endpoint> parse_listen_address(std::string_view text) {
  constexpr std::string_view localhost = "localhost:";
  const std::string address = lowered(trimmed(text));
  const auto endpoint =
      Endpoint::parse(address.starts_with(localhost) ? "127.0.0.1:" + address.substr(localhost.size()) : address);
  if (endpoint) return *endpoint;
  // Elsewhere a port alone means every interface, which nobody should get by accident.
  const std::string port =
      address.substr(address.starts_with(':') || address.starts_with("*:") ? address.find(':') + 1 : 0);
  if (Endpoint::parse("127.0.0.1:" + port)) {
    return std::unexpected(fmt::format(
        "{0} has no address; write 127.0.0.1:{1} for this machine alone, or 0.0.0.0:{1} for every interface",
        quote(text), port));
  }
  return std::unexpected(fmt::format(
      "{} is not an IP address with a port up to 65535; write it like 127.0.0.1:3128 or \"[::1]:3128\"", quote(text)));
}

void read_tls_files(const Field& field, std::filesystem::path& cert_file, std::filesystem::path& key_file) {
  field.section({
      {"cert_file", [&](const Field& f) { assign(cert_file, f.path()); }},
      {"key_file", [&](const Field& f) { assign(key_file, f.path()); }},
  });
  if (!field.has("cert_file") || !field.has("key_file")) {
    field.fail("TLS needs both files; write it like {cert_file: hallpass.crt, key_file: hallpass.key}");
  }
}

void read_listen(const Field& field, std::vector<Listener>& listeners) {
  constexpr std::size_t most = 64;
  const auto items = field.items();
  if (items.empty()) field.fail("there is no address; write one like 127.0.0.1:3128, or remove the key");
  if (items.size() > most) return field.fail(fmt::format("there are too many listeners; keep to {}", most));
  for (const Field& item : items) {
    Listener listener = read_listener(item);
    const Endpoint& address = listener.address;
    if (address.port != 0 && std::ranges::find(listeners, address, &Listener::address) != listeners.end()) {
      item.fail(fmt::format("{} is listed twice; remove one", address.text()));
    }
    listeners.push_back(std::move(listener));
  }
}

void read_dns(const Field& field, Settings& settings) {
  field.section({
      {"servers", [&](const Field& f) { read_dns_servers(f, settings.dns_servers); }},
  });
}

void read_timeouts(const Field& field, Timeouts& timeouts) {
  field.section({
      {"request", [&](const Field& f) { assign(timeouts.request, f.duration()); }},
      {"dns", [&](const Field& f) { assign(timeouts.dns, f.duration()); }},
      {"connect", [&](const Field& f) { assign(timeouts.connect, f.duration()); }},
      {"idle", [&](const Field& f) { assign(timeouts.idle, f.duration()); }},
      {"approval", [&](const Field& f) { assign(timeouts.approval, f.duration()); }},
      {"drain", [&](const Field& f) { assign(timeouts.drain, f.duration(Duration::zero())); }},
  });
}

void read_audit(const Field& field, Audit& audit) {
  constexpr std::uint64_t least_file_size = 1000;
  field.section({
      {"sync", [&](const Field& f) { read_sync(f, audit.sync); }},
      {"denials_per_second", [&](const Field& f) { assign(audit.denials_per_second, f.number()); }},
      {"file_size", [&](const Field& f) { assign(audit.file_size, f.size(least_file_size)); }},
      {"stdout", [&](const Field& f) { assign(audit.to_stdout, f.flag()); }},
      {"key_file", [&](const Field& f) { assign(audit.key_file, f.path()); }},
      {"compress", [&](const Field& f) { assign(audit.compress, f.flag()); }},
      {"keep", [&](const Field& f) { audit.keep = f.duration(std::chrono::seconds(1)); }},
      {"max_size", [&](const Field& f) { audit.max_size = f.size(least_file_size); }},
  });
}

void read_store(const Field& field, Settings& settings) {
  constexpr Duration least_staleness = std::chrono::milliseconds(500);
  Fleet& fleet = settings.fleet;
  field.section({
      {"keep_ended", [&](const Field& f) { assign(settings.keep_ended_grants, f.duration(Duration::zero())); }},
      {"postgres", [&](const Field& f) { read_postgres_address(f, fleet.postgres); }},
      {"audit_postgres", [&](const Field& f) { read_postgres_address(f, fleet.audit_postgres); }},
      {"node", [&](const Field& f) { read_node_name(f, fleet.node); }},
      {"max_staleness", [&](const Field& f) { assign(fleet.max_staleness, f.duration(least_staleness)); }},
      {"tunnel_grace", [&](const Field& f) { assign(fleet.tunnel_grace, f.duration(Duration::zero())); }},
  });
  for (const std::string_view key : {"audit_postgres", "node", "max_staleness", "tunnel_grace"}) {
    if (!field.has(key) || field.has("postgres")) continue;
    field.fail(fmt::format("{} is for a fleet; add \"postgres: postgresql://...\", or remove it", key));
  }
  if (fleet.enabled() && fleet.node.empty()) fleet.node = machine_name();
}

}  // namespace hallpass::config
