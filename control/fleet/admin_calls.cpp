#include "control/fleet/admin_calls.hpp"

#include <memory>

namespace hallpass::control {
namespace {

/// A call that outlives the turn in which it came.
struct KeptCall {
  const AdminApi& api;
  std::function<void(const Call&)> handler;
  AdminRequest request;
  Target target;
  std::string name;
  Respond respond;

  void serve() const { handler({api, request, target, name, respond}); }
};

bool needs_the_latest(const Route& route, const Call& call) {
  const std::string_view pattern = route.pattern;
  if (pattern == "/v1/lockdown") return route.method != "POST";
  // Another node may have freed the address a moment ago.
  if (pattern == "/v1/grants") return route.method != "POST" || call.request.body.contains("sandbox_address");
  if (route.method == "DELETE" && pattern == "/v1/grants/*") return !call.api.grants.find(call.name);
  if (pattern == "/v1/grants/*/suspend") {
    const auto known = call.api.grants.find(call.name);
    return !known || has_ended(known->grant.state_at(call.api.clock.now()));
  }
  return pattern.starts_with("/v1/grants/") || pattern.starts_with("/v1/approvals");
}

/// The grants whose spending the answer shows or rests on.
std::vector<std::string> spenders_in(std::string_view pattern, bool reads, const KeptCall& call) {
  if ((reads && pattern == "/v1/grants/*") || pattern == "/v1/grants/*/resume") return {call.name};
  std::vector<std::string> ids;
  if (!reads || pattern != "/v1/grants") return ids;
  if (const Result<ListQuery> query = parse_list_query(call.target.query)) {
    for (const auto& known : call.api.grants.list(*query).grants) ids.push_back(known->grant.id);
  }
  return ids;
}

bool names_the_unknown(std::string_view pattern, const KeptCall& call) {
  return pattern.starts_with("/v1/grants/") && !call.api.grants.find(call.name);
}

}  // namespace

void serve_in_fleet(const Route& route, const Call& call) {
  if (!needs_the_latest(route, call)) return route.serve(call);
  const AdminRequest& request = call.request;
  const auto kept = std::make_shared<KeptCall>(KeptCall{call.api,
                                                        route.serve,
                                                        {.method = request.method,
                                                         .target = request.target,
                                                         .body = request.body,
                                                         .actor = request.actor,
                                                         .scope = request.scope},
                                                        call.target,
                                                        call.name,
                                                        call.respond});
  GrantService& fleet = call.api.grants;
  fleet.catch_up([&fleet, kept, pattern = route.pattern, reads = route.method == "GET"](bool heard) {
    const bool lifts_lockdown = !reads && pattern == "/v1/lockdown";
    if (!heard && (lifts_lockdown || names_the_unknown(pattern, *kept))) {
      return kept->respond(problem(Reason::store_unavailable,
                                   "the database cannot be reached, and this node cannot answer alone; ask another"));
    }
    fleet.refresh_spending(spenders_in(pattern, reads, *kept), [kept] { kept->serve(); });
  });
}

}  // namespace hallpass::control
