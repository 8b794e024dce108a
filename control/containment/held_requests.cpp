#include "control/containment/held_requests.hpp"

#include <algorithm>

namespace hallpass::control {
namespace {

/// How late a question may lapse while a request waits for it.
constexpr Duration review_interval{200};
// Equal tunnels share a question, so these are larger than the bounds on questions.
constexpr std::size_t most_waiting_of_root = 256;
constexpr std::size_t most_waiting = 4096;
/// Or a task that asks and hangs up could raise questions, and webhooks, as fast as it can send.
constexpr Duration least_life = std::chrono::seconds(5);

/// What a request is told whose question has ended without an answer.
Reason refusal_for(Reason cause) {
  const bool is_hold = cause == Reason::grant_expired || cause == Reason::grant_revoked ||
                       cause == Reason::grant_suspended || cause == Reason::lockdown;
  return is_hold ? cause : Reason::approval_timeout;
}

}  // namespace

HeldRequests::HeldRequests(const GrantServices& services, GrantService& grants, Approvals& approvals)
    : services_(services), grants_(grants), approvals_(approvals) {
  approvals.on_settled([this](const std::string& id) {
    if (waiting_.empty()) return;
    settled_.insert(id);
    review_soon(Duration::zero());
  });
}

Asker::Ticket HeldRequests::ask(Question question, std::function<void(Outcome)> done) {
  const Ticket ticket = next_ticket_++;
  services_.loop.post([this, ticket, waiting = Waiting{std::move(question), std::move(done)}]() mutable {
    take(ticket, std::move(waiting));
  });
  return ticket;
}

void HeldRequests::leave(Ticket ticket, std::optional<Reason> decided) {
  services_.loop.post([this, ticket, decided] { let_go(ticket, decided); });
}

void HeldRequests::close() {
  closed_ = true;
  approvals_.withdraw_own();
  while (!waiting_.empty()) answer(waiting_.begin()->first, Reason::approval_timeout);
}

void HeldRequests::take(Ticket ticket, Waiting waiting) {
  const std::vector<const Grant*> chain = grants_.lineage(waiting.question.grant);
  if (!chain.empty()) waiting.root = chain.back()->id;
  if (waiting_.empty()) review_soon(review_interval);
  waiting_.emplace(ticket, std::move(waiting));
  place(ticket);
}

void HeldRequests::let_go(Ticket ticket, std::optional<Reason> decided) {
  const auto gone = waiting_.extract(ticket);
  if (!gone || !waiting_for(gone.mapped().approval).empty()) return;
  if (decided) return approvals_.withdraw(gone.mapped().approval, *decided);
  approvals_.note_client_left(gone.mapped().approval);
}

/// Answers a request at once, or ties it to an approval.
void HeldRequests::place(Ticket ticket) {
  Waiting& waiting = waiting_.at(ticket);
  const Question& question = waiting.question;
  waiting.approval.clear();
  if (const Approval* standing = approvals_.standing_for(question.grant, waiting.root, question.rules)) {
    waiting.approval = standing->id;
    return answer(ticket, Reason::allowed);
  }
  if (closed_) return answer(ticket, Reason::approval_timeout);
  if (waiting_.size() > most_waiting) return answer(ticket, Reason::overloaded);
  const auto is_kin = [&](const auto& other) { return other.second.root == waiting.root; };
  if (std::cmp_greater(std::ranges::count_if(waiting_, is_kin), most_waiting_of_root)) {
    return answer(ticket, Reason::rate_limited);
  }
  if (const Approval* earlier = to_join(waiting)) {
    waiting.approval = earlier->id;
    return follow(ticket);
  }
  auto asked = approvals_.hold(question, timeout_);
  if (!asked && asked.error() == Reason::rate_limited) {
    // The family's oldest question that nobody waits for gives way.
    const auto pending = approvals_.list({.state = ApprovalState::pending, .limit = SIZE_MAX}).items;
    const auto abandoned = std::ranges::find_if(pending, [&](const Approval* other) {
      return other->root == waiting.root && other->held && other->held->client_left &&
             other->requested_at + least_life <= services_.clock.now() && waiting_for(other->id).empty();
    });
    if (abandoned != pending.end()) {
      approvals_.withdraw(std::string((*abandoned)->id), Reason::rate_limited);
      asked = approvals_.hold(question, timeout_);
    }
  }
  if (!asked) return answer(ticket, asked.error());
  waiting.approval = *asked;
}

/// An approval of the identical request that is this one's to use, now or once it is given. Those that are given were
/// asked for first, so they are found first.
const Approval* HeldRequests::to_join(const Waiting& waiting) {
  const HeldRequest& request = waiting.question.request;
  const Instant now = services_.clock.now();
  for (const Approval* approval : approvals_.of_grant(waiting.question.grant, waiting.root)) {
    if (!approval->held || approval->held->request != request) continue;
    const bool is_open =
        approval->state == ApprovalState::pending && (request.is_tunnel() || approval->held->client_left);
    if (!is_open && !approval->is_usable(now)) continue;
    if (request.is_tunnel() || waiting_for(approval->id).empty()) return approval;
  }
  return nullptr;
}

std::vector<Asker::Ticket> HeldRequests::waiting_for(const std::string& approval) const {
  std::vector<Ticket> tickets;
  for (const auto& [ticket, waiting] : waiting_) {
    if (waiting.approval == approval) tickets.push_back(ticket);
  }
  return tickets;
}

void HeldRequests::review_soon(Duration delay) {
  alarm_.after(delay, [this] { review(); });
}

void HeldRequests::review() {
  if (!waiting_.empty()) review_soon(review_interval);
  approvals_.tick();
  for (const std::string& approval : std::exchange(settled_, {})) {
    for (const Ticket ticket : waiting_for(approval)) {
      if (waiting_.contains(ticket)) follow(ticket);
    }
  }
}

/// Acts on the present state of a request's approval.
void HeldRequests::follow(Ticket ticket) {
  const std::string id = waiting_.at(ticket).approval;
  const Approval* approval = approvals_.find(id);
  if (approval == nullptr) return answer(ticket, Reason::approval_timeout);
  if (approval->state == ApprovalState::pending || in_use_.contains(id)) return;
  if (approval->state == ApprovalState::rejected) return answer(ticket, Reason::approval_rejected);
  const Approval::Held& held = *approval->held;
  if (approval->state == ApprovalState::expired) {
    return held.cause == Reason::allowed ? place(ticket) : answer(ticket, refusal_for(held.cause));
  }
  if (approval->is_standing() || (held.used_at && held.request.is_tunnel())) return answer(ticket, Reason::allowed);
  // An identical request at another node may have been quicker.
  approval->is_usable(services_.clock.now()) ? use(id) : place(ticket);
}

/// The use is stored before the request goes out, so that neither a crash nor another node can repeat it.
void HeldRequests::use(const std::string& approval) {
  in_use_.insert(approval);
  approvals_.use(approval, [this, approval](const Written& used) {
    in_use_.erase(approval);
    for (const Ticket ticket : waiting_for(approval)) {
      if (!used && used.error().reason == Reason::rule_expired) {
        follow(ticket);
      } else {
        answer(ticket, used ? Reason::allowed : used.error().reason);
      }
    }
  });
}

void HeldRequests::answer(Ticket ticket, Reason reason) {
  const Waiting waiting = std::move(waiting_.extract(ticket).mapped());
  approvals_.put_on_record(waiting.approval);
  waiting.done({reason, waiting.approval});
}

}  // namespace hallpass::control
