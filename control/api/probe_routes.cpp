// The routes that need no token: health and metrics.
#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <limits>

#include "audit/fleet/shipper.hpp"
#include "control/api/admin_route.hpp"
#include "control/containment/containment.hpp"
#include "proxy/statistics.hpp"

// No label takes its value from a request, so a task can neither add series nor put text into them.
namespace hallpass::control {
namespace {

using prometheus::ClientMetric;
using prometheus::MetricFamily;
using prometheus::MetricType;
using Workers = std::vector<const Statistics*>;

std::uint64_t total(const Workers& workers, const auto& figure_of) {
  std::uint64_t sum = 0;
  for (const Statistics* worker : workers) sum += std::invoke(figure_of, *worker).get();
  return sum;
}

ClientMetric count(std::uint64_t value, std::vector<ClientMetric::Label> labels = {}) {
  ClientMetric metric;
  metric.label = std::move(labels);
  metric.counter.value = static_cast<double>(value);
  return metric;
}

MetricFamily gauge(const char* name, const char* help, auto value) {
  ClientMetric metric;
  metric.gauge.value = static_cast<double>(value);
  return {name, help, MetricType::Gauge, {metric}};
}

/// Every reason is there from the start, because a rate over a series that appears at 1 misses that event.
MetricFamily decisions(const Workers& workers) {
  MetricFamily family{"hallpass_decisions_total", "Decisions on requests.", MetricType::Counter, {}};
  for (std::size_t index = 0; index < static_cast<std::size_t>(Reason::done); ++index) {
    const ReasonInfo& reason = info(static_cast<Reason>(index));
    const auto figure = [index](const Statistics& worker) -> const Figure& { return worker.decisions[index]; };
    family.metric.push_back(count(total(workers, figure),
                                  {{"reason", std::string(reason.name)}, {"verdict", std::string(reason.verdict)}}));
  }
  return family;
}

MetricFamily histogram(const char* name, const char* help, const Workers& workers, Timings Statistics::* timings) {
  constexpr auto& bounds = Timings::bounds_in_seconds;
  ClientMetric metric;
  ClientMetric::Histogram& sums = metric.histogram;
  for (std::size_t index = 0; index <= bounds.size(); ++index) {
    sums.sample_count +=
        total(workers, [&](const Statistics& worker) -> const Figure& { return (worker.*timings).buckets[index]; });
    sums.bucket.push_back(
        {sums.sample_count, index < bounds.size() ? bounds[index] : std::numeric_limits<double>::infinity()});
  }
  const auto time = [&](const Statistics& worker) -> const Figure& { return (worker.*timings).total_ns; };
  sums.sample_sum = static_cast<double>(total(workers, time)) / 1e9;
  return {name, help, MetricType::Histogram, {metric}};
}

std::vector<MetricFamily> collect(const AdminApi& api) {
  const Workers& workers = api.workers;
  const audit::Log& log = api.log;
  const audit::Progress progress = log.progress();
  const net::Capacity& capacity = *workers.front()->capacity;
  return {
      decisions(workers),
      gauge("hallpass_open_connections", "Connections of clients to the proxy.",
            total(workers, &Statistics::connections)),
      gauge("hallpass_held_bytes", "Memory and kernel buffers that tasks make the server hold.", capacity.held.bytes()),
      gauge("hallpass_held_bytes_limit", "What all tasks together may hold.", capacity.bytes),
      gauge("hallpass_held_descriptors", "Sockets that tasks make the server hold.", capacity.held.descriptors.load()),
      gauge("hallpass_held_descriptors_limit", "The sockets that all tasks together may hold.", capacity.descriptors),
      {"hallpass_shed_connections_total",
       "Connections and streams cut because their family held too much.",
       MetricType::Counter,
       {count(total(workers, &Statistics::shed))}},
      {"hallpass_relayed_bytes_total",
       "Bytes relayed for tasks; up is towards the destination.",
       MetricType::Counter,
       {count(total(workers, &Statistics::bytes_up), {{"direction", "up"}}),
        count(total(workers, &Statistics::bytes_down), {{"direction", "down"}})}},
      {"hallpass_model_tokens_total",
       "Tokens that calls to models have cost.",
       MetricType::Counter,
       {count(total(workers, &Statistics::model_tokens))}},
      histogram("hallpass_dns_duration_seconds", "Look-ups that the cache could not answer.", workers,
                &Statistics::dns),
      histogram("hallpass_dial_duration_seconds", "Dials that succeeded.", workers, &Statistics::dial),
      histogram("hallpass_revoke_duration_seconds", "From the end of access to the reset of each connection.", workers,
                &Statistics::cut),
      gauge("hallpass_pending_approvals", "Questions that wait for an operator, in a fleet those of all nodes.",
            api.containment.approvals().pending_count()),
      gauge("hallpass_requests_awaiting_approval", "Requests and tunnels that this server holds for an answer.",
            api.containment.held_requests().size()),
      gauge("hallpass_audit_lag_seconds", "Age of the oldest audit record that is not on disk yet.",
            std::chrono::duration<double>(progress.lag).count()),
      gauge("hallpass_audit_unsigned_records", "Audit records that no checkpoint covers yet.", progress.unsigned_count),
      gauge("hallpass_audit_records", "Records written in the life of the audit log.", progress.written),
      gauge("hallpass_audit_writable", "1 while the audit log can be written.", log.writable() ? 1 : 0),
      gauge("hallpass_ready", "1 while /readyz answers 200.", api.readiness() == Reason::allowed ? 1 : 0),
  };
}

void add_backlog(std::vector<MetricFamily>& families, const audit::fleet::Backlog& backlog) {
  families.push_back(
      gauge("hallpass_audit_unshipped_records", "Audit records that the fleet's database lacks.", backlog.records));
  families.push_back(gauge("hallpass_audit_shipping_lag_seconds", "Age of the oldest audit record that is not shipped.",
                           std::chrono::duration<double>(backlog.age).count()));
}

void add_replica(std::vector<MetricFamily>& families, const StoreLink& replica) {
  families.push_back(gauge("hallpass_store_silence_seconds",
                           "Time since this node last heard from the fleet's database.",
                           std::chrono::duration<double>(replica.silence()).count()));
  families.push_back(gauge("hallpass_store_unstored_changes", "Changes that hold at this node and are not stored yet.",
                           replica.unstored()));
}

net::Task<Answer> report_metrics(Call& call) {
  const AdminApi& api = call.api;
  std::vector<MetricFamily> families = collect(api);
  if (api.grants.link().is_shared()) add_replica(families, api.grants.link());
  if (api.shipper != nullptr) add_backlog(families, api.shipper->backlog());
  co_return text_reply("text/plain; version=0.0.4; charset=utf-8", prometheus::TextSerializer().Serialize(families));
}

wire::LocalReply status_reply(std::string_view status) { return json_reply(200, {{"status", status}}); }

net::Task<Answer> report_health(Call& /*call*/) { co_return status_reply("ok"); }

net::Task<Answer> report_readiness(Call& call) {
  const Reason reason = call.api.readiness();
  if (reason == Reason::allowed) co_return status_reply("ready");
  const std::string_view detail = reason == Reason::shutdown ? "The server is stopping." : info(reason).sentence;
  co_return problem(503, name(reason), std::string(detail));
}

}  // namespace

std::vector<Route> probe_routes() {
  using enum Freshness;
  return {
      {"GET", "/healthz", Scope::probe, local, report_health},
      {"GET", "/readyz", Scope::probe, local, report_readiness},
      {"GET", "/metrics", Scope::probe, local, report_metrics},
  };
}

}  // namespace hallpass::control
