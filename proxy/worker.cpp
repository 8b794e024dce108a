#include "proxy/worker.hpp"

#include <pthread.h>
#include <spdlog/spdlog.h>

#include <csignal>

#include "proxy/entry/session.hpp"

namespace hallpass {

Result<std::unique_ptr<Worker>> Worker::start(const std::vector<std::shared_ptr<const net::Listener>>& listeners,
                                              const ProxySettings& settings, const Services& services,
                                              DenialTally& tally, const Machine& machine) {
  auto loop = net::Loop::create();
  if (!loop) return std::unexpected(loop.error());
  auto resolver = dns::make_resolver((*loop)->context(), settings.dns);
  if (!resolver) return std::unexpected(resolver.error());

  std::unique_ptr<Worker> worker(
      new Worker(std::move(*loop), settings, services, tally, machine, std::move(*resolver)));
  for (const auto& listener : listeners) {
    auto acceptor = net::Acceptor::start(*worker->loop_, listener,
                                         [&site = worker->site_](net::Descriptor accepted, const Endpoint& client) {
                                           Session::start(site, std::move(accepted), client);
                                         });
    if (!acceptor) return std::unexpected("cannot watch the listener on " + listener->endpoint.text());
    worker->acceptors_.push_back(std::move(acceptor));
  }
  worker->thread_ = std::thread(&Worker::run, worker.get());
  return worker;
}

Worker::Worker(std::unique_ptr<net::Loop> loop, ProxySettings settings, const Services& services, DenialTally& tally,
               const Machine& machine, std::unique_ptr<dns::Resolver> resolver)
    : loop_(std::move(loop)),
      post_(loop_->poster()),
      settings_(std::move(settings)),
      gate_(*loop_, services, settings_, tally, machine, std::move(resolver)),
      pool_(*loop_),
      site_{*loop_, buffers_, gate_, pool_, connections_, settings_, services} {}

Worker::~Worker() {
  if (!thread_.joinable()) return;
  post_([this] { loop_->stop(); });
  thread_.join();
}

void Worker::run() {
  // Signals are the main thread's business, and splice(2) has no flag that holds SIGPIPE back.
  sigset_t all{};
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_BLOCK, &all, nullptr);
  ::pthread_setname_np(::pthread_self(), "worker");
  loop_->run();
  acceptors_.clear();
  connections_.cut_all(Reason::shutdown);
}

void Worker::recheck(std::shared_ptr<const std::vector<std::string>> grants) {
  post_([this, grants = std::move(grants)] {
    for (const std::string& grant : *grants) {
      gate_.recheck(grant);
      pool_.close_all_of(grant);
    }
  });
}

void Worker::reconfigure(const ProxySettings& settings) {
  post_([this, settings] { apply(settings); });
}

void Worker::apply(const ProxySettings& settings) {
  settings_ = settings;
  // Also with the same options, since the system's resolver settings may have changed.
  if (auto resolver = dns::make_resolver(loop_->context(), settings.dns)) {
    gate_.replace_resolver(std::move(*resolver));
  } else {
    spdlog::error("keeping the earlier DNS settings: {}", resolver.error());
  }
  gate_.recheck_all();
  pool_.clear();
}

void Worker::drain(std::function<void()> drained) {
  post_([this, drained = std::move(drained)] {
    acceptors_.clear();
    connections_.drain(drained);
  });
}

}  // namespace hallpass
