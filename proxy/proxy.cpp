#include "proxy/proxy.hpp"

#include <sched.h>

#include <atomic>

#include "proxy/net/descriptor_limit.hpp"
#include "proxy/net/socket_address.hpp"
#include "proxy/worker.hpp"

namespace hallpass {
namespace {

unsigned usable_cores() {
  cpu_set_t cores{};
  if (::sched_getaffinity(0, sizeof(cores), &cores) != 0) return std::max(1U, std::thread::hardware_concurrency());
  return CPU_COUNT(&cores);
}

}  // namespace

struct Proxy::State {
  explicit State(Services lent) : shared{std::move(lent)} {}

  Shared shared;
  std::vector<Endpoint> endpoints;
  std::uint64_t listeners_added = 0;
  std::vector<std::unique_ptr<Worker>> workers;
};

Result<std::unique_ptr<Proxy>> Proxy::start(const ProxyLayout& layout, const ProxySettings& settings,
                                            const Services& services) {
  net::raise_descriptor_limit();
  auto state = std::make_unique<State>(services);
  // The workers own the listeners between them, so a listener closes when the last has stopped accepting.
  std::vector<std::shared_ptr<const net::Listener>> listeners;
  for (const Endpoint& endpoint : layout.listen) {
    auto listener = net::listen_on(endpoint);
    if (!listener) return std::unexpected(listener.error());
    state->endpoints.push_back(listener->endpoint);
    listeners.push_back(std::make_shared<const net::Listener>(std::move(*listener)));
  }
  auto addresses = net::interface_addresses();
  if (!addresses) return std::unexpected("cannot list this machine's addresses, which the address guard must know");
  Machine machine{std::move(*addresses), state->endpoints};
  machine.listeners.insert(machine.listeners.end(), services.other_listeners.begin(), services.other_listeners.end());

  const unsigned count = layout.threads != 0 ? layout.threads : usable_cores();
  for (unsigned i = 0; i < count; ++i) {
    auto worker = Worker::start(listeners, settings, state->shared, machine);
    if (!worker) return std::unexpected(worker.error());
    state->workers.push_back(std::move(*worker));
  }
  std::unique_ptr<Proxy> proxy(new Proxy(std::move(state)));
  const Result<void> added =
      layout.gateway ? proxy->add_gateway(*layout.gateway, layout.gateway_directory) : Result<void>();
  if (!added) return std::unexpected(added.error());
  return proxy;
}

Proxy::Proxy(std::unique_ptr<State> state) : state_(std::move(state)) {
  state_->shared.services.registry.subscribe(this);
}

Proxy::~Proxy() { state_->shared.services.registry.subscribe(nullptr); }

const std::vector<Endpoint>& Proxy::endpoints() const { return state_->endpoints; }

void Proxy::recheck(std::vector<std::string> grants) {
  const auto shared = std::make_shared<const std::vector<std::string>>(std::move(grants));
  for (const auto& worker : state_->workers) worker->recheck(shared);
}

void Proxy::reconfigure(const ProxySettings& settings) {
  for (const auto& worker : state_->workers) worker->reconfigure(settings);
  recheck_all();
}

void Proxy::recheck_all() {
  for (const auto& worker : state_->workers) worker->recheck_all();
}

std::vector<const Statistics*> Proxy::statistics() const {
  std::vector<const Statistics*> all;
  all.reserve(state_->workers.size());
  for (const auto& worker : state_->workers) all.push_back(&worker->statistics());
  return all;
}

std::uint64_t Proxy::add_listener(Descriptor listening, const TokenHash& owner) {
  const std::uint64_t id = ++state_->listeners_added;
  const auto listener = std::make_shared<const net::Listener>(net::adopt_listener(std::move(listening)));
  for (const auto& worker : state_->workers) worker->add_listener(id, listener, owner);
  return id;
}

void Proxy::remove_listener(std::uint64_t id) {
  for (const auto& worker : state_->workers) worker->remove_listener(id);
}

Result<void> Proxy::add_gateway(const GatewaySettings& settings, const std::filesystem::path& directory) {
  const Result<gateway::Sockets> sockets = gateway::open_sockets(settings);
  if (!sockets) return std::unexpected(sockets.error());
  Shared& shared = state_->shared;
  auto opened = gateway::Gateway::open(settings, directory, shared.services.registry, shared.services.clock);
  if (!opened) return std::unexpected(opened.error());
  shared.gateway = std::move(*opened);
  for (const auto& worker : state_->workers) worker->add_gateway(*shared.gateway, *sockets);
  return {};
}

void Proxy::drain(std::function<void()> drained) {
  const auto busy = std::make_shared<std::atomic<std::size_t>>(state_->workers.size());
  const auto report = [busy, drained = std::move(drained)] {
    if (--*busy == 0) drained();
  };
  for (const auto& worker : state_->workers) worker->drain(report);
}

}  // namespace hallpass
