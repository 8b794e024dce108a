#include "control/api/admin_api.hpp"

#include <fmt/core.h>

#include <boost/json/array.hpp>

#include "base/text/json_fields.hpp"
#include "control/fleet/admin_calls.hpp"

namespace hallpass::control {

namespace json = boost::json;

std::shared_ptr<const PublishedGrant> Call::named_grant() const {
  auto known = api.grants.find(name);
  if (!known) respond(not_found(fmt::format("there is no grant {}", name)));
  return known;
}

wire::LocalReply refusal(const Objection& objection) {
  const Reason reason = objection.reason;
  const bool conflict =
      reason == Reason::grant_expired || reason == Reason::grant_revoked || reason == Reason::grant_suspended;
  return problem(conflict ? 409 : info(reason).status, name(reason), objection.detail);
}

GrantService::Done answer_with_grant(const Call& call, int status) {
  return [&api = call.api, respond = call.respond, status](std::expected<GrantService::Changed, Objection> changed) {
    if (!changed) return respond(refusal(changed.error()));
    const PublishedGrant version(changed->grant, api.grants.find(changed->grant.id)->usage, std::nullopt);
    json::object view = grant_view(version, api.clock.now());
    if (!changed->token.empty()) add_credentials(view, api.grants, changed->grant, changed->token, api.proxy_authority);
    wire::LocalReply reply = json_reply(status, view);
    if (status == 201) reply.fields.emplace_back("Location", "/v1/grants/" + changed->grant.id);
    respond(std::move(reply));
  };
}

namespace {

GrantService::Revoked answer_with_ids(const Call& call) {
  return [respond = call.respond](const std::vector<std::string>& ids, bool durable) {
    json::object body;
    json::array& revoked = body["revoked"].emplace_array();
    for (const std::string& id : ids) revoked.emplace_back(id);
    if (durable) return respond(json_reply(200, body));
    respond(problem(503, name(Reason::store_unavailable),
                    "the revocation is in force but not stored yet, so a restart would undo it; the server keeps "
                    "trying, and this call answers 200 once it has succeeded",
                    body));
  };
}

void create_grant(const Call& call) {
  Result<GrantSpec> spec = parse_create_body(call.request.body);
  if (call.accept(spec)) call.api.grants.create(std::move(*spec), call.request.actor, answer_with_grant(call, 201));
}

void list_grants(const Call& call) {
  const Result<ListQuery> query = parse_list_query(call.target.query);
  if (!call.accept(query)) return;
  const Instant now = call.api.clock.now();
  const GrantService::Page page = call.api.grants.list(*query);
  json::object body;
  json::array& items = body["items"].emplace_array();
  for (const auto& known : page.grants) items.emplace_back(grant_view(*known, now));
  body["next"] = nullptr;
  if (page.next) body["next"] = std::to_string(*page.next);
  call.respond(json_reply(200, body));
}

void show_grant(const Call& call) {
  if (const auto known = call.named_grant()) call.respond(json_reply(200, grant_view(*known, call.api.clock.now())));
}

void show_tree(const Call& call) {
  if (!call.named_grant()) return;
  const Instant now = call.api.clock.now();
  json::object body;
  json::array& items = body["items"].emplace_array();
  for (const auto& known : call.api.grants.family(call.name)) {
    const Grant& grant = known->grant;
    items.emplace_back(json::object{{"id", grant.id},
                                    {"task", grant.task},
                                    {"parent", text_or_null(grant.parent)},
                                    {"state", name(grant.state_at(now))},
                                    {"expires_at", format_instant(grant.expires_at)}});
  }
  body["next"] = nullptr;
  call.respond(json_reply(200, body));
}

void revoke_grant(const Call& call) {
  if (call.named_grant()) call.api.grants.revoke(call.name, call.request.actor, answer_with_ids(call));
}

void revoke_task(const Call& call) {
  auto done = [&grants = call.api.grants, task = call.name, respond = call.respond, answer = answer_with_ids(call)](
                  const std::vector<std::string>& ids, bool durable) {
    // A mistyped name must not look like a task that has been stopped. A node that is cut off cannot tell.
    if (!ids.empty() || grants.knows_task(task) || (!durable && grants.link().is_shared())) return answer(ids, durable);
    respond(not_found(fmt::format("there is no grant for the task {}", task)));
  };
  call.api.grants.revoke_task(call.name, call.request.actor, std::move(done));
}

void add_rules(const Call& call) {
  if (!call.named_grant()) return;
  Result<std::vector<RuleSpec>> rules = parse_rules_body(call.request.body);
  if (!call.accept(rules)) return;
  call.api.grants.add_rules(call.name, std::move(*rules), call.request.actor, answer_with_grant(call, 200));
}

void extend_grant(const Call& call) {
  if (!call.named_grant()) return;
  const Result<Duration> ttl = parse_extend_body(call.request.body);
  if (call.accept(ttl)) call.api.grants.extend(call.name, *ttl, call.request.actor, answer_with_grant(call, 200));
}

void rotate_token(const Call& call) {
  if (!call.named_grant() || !call.accept(parse_empty_body(call.request.body))) return;
  call.api.grants.rotate(call.name, call.request.actor, answer_with_grant(call, 200));
}

void show_checkpoint(const Call& call) {
  call.respond({.content_type = "text/plain; charset=utf-8",
                .body = call.api.grants.log().checkpoint(),
                .fields = {{"Cache-Control", "no-store"}}});
}

void prove_consistency(const Call& call) {
  const Result<TreeSizes> sizes = parse_consistency_query(call.target.query);
  if (!call.accept(sizes)) return;
  const Result<std::vector<std::string>> proof = call.api.grants.log().consistency_proof(sizes->from, sizes->to);
  if (!call.accept(proof)) return;
  call.respond(json_reply(
      200, {{"from", sizes->from}, {"to", sizes->to}, {"proof", json::array(proof->begin(), proof->end())}}));
}

void report_health(const Call& call) { call.respond(json_reply(200, {{"status", "ok"}})); }

void report_readiness(const Call& call) {
  const Reason reason = call.api.readiness();
  if (reason == Reason::allowed) return call.respond(json_reply(200, {{"status", "ready"}}));
  const std::string_view detail = reason == Reason::shutdown ? "The server is stopping." : info(reason).sentence;
  call.respond(problem(503, name(reason), std::string(detail)));
}

}  // namespace

std::optional<std::string_view> match_route(std::string_view pattern, std::string_view path) {
  const std::size_t star = pattern.find('*');
  if (star == std::string_view::npos) return pattern == path ? std::optional(std::string_view()) : std::nullopt;
  if (!path.starts_with(pattern.substr(0, star))) return std::nullopt;
  path.remove_prefix(star);
  const std::string_view segment = path.substr(0, path.find('/'));
  if (segment.empty() || path.substr(segment.size()) != pattern.substr(star + 1)) return std::nullopt;
  return segment;
}

AdminApi::AdminApi(GrantService& service, const Clock& time, std::string authority, std::function<Reason()> ready)
    : grants(service), clock(time), proxy_authority(std::move(authority)), readiness(std::move(ready)) {
  routes_ = {
      {"POST", "/v1/grants", Scope::issue, create_grant},
      {"GET", "/v1/grants", Scope::read, list_grants, true},
      {"GET", "/v1/grants/*", Scope::read, show_grant},
      {"DELETE", "/v1/grants/*", Scope::issue, revoke_grant},
      {"GET", "/v1/grants/*/tree", Scope::read, show_tree},
      {"POST", "/v1/grants/*/rules", Scope::issue, add_rules},
      {"POST", "/v1/grants/*/extend", Scope::issue, extend_grant},
      {"POST", "/v1/grants/*/rotate", Scope::issue, rotate_token},
      {"DELETE", "/v1/tasks/*", Scope::issue, revoke_task},
      {"GET", "/v1/audit/checkpoint", Scope::read, show_checkpoint},
      {"GET", "/v1/audit/consistency", Scope::read, prove_consistency, true},
      {"GET", "/healthz", Scope::probe, report_health},
      {"GET", "/readyz", Scope::probe, report_readiness},
  };
}

void AdminApi::handle(const AdminRequest& request, const Respond& respond) const {
  const Result<Target> target = parse_target(request.target);
  if (!target) return respond(problem(Reason::bad_request, target.error()));
  const std::string_view method = request.method == "HEAD" ? "GET" : std::string_view(request.method);

  std::string methods;
  for (const Route& route : routes_) {
    const std::optional<std::string_view> segment = match_route(route.pattern, target->path);
    if (!segment) continue;
    // To a caller without a token, the other routes do not exist.
    if (request.scope == Scope::probe && route.scope != Scope::probe) continue;
    if (route.method != method) {
      methods += fmt::format("{}{}", methods.empty() ? "" : ", ", route.method);
      continue;
    }
    if (!permits(request.scope, route.scope)) {
      return respond(problem(403, "scope_missing",
                             fmt::format("this call needs the scope {}, and {} has {}", scope_name(route.scope),
                                         request.actor, scope_name(request.scope))));
    }
    if (!route.takes_query && !target->query.empty()) {
      return respond(problem(Reason::bad_request, "this call takes no query parameters"));
    }
    const Call call{*this, request, *target, std::string(*segment), respond};
    return grants.link().is_shared() ? serve_in_fleet(route, call) : route.serve(call);
  }
  if (methods.empty() && request.scope == Scope::probe) {
    return respond(not_found("this port serves /metrics, /healthz and /readyz alone"));
  }
  if (methods.empty()) return respond(not_found(fmt::format("{} is not supported by this version", target->path)));
  wire::LocalReply reply = problem(405, "method_not_allowed", fmt::format("{} takes {}", target->path, methods));
  reply.fields.emplace_back("Allow", methods);
  respond(std::move(reply));
}

}  // namespace hallpass::control
