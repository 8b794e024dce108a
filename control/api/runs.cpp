#include "control/api/runs.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "proxy/proxy.hpp"

namespace hallpass::control {
namespace {

int socket_option(const Descriptor& socket, int name) {
  int value = 0;
  socklen_t size = sizeof value;
  return ::getsockopt(socket.get(), SOL_SOCKET, name, &value, &size) == 0 ? value : -1;
}

}  // namespace

/// Destroying it ends its grant.
class Runs::Run final : public net::Waiter {
 public:
  Run(Runs& runs, std::string actor, Descriptor listener, Descriptor lifeline)
      : runs_(runs), actor_(std::move(actor)), listener_(std::move(listener)), lifeline_(std::move(lifeline)) {}

  ~Run() override {
    // The caller may still have this end of the pipe, and then closing it here would not end the watch.
    if (lifeline_) runs_.loop_.unwatch(lifeline_.get());
    if (runs_.grants_.find(grant_)) runs_.grants_.revoke(grant_, actor_, [](const std::vector<std::string>&, bool) {});
    if (listener_id_) runs_.proxy_.remove_listener(*listener_id_);
  }

  bool watch() { return !lifeline_ || runs_.loop_.watch(lifeline_.get(), *this, false); }

  void adopt(const Grant& grant, std::list<Run>::iterator place) {
    grant_ = grant.id;
    place_ = place;
    if (listener_) listener_id_ = runs_.proxy_.add_listener(std::move(listener_), grant.token_hash);
    // The command may have died while the grant was being stored.
    if (lifeline_) runs_.loop_.wake(*this);
  }

  void wake() override {
    const bool cut = (runs_.loop_.readiness(lifeline_.get()).events & (EPOLLIN | EPOLLHUP | EPOLLERR)) != 0;
    if (cut && !grant_.empty()) runs_.runs_.erase(place_);
  }

 private:
  Runs& runs_;
  const std::string actor_;
  Descriptor listener_;  ///< Until the proxy has it.
  const Descriptor lifeline_;
  std::string grant_;  ///< Empty until it is issued.
  std::list<Run>::iterator place_;
  std::optional<std::uint64_t> listener_id_;
};

Runs::Runs(net::Loop& loop, GrantService& grants, const Registry& registry, Proxy& proxy)
    : loop_(loop), grants_(grants), registry_(registry), proxy_(proxy) {}

Runs::~Runs() = default;

/// A blocking listener would stall a worker.
bool Runs::is_listener(const Descriptor& socket) {
  return socket_option(socket, SO_PROTOCOL) == IPPROTO_TCP && socket_option(socket, SO_ACCEPTCONN) == 1 &&
         (::fcntl(socket.get(), F_GETFL) & O_NONBLOCK) != 0;
}

/// Holding a writing end, the server would wait for itself.
bool Runs::is_lifeline(const Descriptor& pipe) {
  struct stat status{};
  return ::fstat(pipe.get(), &status) == 0 && S_ISFIFO(status.st_mode) &&
         (::fcntl(pipe.get(), F_GETFL) & O_ACCMODE) == O_RDONLY;
}

void Runs::start(GrantSpec spec, const std::string& actor, Descriptor listener, Descriptor lifeline,
                 GrantService::Done done) {
  const auto& profiles = grants_.catalog().profiles;
  const auto profile = profiles.find(spec.profile);
  if (!spec.ttl && (profile == profiles.end() || !profile->second.ttl)) spec.ttl = registry_.policy()->policy.max_ttl;
  const auto run = runs_.emplace(runs_.end(), *this, actor, std::move(listener), std::move(lifeline));
  auto settle = [this, run, done = std::move(done)](std::expected<GrantService::Changed, Objection> created) {
    if (created) {
      run->adopt(created->grant, run);
    } else {
      runs_.erase(run);
    }
    done(std::move(created));
  };
  if (!run->watch()) return settle(std::unexpected(Objection{Reason::overloaded, "cannot watch the run"}));
  grants_.create(std::move(spec), actor, std::move(settle));
}

}  // namespace hallpass::control
