#include "control/task_api.hpp"

#include <boost/json/array.hpp>

#include "control/admin_request.hpp"
#include "control/briefing.hpp"

namespace hallpass::control {
namespace {

namespace json = boost::json;

/// Parsing is done on the control thread, and no child is nearly this large.
constexpr std::size_t max_delegation_body = std::size_t{32} * 1024;

json::object denials_view(const PublishedGrant& known) {
  json::object body;
  json::array& items = body["items"].emplace_array();
  for (const RecentDenial& denial : known.usage->recent_denials()) {
    json::object& item = items.emplace_back(json::object()).get_object();
    item["destination"] = denial.destination;
    item["reason"] = name(denial.reason);
    item["count"] = denial.count;
    item["at"] = format_instant(denial.at);
    item["decision"] = denial.decision;
    item["advice"] = advice(denial, known.grant);
  }
  body["next"] = nullptr;
  return body;
}

}  // namespace

TaskApi::TaskApi(Loop& loop, const Registry& registry, const Clock& clock)
    : registry_(registry),
      clock_(clock),
      queue_(loop, [this](const TaskRequest& request, const Respond& respond) { serve(request, respond); }) {}

void TaskApi::connect(GrantService& grants, Locate locate) {
  grants_ = &grants;
  locate_ = std::move(locate);
}

void TaskApi::submit(TaskRequest request, Respond respond) {
  const std::string family = root_of(request.grant);
  queue_.submit(family, std::move(request), std::move(respond));
}

std::string TaskApi::root_of(std::string grant) const {
  for (auto known = registry_.grant(grant); known && !known->grant.parent.empty(); known = registry_.grant(grant)) {
    grant = known->grant.parent;
  }
  return grant;
}

void TaskApi::serve(const TaskRequest& request, const Respond& respond) const {
  const std::string_view path = std::string_view(request.path).substr(0, request.path.find('?'));
  if (request.method == "POST" && path == "/v1/delegations") return delegate(request, respond);
  respond(show(request, path));
}

void TaskApi::delegate(const TaskRequest& request, const Respond& respond) const {
  if (request.body.size() > max_delegation_body) {
    return respond(problem(413, "body_too_large", "the body is over 32 KiB; ask for fewer rules or labels"));
  }
  Result<GrantSpec> spec = parse_create_body(request.body);
  if (!spec) return respond(problem(Reason::bad_request, spec.error()));
  auto done = [this, respond,
               authority = locate_(request.local)](std::expected<GrantService::Changed, Objection> child) {
    if (!child) return respond(problem(child.error().reason, child.error().detail));
    json::object view = grant_view(child->grant, clock_.now());
    add_credentials(view, child->grant.task, child->token, authority);
    respond(json_reply(201, view));
  };
  grants_->delegate(request.grant, request.token, std::move(*spec), std::move(done));
}

wire::LocalReply TaskApi::show(const TaskRequest& request, std::string_view path) const {
  const auto known = registry_.grant(request.grant);
  if (!known) return not_found("this grant has ended and was pruned");
  if (request.method == "GET" || request.method == "HEAD") {
    if (path == "/") {
      return {.content_type = "text/plain; charset=utf-8",
              .body = briefing(known->grant, known->usage->recent_denials(), clock_.now()),
              .fields = {{"Cache-Control", "no-store"}}};
    }
    if (path == "/v1/grant") return json_reply(200, grant_view(known->grant, clock_.now()));
    if (path == "/v1/denials") return json_reply(200, denials_view(*known));
  }
  return not_found(
      "this call is not supported by this version, which serves GET /, /v1/grant and /v1/denials, and POST "
      "/v1/delegations");
}

}  // namespace hallpass::control
