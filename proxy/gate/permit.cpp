#include "proxy/gate/permit.hpp"

namespace hallpass {

std::string Link::authority(const Destination& destination) const {
  return address ? Endpoint{*address, destination.port}.text() : destination.text();
}

Permit::~Permit() {
  if (holds_connection_) return_connections(ruling_.authority.grants.size());
  if (!recorded_) return;
  journal_.note(audit::CloseRecord{
      .decision = ruling_.id,
      .task = ruling_.authority.grants.front()->grant.task,
      .peer = link_ ? std::optional(link_->peer) : std::nullopt,
      .status = status,
      .bytes_up = bytes_up,
      .bytes_down = bytes_down,
      .duration = std::chrono::duration_cast<Duration>(loop_.now() - began_),
      .end = end_.value_or(Reason::done),
  });
}

void Permit::end(Reason reason) {
  if (!end_) end_ = reason;
}

bool Permit::take_limits() {
  const auto& grants = ruling_.authority.grants;
  // A request inside a tunnel uses the connection that the tunnel is counted for.
  if (!ruling_.attempt.tunnel) {
    for (std::size_t taken = 0; taken < grants.size(); ++taken) {
      if (grants[taken]->usage->take_connection(grants[taken]->grant.limits.max_connections)) continue;
      return_connections(taken);
      ruling_.limit = "max_connections";
      return false;
    }
    holds_connection_ = true;
  }
  for (std::size_t taken = 0; taken < grants.size(); ++taken) {
    if (grants[taken]->usage->take_request(grants[taken]->grant.limits.requests_per_second, ruling_.decided_at)) {
      continue;
    }
    for (std::size_t i = 0; i < taken; ++i) {
      grants[i]->usage->return_request(grants[i]->grant.limits.requests_per_second);
    }
    ruling_.limit = "requests_per_second";
    return false;
  }
  return true;
}

void Permit::return_connections(std::size_t grants) {
  for (std::size_t i = 0; i < grants; ++i) ruling_.authority.grants[i]->usage->return_connection();
}

}  // namespace hallpass
