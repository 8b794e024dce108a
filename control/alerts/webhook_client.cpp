#include "control/alerts/webhook_client.hpp"

#include <fmt/format.h>

#include "proxy/net/alarm.hpp"

namespace hallpass::control {
namespace {

constexpr Duration poll_interval{50};

/// The host's addresses as a URL has them. libcurl would ask the system, and not `dns.servers`.
Result<std::vector<std::string>> resolve(const Host& host, const dns::ResolverOptions& options,
                                         const std::function<bool()>& must_stop) {
  const auto created = net::Loop::create();
  if (!created) return std::unexpected(created.error());
  net::Loop& loop = **created;
  std::vector<std::string> addresses;
  const auto resolver = dns::make_resolver(loop.context(), options);
  if (!resolver) return std::unexpected(resolver.error());
  (*resolver)->resolve(host, [&](const dns::SharedAnswer& answer) {
    loop.stop();
    if (answer->reason != Reason::allowed) return;
    for (const Address& address : answer->addresses) addresses.push_back(Host::of(address).text());
  });
  net::Alarm alarm(loop);
  const std::function<void()> watch = [&] { must_stop() ? loop.stop() : alarm.after(poll_interval, watch); };
  watch();
  loop.run();
  if (addresses.empty()) return std::unexpected("its name could not be resolved");
  return addresses;
}

}  // namespace

Result<int> exchange_with(const config::WebhookTarget& target, const dns::ResolverOptions& dns, http::Request request,
                          const std::function<bool()>& must_stop) {
  const Destination& destination = target.destination;
  if (!destination.host.address()) {
    const Result<std::vector<std::string>> addresses = resolve(destination.host, dns, must_stop);
    if (!addresses) return std::unexpected(addresses.error());
    request.resolved = fmt::format("{}:{}", destination.text(), fmt::join(*addresses, ","));
  }
  request.url = fmt::format("{}://{}{}", target.tls ? "https" : "http", destination.text(), target.path);
  request.ca_file = target.ca_file;
  const auto reply = http::fetch(std::move(request), must_stop);
  if (!reply) return std::unexpected(reply.error().text);
  return reply->status;
}

}  // namespace hallpass::control
