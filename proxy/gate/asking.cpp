#include "base/finally.hpp"
#include "proxy/gate/gate.hpp"
#include "proxy/gate/question.hpp"

namespace hallpass {
namespace {

/// No re-check reaches a request that holds no permit, so it looks for itself this often.
constexpr Duration held_look_interval{100};

}  // namespace

/// Leaves `approval` unset if the request has been decided meanwhile without one.
net::Task<bool> Gate::await_approval(net::Fiber& fiber, PermitHolder& holder, Attempt& attempt, const Ruling& ruling,
                                     const Examiner* request) {
  Asker* asker = services_.asker;
  if (asker == nullptr) {
    attempt.approval = Reason::approval_rejected;
    co_return true;
  }
  net::Delivery<Asker::Outcome> outcome(fiber);
  const Asker::Ticket ticket =
      asker->ask(request != nullptr ? question_about(ruling, request->target(), request->content())
                                    : question_about(ruling, {}, {}),
                 outcome.posting_callback());
  std::optional<Reason> decided;
  // Also when the session is cut, which destroys this task.
  const Finally leave([&] {
    if (!outcome.value()) asker->leave(ticket, decided);
  });

  Ruling latest{.attempt = attempt};
  Instant stands_until;
  net::Timer timer(fiber);
  while (!outcome.value()) {
    if (holder.has_left()) {
      attempt.approval = Reason::approval_timeout;
      co_return true;
    }
    // Judging a large request is costly, and only these can change its verdict.
    const Authority before = latest.authority;
    look_up_authority(latest);
    if (latest.authority.policy != before.policy || latest.authority.grants != before.grants ||
        latest.decided_at >= stands_until || freshness(true) != Freshness::current) {
      Evidence evidence = attempt.evidence();
      evidence.freshness = freshness(true);
      const Verdict verdict = judge_afresh(latest, evidence);
      stands_until = verdict.decision.until;
      if (verdict.needs != Need::approval) {
        decided = verdict.decision.reason;
        co_return true;
      }
    }
    if (!timer.running()) timer.start(loop_, held_look_interval);
    co_await fiber.woken();
  }
  attempt.approval = outcome.value()->reason;
  attempt.approval_id = outcome.value()->approval;
  co_return true;
}

}  // namespace hallpass
