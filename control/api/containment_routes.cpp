// The admin routes for suspension, the lockdown and approvals.
#include <fmt/core.h>

#include <boost/json/array.hpp>

#include "control/api/admin_api.hpp"
#include "control/containment/containment.hpp"

namespace hallpass::control {
namespace {

namespace json = boost::json;

wire::LocalReply not_stored_yet(std::string_view what, const json::object& view) {
  return problem(503, name(Reason::store_unavailable),
                 fmt::format("the {} is in force but not stored yet, so a restart would undo it; the server keeps "
                             "trying, and this call answers 200 once it has succeeded",
                             what),
                 view);
}

/// The grant that a call without a body names, if it has not ended. Otherwise the call has been answered.
std::shared_ptr<const PublishedGrant> live_grant(const Call& call) {
  auto known = call.named_grant();
  if (!known || !call.accept(parse_empty_body(call.request.body))) return nullptr;
  const GrantState state = known->grant.state_at(call.api.clock.now());
  if (!has_ended(state)) return known;
  call.respond(
      refusal({state == GrantState::revoked ? Reason::grant_revoked : Reason::grant_expired,
               fmt::format("grant {} is {} and cannot be changed; create a new one", call.name, name(state))}));
  return nullptr;
}

void suspend(const Call& call) {
  const auto before = live_grant(call);
  if (!before) return;
  auto done = [&api = call.api, respond = call.respond, before](const std::vector<std::string>&, bool durable) {
    const auto after = api.grants.find(before->grant.id);
    const json::object view = grant_view(after ? *after : *before, api.clock.now());
    respond(durable ? json_reply(200, view) : not_stored_yet("suspension", view));
  };
  call.api.grants.suspend(call.name, call.request.actor, std::move(done));
}

void resume(Alerts& alerts, const Call& call) {
  const auto known = live_grant(call);
  if (!known) return;
  // A 200 here would tell the operator that the task works again.
  for (const Grant* grant : call.api.grants.lineage(call.name)) {
    if (known->grant.state == GrantState::suspended || grant->state != GrantState::suspended) continue;
    return call.respond(
        refusal({Reason::grant_suspended,
                 fmt::format("grant {} is held by its ancestor {}; resume that", call.name, grant->id)}));
  }
  alerts.resume(*known, call.request.actor, answer_with_grant(call, 200));
}

void impose(Lockdown& lockdown, const Call& call) {
  if (!call.accept(parse_empty_body(call.request.body))) return;
  lockdown.impose(call.request.actor, [&lockdown, respond = call.respond](bool durable) {
    respond(durable ? json_reply(200, lockdown.view()) : not_stored_yet("lockdown", lockdown.view()));
  });
}

void lift(Lockdown& lockdown, const Call& call) {
  lockdown.lift(call.request.actor, [&lockdown, respond = call.respond](const GrantService::Written& lifted) {
    respond(lifted ? json_reply(200, lockdown.view()) : refusal(lifted.error()));
  });
}

Result<ApprovalQuery> parse_approval_query(std::map<std::string, std::string> query) {
  std::optional<ApprovalState> state;
  if (const auto named = query.extract("state")) {
    state = parse_approval_state(named.mapped());
    if (!state) return std::unexpected("?state= must be pending, approved, rejected or expired");
  }
  const Result<ListQuery> list = parse_list_query(query);
  if (!list) return std::unexpected(list.error());
  return ApprovalQuery{state, list->task, list->after, list->limit};
}

void list_approvals(Approvals& approvals, const Call& call) {
  const Result<ApprovalQuery> query = parse_approval_query(call.target.query);
  if (!call.accept(query)) return;
  const Approvals::Page page = approvals.list(*query);
  json::object body;
  json::array& items = body["items"].emplace_array();
  for (const Approval* approval : page.items) items.emplace_back(approval->view());
  body["next"] = nullptr;
  if (page.next) body["next"] = std::to_string(*page.next);
  call.respond(json_reply(200, body));
}

/// Answers 404 if there is none.
const Approval* named_approval(Approvals& approvals, const Call& call) {
  const Approval* approval = approvals.find(call.name);
  if (approval == nullptr) call.respond(not_found(fmt::format("there is no approval request {}", call.name)));
  return approval;
}

wire::LocalReply answer_for(const Approvals::Outcome& outcome) {
  if (outcome) return json_reply(200, outcome->view());
  if (outcome.error().reason == Reason::rule_expired) return problem(409, "not_pending", outcome.error().detail);
  return refusal(outcome.error());
}

void show_approval(Approvals& approvals, const Call& call) {
  if (const Approval* approval = named_approval(approvals, call)) call.respond(json_reply(200, approval->view()));
}

void approve(Approvals& approvals, const Call& call) {
  if (named_approval(approvals, call) == nullptr || !call.accept(parse_empty_body(call.request.body))) return;
  approvals.approve(call.name, call.request.actor,
                    [respond = call.respond](const Approvals::Outcome& outcome) { respond(answer_for(outcome)); });
}

void reject(Approvals& approvals, const Call& call) {
  if (named_approval(approvals, call) == nullptr || !call.accept(parse_empty_body(call.request.body))) return;
  approvals.reject(call.name, call.request.actor,
                   [respond = call.respond](const Approvals::Outcome& outcome) { respond(answer_for(outcome)); });
}

void show_lockdown(Lockdown& lockdown, const Call& call) { call.respond(json_reply(200, lockdown.view())); }

}  // namespace

void Containment::add_routes(AdminApi& api) {
  const auto with = [](auto serve, auto& part) { return [serve, &part](const Call& call) { serve(part, call); }; };
  api.add({"POST", "/v1/grants/*/suspend", Scope::issue, suspend});
  api.add({"POST", "/v1/grants/*/resume", Scope::issue, with(resume, alerts_)});
  api.add({"GET", "/v1/lockdown", Scope::read, with(show_lockdown, lockdown_)});
  api.add({"POST", "/v1/lockdown", Scope::admin, with(impose, lockdown_)});
  api.add({"DELETE", "/v1/lockdown", Scope::admin, with(lift, lockdown_)});
  api.add({"GET", "/v1/approvals", Scope::read, with(list_approvals, approvals_), true});
  api.add({"GET", "/v1/approvals/*", Scope::read, with(show_approval, approvals_)});
  api.add({"POST", "/v1/approvals/*/approve", Scope::approve, with(approve, approvals_)});
  api.add({"POST", "/v1/approvals/*/reject", Scope::approve, with(reject, approvals_)});
}

}  // namespace hallpass::control
