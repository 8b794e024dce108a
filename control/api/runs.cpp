#include "control/api/runs.hpp"

// clang-format off
#include <utility>  // Boost 1.81 uses std::exchange without including it.
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
// clang-format on

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "control/api/admin_request.hpp"
#include "control/api/replies.hpp"
#include "control/credentials/environment.hpp"
#include "proxy/proxy.hpp"

namespace hallpass::control {
namespace {

using Watched = boost::asio::posix::stream_descriptor;

int socket_option(const Descriptor& socket, int name) {
  int value = 0;
  socklen_t size = sizeof value;
  return ::getsockopt(socket.get(), SOL_SOCKET, name, &value, &size) == 0 ? value : -1;
}

/// A blocking listener would stall a worker.
bool is_listener(const Descriptor& socket) {
  return socket_option(socket, SO_PROTOCOL) == IPPROTO_TCP && socket_option(socket, SO_ACCEPTCONN) == 1 &&
         (::fcntl(socket.get(), F_GETFL) & O_NONBLOCK) != 0;
}

/// Holding a writing end, the server would wait for itself.
bool is_lifeline(const Descriptor& pipe) {
  struct stat status{};
  return ::fstat(pipe.get(), &status) == 0 && S_ISFIFO(status.st_mode) &&
         (::fcntl(pipe.get(), F_GETFL) & O_ACCMODE) == O_RDONLY;
}

Descriptor copy_of(const Descriptor& original) { return Descriptor(::fcntl(original.get(), F_DUPFD_CLOEXEC, 0)); }

}  // namespace

struct Runs::Run {
  std::string actor;
  Descriptor listener;  ///< Until the proxy has it.
  Watched lifeline;
  std::optional<std::uint64_t> listener_id;
};

Runs::Runs(net::Loop& loop, GrantService& grants, Proxy& proxy, const Clock& clock, std::string authority)
    : loop_(loop), grants_(grants), proxy_(proxy), clock_(clock), authority_(std::move(authority)) {}

Runs::~Runs() = default;

void Runs::configure(const Catalog& catalog, Duration max_ttl) {
  max_ttl_ = max_ttl;
  profile_ttls_.clear();
  for (const auto& [name, profile] : catalog.profiles) {
    if (profile.ttl) profile_ttls_.emplace(name, *profile.ttl);
  }
}

void Runs::start(GrantSpec spec, const std::string& actor, Descriptor listener, Descriptor lifeline,
                 GrantService::Done done) {
  if (!spec.ttl && !profile_ttls_.contains(spec.profile)) spec.ttl = max_ttl_;
  auto run = std::make_shared<Run>(Run{actor, std::move(listener), Watched(loop_.context()), {}});
  if (lifeline) {
    boost::system::error_code error;
    run->lifeline.assign(lifeline.get(), error);
    if (error) return done(std::unexpected(Objection{Reason::overloaded, "cannot watch the run: " + error.message()}));
    lifeline.release();
  }
  grants_.create(std::move(spec), actor, [this, run, done = std::move(done)](auto created) {
    if (created) adopt(created->grant, run);
    done(std::move(created));
  });
}

void Runs::adopt(const Grant& grant, const std::shared_ptr<Run>& run) {
  runs_.emplace(grant.id, run);
  if (run->listener) run->listener_id = proxy_.add_listener(std::move(run->listener), grant.token_hash);
  if (!run->lifeline.is_open()) return;
  run->lifeline.async_wait(Watched::wait_read, [this, id = grant.id](const boost::system::error_code& error) {
    if (error != boost::asio::error::operation_aborted) end(id);
  });
}

void Runs::end(const std::string& id) {
  const auto entry = runs_.extract(id);
  if (entry.empty()) return;
  const Run& run = *entry.mapped();
  if (grants_.find(id)) grants_.revoke(id, run.actor, [](const std::vector<std::string>&, bool) {});
  if (run.listener_id) proxy_.remove_listener(*run.listener_id);
}

void Runs::end_all() {
  while (!runs_.empty()) end(std::string(runs_.begin()->first));
}

void Runs::handle(const AdminRequest& request, const Respond& respond) {
  const std::vector<Descriptor>& passed = request.descriptors;
  const bool confined = passed.size() > 1;
  if (passed.empty() || !is_lifeline(passed[0]) || (confined && !is_listener(passed[1]))) {
    return respond(problem(Reason::bad_request,
                           "this call passes the reading end of a pipe and, if the run has one, a "
                           "non-blocking TCP listener; `hallpass run --attach` makes it"));
  }
  Result<GrantSpec> spec = parse_create_body(request.body);
  if (!spec) return respond(problem(Reason::bad_request, spec.error()));
  Descriptor lifeline = copy_of(passed[0]);
  Descriptor listener = confined ? copy_of(passed[1]) : Descriptor();
  if (!lifeline || (confined && !listener)) {
    return respond(problem(Reason::overloaded, "the server has run out of file descriptors"));
  }
  start(std::move(*spec), request.actor, std::move(listener), std::move(lifeline),
        [this, respond, confined](const std::expected<GrantService::Changed, Objection>& created) {
          if (!created) return respond(problem(created.error().reason, created.error().detail));
          boost::json::object view = grant_view(created->grant, clock_.now());
          if (!confined) view["proxy_url"] = proxy_url(created->grant.task, created->token, authority_);
          add_outfit(view, grants_, created->grant, proxy_url(authority_));
          respond(json_reply(201, view));
        });
}

}  // namespace hallpass::control
