#pragma once

#include <atomic>
#include <boost/json/object.hpp>
#include <chrono>
#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "audit/write/log.hpp"
#include "config/alerts.hpp"
#include "proxy/dns/resolver.hpp"

namespace hallpass::control {

/// The value of the field webhook-signature, as Standard Webhooks defines it.
std::string webhook_signature(std::string_view key, std::string_view id, std::int64_t timestamp, std::string_view body);

struct WebhookLimits {
  Duration attempt = std::chrono::seconds(10);
  /// The pause before each further attempt.
  std::vector<Duration> retries{std::chrono::seconds(1), std::chrono::seconds(5), std::chrono::seconds(30),
                                std::chrono::minutes(2), std::chrono::minutes(10)};
  Duration stop = std::chrono::seconds(1);
  std::size_t queue = 1000;
};

/// Sends events to the operator's webhook from a thread of its own, which starts with the first.
/// What it has to give up is recorded. One thread at a time may call it.
class Webhook {
 public:
  Webhook(audit::Log& log, const Clock& clock, WebhookLimits limits = {})
      : log_(log), clock_(clock), limits_(std::move(limits)) {}
  ~Webhook() { stop(); }

  /// Events that still wait go to the new target.
  void configure(std::optional<config::WebhookTarget> target, dns::ResolverOptions dns);
  /// Never waits. Does nothing without a target.
  void send(std::string_view type, const boost::json::object& data);
  /// Goes on for at most `WebhookLimits::stop` with what is due. Nothing may be sent after it.
  void stop();

 private:
  using Time = std::chrono::steady_clock::time_point;
  struct Message {
    std::string id;
    std::string body;
    std::size_t failures = 0;
  };

  void run();
  void try_first(std::unique_lock<std::mutex>& lock);
  Result<void> post(const Message& message, const config::WebhookTarget& target, const dns::ResolverOptions& dns);
  void record_loss(const std::string& detail);

  audit::Log& log_;
  const Clock& clock_;
  const WebhookLimits limits_;
  std::atomic<Time> stop_by_{Time::max()};

  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<config::WebhookTarget> target_;
  dns::ResolverOptions dns_;
  std::multimap<Time, Message> queue_;  ///< By when each is due.
  std::size_t dropped_ = 0;
  std::thread thread_;
};

}  // namespace hallpass::control
