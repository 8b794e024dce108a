// The admin routes for suspension, the lockdown and approvals.
#include <fmt/core.h>

#include <boost/json/array.hpp>

#include "control/api/admin_route.hpp"
#include "control/containment/containment.hpp"
#include "control/containment/lockdown_herald.hpp"

namespace hallpass::control {
namespace {

namespace json = boost::json;

/// The grant that a call without a body names, if it has not ended.
std::expected<std::shared_ptr<const PublishedGrant>, wire::LocalReply> live_grant(const Call& call) {
  auto known = call.named_grant();
  if (!known) return known;
  if (const auto empty = parse_empty_body(call.request.body); !empty)
    return std::unexpected(bad_request(empty.error()));
  const Written live = check_live((*known)->grant, call.api.clock.now());
  return live ? known : std::unexpected(refusal(live.error()));
}

net::Task<Answer> suspend(Call& call) {
  // Another node may have issued or extended it a moment ago.
  if (!live_grant(call)) co_await call.catch_up();
  const auto before = live_grant(call);
  if (!before) co_return before.error();
  const Stopped suspended = co_await stopping(
      call.fiber, [&](const auto& done) { call.api.grants.suspend(call.name, call.request.actor, done); });
  const json::object view = grant_view(*call.named_grant().value_or(*before), call.api.clock.now());
  co_return suspended.durable ? json_reply(200, view) : not_stored_yet("suspension", view);
}

wire::LocalReply held_by(const Grant& ancestor, const std::string& id) {
  return refusal(
      {Reason::grant_suspended, fmt::format("grant {} is held by its ancestor {}; resume that", id, ancestor.id)});
}

net::Task<Answer> resume(Call& call) {
  const std::vector<std::string> ids(1, call.name);
  co_await call.refresh_spending(ids);
  const auto found = live_grant(call);
  if (!found) co_return found.error();
  const PublishedGrant& known = **found;
  // A 200 here would tell the operator that the task works again.
  for (const Grant* grant : call.api.grants.lineage(call.name)) {
    if (known.grant.state != GrantState::suspended && grant->state == GrantState::suspended) {
      co_return held_by(*grant, call.name);
    }
  }
  // However short the hold was, no held request outlasts it.
  call.api.containment.approvals().tick();
  const GrantChange changed = co_await net::called_back<GrantChange>(
      call.fiber, [&](const auto& done) { call.api.containment.alerts().resume(known, call.request.actor, done); });
  co_return call.reply_with(changed, 200);
}

net::Task<Answer> show_lockdown(Call& call) {
  co_return json_reply(200, call.api.containment.lockdown().state().view());
}

wire::LocalReply not_the_runs_own() {
  return problem(409, "not_a_server", "a run follows the lockdown of its state directory; use \"hallpass lockdown\"");
}

/// Answers once the runs of the state directory have followed.
net::Task<Answer> lockdown_reply(Call& call, bool durable) {
  json::object view = call.api.containment.lockdown().state().view();
  const Result<bool> obeyed = co_await call.api.herald->tell_runs(call.fiber);
  if (!durable) co_return not_stored_yet("lockdown", view);
  if (!obeyed) {
    co_return problem(503, name(Reason::store_unavailable),
                      "the server has followed, and keeps trying to tell the runs: " + obeyed.error(), view);
  }
  if (!*obeyed) view["runs_behind"] = true;
  co_return json_reply(200, view);
}

net::Task<Answer> impose(Call& call) {
  if (call.api.herald == nullptr) co_return not_the_runs_own();
  if (const Result<void> empty = parse_empty_body(call.request.body); !empty) co_return bad_request(empty.error());
  Lockdown& lockdown = call.api.containment.lockdown();
  const bool durable =
      co_await net::called_back<bool>(call.fiber, [&](const auto& done) { lockdown.impose(call.request.actor, done); });
  co_return co_await lockdown_reply(call, durable);
}

net::Task<Answer> lift(Call& call) {
  if (call.api.herald == nullptr) co_return not_the_runs_own();
  Lockdown& lockdown = call.api.containment.lockdown();
  call.api.containment.approvals().tick();
  const auto lifted = co_await net::called_back<Written>(
      call.fiber, [&](const auto& done) { lockdown.lift(call.request.actor, done); });
  if (!lifted) co_return refusal(lifted.error());
  co_return co_await lockdown_reply(call, true);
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

/// The log has no arguments, so a token that may only read sees none either.
json::object view_for(const Call& call, const Approval& approval) {
  return permits(call.request.scope, Scope::approve) ? approval.view_for_approver() : approval.view();
}

net::Task<Answer> list_approvals(Call& call) {
  const Result<ApprovalQuery> query = parse_approval_query(call.target.query);
  if (!query) co_return bad_request(query.error());
  const Approvals::Page page = call.api.containment.approvals().list(*query);
  json::array items;
  for (const Approval* approval : page.items) items.emplace_back(view_for(call, *approval));
  co_return page_reply(std::move(items), page.next);
}

wire::LocalReply no_such_approval(const Call& call) {
  return not_found(fmt::format("there is no approval request {}", call.name));
}

net::Task<Answer> show_approval(Call& call) {
  const Approval* approval = call.api.containment.approvals().find(call.name);
  co_return approval != nullptr ? json_reply(200, view_for(call, *approval)) : no_such_approval(call);
}

wire::LocalReply answer_reply(const Approvals::Outcome& outcome) {
  if (outcome) return json_reply(200, outcome->view());
  if (outcome.error().reason == Reason::rule_expired) return problem(409, "not_pending", outcome.error().detail);
  return refusal(outcome.error());
}

net::Task<Answer> approve(Call& call) {
  Approvals& approvals = call.api.containment.approvals();
  if (approvals.find(call.name) == nullptr) co_return no_such_approval(call);
  const Result<std::optional<Duration>> span = parse_approve_body(call.request.body);
  if (!span) co_return bad_request(span.error());
  const auto outcome = co_await net::called_back<Approvals::Outcome>(
      call.fiber, [&](const auto& done) { approvals.approve(call.name, call.request.actor, *span, done); });
  co_return answer_reply(outcome);
}

net::Task<Answer> reject(Call& call) {
  Approvals& approvals = call.api.containment.approvals();
  if (approvals.find(call.name) == nullptr) co_return no_such_approval(call);
  if (const Result<void> empty = parse_empty_body(call.request.body); !empty) co_return bad_request(empty.error());
  const auto outcome = co_await net::called_back<Approvals::Outcome>(
      call.fiber, [&](const auto& done) { approvals.reject(call.name, call.request.actor, done); });
  co_return answer_reply(outcome);
}

}  // namespace

std::vector<Route> containment_routes() {
  using enum Freshness;
  return {
      {"POST", "/v1/grants/*/suspend", Scope::issue, local, suspend},
      {"POST", "/v1/grants/*/resume", Scope::issue, latest, resume},
      {"GET", "/v1/lockdown", Scope::read, latest, show_lockdown},
      {"POST", "/v1/lockdown", Scope::admin, local, impose},
      {"DELETE", "/v1/lockdown", Scope::admin, confirmed, lift},
      {"GET", "/v1/approvals", Scope::read, latest, list_approvals, true},
      {"GET", "/v1/approvals/*", Scope::read, latest, show_approval},
      {"POST", "/v1/approvals/*/approve", Scope::approve, latest, approve},
      {"POST", "/v1/approvals/*/reject", Scope::approve, latest, reject},
  };
}

}  // namespace hallpass::control
