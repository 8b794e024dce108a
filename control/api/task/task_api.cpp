#include "control/api/task/task_api.hpp"

#include <algorithm>
#include <boost/json/array.hpp>
#include <boost/json/serialize.hpp>

#include "control/api/admin_request.hpp"
#include "control/api/recall.hpp"
#include "control/containment/approvals.hpp"
#include "grants/host_ports.hpp"

namespace hallpass::control {
namespace {

namespace json = boost::json;

/// Parsing is done on the control thread, and no child or request is nearly this large.
constexpr std::size_t max_body = std::size_t{32} * 1024;
constexpr std::string_view approvals_path = "/v1/approvals";

/// A task is not told who answered: that would name a person or a token for it to aim at.
json::object approval_view(const Approval& approval) {
  json::object view = approval.view();
  if (approval.state != ApprovalState::pending && approval.state != ApprovalState::expired)
    view["decided_by"] = "operator";
  return view;
}

json::array denials_view(const Grant& grant, const Situation& situation) {
  json::array items;
  for (const RecentDenial& denial : situation.denials) {
    json::object& item = items.emplace_back(json::object()).get_object();
    item["destination"] = denial.destination;
    item["reason"] = name(denial.reason);
    item["count"] = denial.count;
    item["at"] = format_instant(denial.at);
    item["decision"] = denial.decision;
    if (!denial.rules.empty()) item["rules"] = json::array(denial.rules.begin(), denial.rules.end());
    item["advice"] = advice(denial, grant, situation);
  }
  return items;
}

}  // namespace

TaskApi::TaskApi(const GrantServices& services, GrantService& grants, Approvals& approvals, std::string run,
                 Locate locate, IsRun is_run)
    : registry_(services.registry),
      clock_(services.clock),
      log_(services.log),
      grants_(grants),
      approvals_(approvals),
      run_(std::move(run)),
      locate_(std::move(locate)),
      is_run_(std::move(is_run)),
      queue_(services.loop, std::bind_front(&TaskApi::serve, this)) {}

void TaskApi::submit(TaskRequest request, TaskQueue::Respond respond) {
  const std::string family = root_of(request.grant);
  queue_.submit(family, std::move(request), std::move(respond));
}

std::string TaskApi::root_of(std::string grant) const {
  for (auto known = registry_.whole_or_abridged(grant); known && !known->grant.parent.empty();
       known = registry_.whole_or_abridged(grant)) {
    grant = known->grant.parent;
  }
  return grant;
}

TaskApi::Reply TaskApi::serve(net::Fiber& fiber, const TaskRequest& request) {
  wire::LocalReply reply = co_await route(fiber, request);
  co_await recorded(fiber, log_, request.method);
  co_return reply;
}

TaskApi::Reply TaskApi::route(net::Fiber& fiber, const TaskRequest& request) {
  const std::string_view path = std::string_view(request.path).substr(0, request.path.find('?'));
  if (request.body.size() > max_body) {
    co_return problem(413, "body_too_large", "the body is over 32 KiB; ask for fewer rules or labels");
  }
  if (request.method == "POST" && path == "/v1/delegations") co_return co_await post(fiber, request, true);
  if (request.method == "POST" && path == approvals_path) co_return co_await post(fiber, request, false);
  if (path.starts_with("/v1/approvals/") &&
      approvals_.find(std::string(path.substr(approvals_path.size() + 1))) == nullptr) {
    // Another node may have taken the request a moment ago.
    co_await net::called_back<bool>(fiber, [this](const auto& done) { grants_.catch_up(done); });
  }
  co_return co_await look_up(fiber, request, path);
}

/// Both calls leave records, so they wait for the family's share of the log as its requests do.
TaskApi::Reply TaskApi::post(net::Fiber& fiber, const TaskRequest& request, bool delegation) {
  if (const Book::Known root = grants_.find(root_of(request.grant))) {
    const LogShare& share = root->usage->log_share;
    if (share.is_overdrawn(clock_.now())) {
      co_return problem(Reason::rate_limited, "this task writes too much to the audit log; try again in a moment");
    }
    const Duration wait = share.wait(clock_.now());
    if (wait > Duration::zero()) co_await net::pause(fiber, wait);
  }
  if (delegation) co_return co_await delegate(fiber, request);
  co_return co_await ask(fiber, request);
}

/// A child and an approval are each recorded as they begin and as they end.
void TaskApi::charge_log(const TaskRequest& request, const json::object& recorded) const {
  const Book::Known root = grants_.find(root_of(request.grant));
  if (root) root->charge_log(2 * json::serialize(recorded).size() + request.body.size(), clock_.now());
}

/// The gate could not hold the caller against the `sources` of grants that are abridged, so that is done here.
TaskApi::Reply TaskApi::look_up(net::Fiber& fiber, const TaskRequest& request, std::string_view path) {
  std::vector<Book::Known> chain;
  for (Book::Known next = grants_.find(request.grant); next; next = grants_.find(next->grant.parent)) {
    chain.push_back(next);
  }
  if (chain.empty()) co_return not_found("this grant has ended and was pruned");
  const Book::Known own = chain.front();
  const bool unchecked = std::ranges::any_of(chain, &PublishedGrant::abridged);
  co_await recall(fiber, grants_, chain);
  const auto admits = [&](const Book::Known& known) {
    const auto holds = [&](const Network& source) { return source.contains(request.client.address.unmapped()); };
    return !known->abridged && (known->grant.sources.empty() || std::ranges::any_of(known->grant.sources, holds));
  };
  if (unchecked && !std::ranges::all_of(chain, admits)) {
    const Reason reason = grants_.why_gone(request.grant, clock_.now()).reason;
    co_return problem(reason, std::string(info(reason).sentence));
  }
  co_return show(request, path, *chain.front(), *own->usage);
}

TaskApi::Reply TaskApi::delegate(net::Fiber& fiber, const TaskRequest& request) {
  Result<GrantSpec> spec = parse_create_body(request.body);
  if (!spec) co_return bad_request(spec.error());
  co_await presets_.read_for(fiber, *spec);
  const GrantChange child = co_await net::called_back<GrantChange>(
      fiber, [&](const auto& done) { grants_.delegate(request.grant, request.token, std::move(*spec), done); });
  if (!child) co_return problem(child.error().reason, child.error().detail);
  json::object view = grant_view(child->grant, clock_.now());
  charge_log(request, view);
  add_credentials(view, grants_, child->grant, child->token, locate_(request.local));
  co_return json_reply(201, view);
}

TaskApi::Reply TaskApi::ask(net::Fiber& fiber, const TaskRequest& request) {
  Result<Wish> wish = parse_wish(request.body);
  if (!wish) co_return bad_request(wish.error());
  GrantSpec wanted;
  for (const std::string& rule : wish->allow) wanted.allow.emplace_back().text = rule;
  if (names_host_port(wanted) && is_run_(root_of(request.grant)))
    co_return bad_request(std::string(host_port_too_late));
  co_await presets_.read_for(fiber, wanted);
  const auto approval = co_await net::called_back<Approvals::Outcome>(
      fiber, [&](const auto& done) { approvals_.ask(request.grant, request.token, std::move(*wish), done); });
  if (!approval) co_return problem(approval.error().reason, approval.error().detail);
  charge_log(request, approval->view());
  wire::LocalReply reply = json_reply(202, approval_view(*approval));
  reply.fields.emplace_back("Location", std::string(approvals_path) + "/" + approval->id);
  co_return reply;
}

/// Without an `id`, all of the caller's own.
wire::LocalReply TaskApi::show_approvals(const TaskRequest& request, std::string_view id) const {
  json::array items;
  for (const Approval* approval : approvals_.of_grant(request.grant, root_of(request.grant))) {
    if (approval->id == id) return json_reply(200, approval_view(*approval));
    if (id.empty()) items.emplace_back(approval_view(*approval));
  }
  if (!id.empty()) return not_found("this grant has no such request");
  return page_reply(std::move(items));
}

Situation TaskApi::situation_of(const PublishedGrant& known, const Usage& recent, Instant now) const {
  const std::vector<const Grant*> chain = grants_.lineage(known.grant.id);
  return {.hold = chain.empty() ? grants_.why_gone(known.grant.id, now).reason
                                : hold_on(registry_.policy()->policy, chain, now),
          .spent = known.usage->spending(),
          .denials = recent.recent_denials(),
          .policy = registry_.policy()->policy,
          .run = run_};
}

/// `recent` has the grant's denials, which the store does not keep.
wire::LocalReply TaskApi::show(const TaskRequest& request, std::string_view path, const PublishedGrant& known,
                               const Usage& recent) const {
  if (request.method == "GET" || request.method == "HEAD") {
    if (path == "/") {
      const Instant now = clock_.now();
      return text_reply("text/plain; charset=utf-8", briefing(known.grant, situation_of(known, recent, now), now));
    }
    if (path == "/v1/grant") return json_reply(200, grant_view(known, clock_.now()));
    if (path == "/v1/denials") return page_reply(denials_view(known.grant, situation_of(known, recent, clock_.now())));
    if (path == approvals_path) return show_approvals(request, {});
    if (path.starts_with("/v1/approvals/")) return show_approvals(request, path.substr(approvals_path.size() + 1));
  }
  return not_found(
      "a task has no such call; there are GET /, /v1/grant, /v1/denials and /v1/approvals[/ID], and POST "
      "/v1/delegations and /v1/approvals");
}

}  // namespace hallpass::control
