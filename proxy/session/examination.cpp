#include "proxy/session/examination.hpp"

#include <algorithm>

#include "base/sha256.hpp"
#include "base/text/encodings.hpp"
#include "base/text/terminal.hpp"
#include "base/text/token.hpp"
#include "proxy/gate/room.hpp"
#include "proxy/wire/http_forward.hpp"
#include "proxy/wire/method_override.hpp"

namespace hallpass {
namespace {

/// One read, and what a filter has held back from the one before.
constexpr std::size_t most_from_a_read = 2 * net::Buffers::read_size;
/// For the fields that are set later, and a chunk's framing.
constexpr std::size_t spare_capacity = 4 * net::kibibyte;
/// While no permit stands for a request, no re-check reaches it, so it looks for itself this often.
constexpr Duration standing_interval{250};
constexpr Duration optional_patience{1000};

bool concerns_actions(Reason reason) {
  return reason == Reason::action_not_allowed || reason == Reason::action_unreadable ||
         reason == Reason::denied_by_rule || reason == Reason::exceeds_parent || reason == Reason::exceeds_policy ||
         reason == Reason::rule_expired;
}

/// The decision if these protocols could not read the request.
Decision foresee_unread(const Gate& gate, Attempt attempt, Protocols protocols) {
  attempt.reading = std::make_shared<const Reading>(Reading{.tried = Protocols().set(), .unreadable = protocols});
  return gate.foresee(attempt);
}

/// Nothing without a budget.
std::optional<std::uint64_t> model_tokens_left(const Gate& gate, const Attempt& attempt) {
  std::optional<std::uint64_t> left;
  const Authority authority = gate.authority_for(*attempt.credential, attempt.client.address);
  for (const auto& payer : authority.grants) {
    const std::uint64_t limit = payer->grant.limits.max_model_tokens;
    if (limit == 0) continue;
    left = std::min(left.value_or(limit), limit - std::min(limit, payer->usage->spent(Counter::model_tokens)));
  }
  return left;
}

/// Empty unless tokens are what it lacks.
std::string want_of_tokens(const Gate& gate, const Attempt& attempt, const Reading& reading) {
  const std::uint64_t needed = reading.model_tokens - reading.assumed_tokens;
  const std::uint64_t left = model_tokens_left(gate, attempt).value_or(needed);
  if (needed <= left) return {};
  return "This call needs " + std::to_string(needed) + " model tokens for its input and its maximum of output, and " +
         std::to_string(left) + " are left of max_model_tokens.";
}

}  // namespace

net::Load Examination::Weight::operator()() const {
  std::size_t bytes = examination.panel_->held();
  if (examination.reading_) {
    for (const Action& action : examination.reading_->actions)
      bytes += sizeof action + action.name.capacity() + action.arguments.capacity();
  }
  return {.memory = bytes};
}

void Examination::convene(Protocols protocols) {
  actions::Oversight oversight{
      .may_use = [this](Verb verb,
                        std::string_view name) { return session_.site().gate.may_use(request_.attempt, verb, name); },
      .settle = [this](std::uint64_t tokens) { session_.permit().settle_model_tokens(tokens); },
      .has_token_budget = [this] { return model_tokens_left(session_.site().gate, request_.attempt).has_value(); }};
  panel_ = std::make_unique<inspect::Panel>(request_.forwarded.substr(0, head_size_), protocols, std::move(oversight));
  session_.recognise(*request_.attempt.credential);
  if (!holding_) holding_.emplace(session_, Weight{*this});
}

std::size_t Examination::declared_size() const {
  const wire::Framing& framing = panel_->head().framing;
  return framing.kind == wire::Framing::Kind::length ? framing.length : 0;
}

/// Whether its actions are wanted only for the record.
bool Examination::passes_unread() const {
  const Decision decision = foresee_unread(session_.site().gate, request_.attempt, Protocols().set());
  return decision.allowed() && !decision.asks;
}

net::Task<bool> Examination::read(Protocols protocols) {
  if (reading_) protocols |= reading_->tried;
  convene(protocols);
  if (panel_->needs_whole() && declared_size() > actions::max_content) panel_->give_up_for_size();
  const bool is_optional = !panel_->is_done() && !body_.done() && passes_unread();
  // A stream's sender may wait for the reply before it sends more.
  const net::SteadyTime unread_at =
      is_optional && declared_size() == 0 ? session_.loop().now() + optional_patience : net::SteadyTime::max();
  bool sound = true;
  if (panel_->needs_whole()) sound = co_await reserve(declared_size());
  while (sound && !panel_->is_done()) {
    if (const std::size_t growth = panel_->growth(); growth > 0) sound = co_await make_room(growth);
    if (!sound) break;
    panel_->offer(content(), body_.done());
    if (panel_->lags()) {
      co_await take_turns(net::Buffers::read_size);
    } else if (!panel_->is_done()) {
      const auto left = std::chrono::duration_cast<Duration>(unread_at - session_.loop().now());
      sound = co_await receive(std::min(left, session_.site().settings.request_timeout));
    }
  }
  if (!sound) {
    Reason& objection = request_.attempt.objection;
    const bool only_late =
        objection == Reason::request_timeout || objection == Reason::rate_limited || objection == Reason::overloaded;
    if (!is_optional || !only_late) co_return false;
    objection = Reason::allowed;
    panel_->give_up("Its body could not be waited for.");
  }
  reading_ = std::make_shared<Reading>(panel_->take_reading());
  request_.attempt.reading = reading_;
  trim();
  co_return true;
}

net::Task<bool> Examination::digest() {
  bool sound = true;
  if (!reading_) sound = co_await read({});
  if (sound && wire::overrides_method(panel_->head())) {
    reading_->fault = "A header overrides its method, which an approver would not see. Send it with the method itself.";
    request_.attempt.approval = Reason::action_unreadable;
    co_return false;
  }
  const bool needs_body = sound && !panel_->digested();
  const auto fits = [this] { return std::max(declared_size(), content().size()) <= actions::max_content; };
  if (needs_body && fits()) sound = co_await reserve(declared_size());
  while (sound && needs_body && fits() && !body_.done()) {
    sound = co_await receive(session_.site().settings.request_timeout);
  }
  if (!sound) co_return false;
  if (needs_body && !fits()) {
    reading_->fault = "Its body is over 32 MiB, which is the most that is held for an approval.";
    request_.attempt.approval = Reason::action_unreadable;
    co_return false;
  }
  trim();
  reading_->target_sha256 = to_hex(sha256(target()));
  reading_->body_sha256 = to_hex(sha256(needs_body ? content() : *panel_->digested()));
  co_return true;
}

bool Examination::object(Reason reason) {
  request_.attempt.objection = reason;
  return false;
}

net::Task<bool> Examination::make_room(std::size_t bytes) {
  const std::shared_ptr<net::Account> account = session_.family();
  const bool has_room = co_await await_memory(session_, *account, bytes, *session_.site().services.capacity);
  co_return has_room || object(account->blame(bytes));
}

/// All of a declared length is taken at once, so that several large bodies cannot each get a part and none the whole.
net::Task<bool> Examination::reserve(std::size_t content_size) {
  std::string& forwarded = request_.forwarded;
  if (head_size_ + content_size <= forwarded.capacity()) co_return true;
  const std::size_t capacity = head_size_ + content_size + spare_capacity;
  const bool has_room = co_await make_room(capacity - forwarded.capacity());
  if (!has_room) co_return false;
  move_to_capacity(capacity);
  co_return true;
}

/// `reserve` on a string in use would at least double it, and never shrink it.
void Examination::move_to_capacity(std::size_t capacity) {
  std::string moved;
  moved.reserve(capacity);
  request_.forwarded = std::move(moved.append(request_.forwarded));
  session_.book();
}

/// Gives back what a body of unknown length has not needed.
void Examination::trim() {
  const std::size_t needed = request_.forwarded.size() + spare_capacity;
  if (body_.done() && request_.forwarded.capacity() > needed + net::mebibyte) move_to_capacity(needed);
}

/// Adds one read to the content.
net::Task<bool> Examination::receive(Duration silence) {
  if (panel_->head().expects_continue && !std::exchange(continued_, true)) {
    const bool sent = co_await session_.send("HTTP/1.1 100 Continue\r\n\r\n");
    if (!sent) co_return object(Reason::bad_request);
  }
  const std::size_t declared = declared_size() > 0 ? declared_size() : SIZE_MAX;
  if (head_size_ + std::min(declared, content().size() + most_from_a_read) > request_.forwarded.capacity()) {
    // Packed content is small beside what it unpacks to, and both cannot have the most.
    const std::size_t size = content().size();
    const std::size_t wanted = (panel_->unpacks_request() ? 2 * size : inspect::room_after(size)) + most_from_a_read;
    const bool has_room = co_await reserve(std::min(declared, wanted));
    if (!has_room) co_return false;
  }
  const auto buffer = session_.site().buffers.for_reading();
  net::Transfer read = session_.client().read(buffer);
  net::Timer timer(session_);
  for (const net::SteadyTime since = session_.loop().now(); read.status == net::Status::blocked;) {
    if (session_.loop().now() - since >= silence) co_return object(Reason::request_timeout);
    if (!timer.running()) timer.start(session_.loop(), std::min(silence, standing_interval));
    moved_ = 0;
    co_await session_.woken();
    read = session_.client().read(buffer);
    if (read.status == net::Status::blocked && timer.expired() && !session_.site().gate.stands(request_.attempt))
      co_return object(Reason::request_timeout);
  }
  if (read.status != net::Status::ok) co_return object(Reason::bad_request);
  const std::string_view input(buffer.data(), read.bytes);
  const auto used = body_.copy(input, request_.forwarded);
  if (!used) co_return object(used.error());
  session_.put_back(input.substr(*used));
  request_.body_pending = !body_.done();
  co_return co_await take_turns(read.bytes);
}

net::Task<bool> Examination::take_turns(std::size_t bytes) {
  moved_ += bytes;
  if (moved_ < net::fair_share) co_return true;
  moved_ = 0;
  session_.loop().wake_next_turn(session_);
  co_await session_.woken();
  co_return true;
}

void Examination::conclude() {
  std::string& forwarded = request_.forwarded;
  body_.frame(forwarded, head_size_);
  if (!panel_) return;
  if (panel_->head().expects_continue && continued_) wire::set_field(forwarded, "Expect", std::nullopt);
  // Where no rule can refuse anything of MCP, its lists have nothing to hide.
  if (panel_->rewrites() &&
      foresee_unread(session_.site().gate, request_.attempt, Protocols().set(bit(Protocol::mcp))).allowed()) {
    panel_->stop_rewriting();
  }
  if (panel_->follows()) wire::set_field(forwarded, "Accept-Encoding", "identity");
}

net::Task<Next> Examination::refuse(const Refusal& refusal) {
  if (!panel_) co_return co_await send_refusal(session_, request_, refusal);
  Explanation explanation;
  if (reading_ && concerns_actions(refusal.reason)) explanation = session_.site().gate.explain(request_.attempt);
  if (reading_ && refusal.reason == Reason::quota_exceeded)
    explanation.sentence = want_of_tokens(session_.site().gate, request_.attempt, *reading_);
  if (explanation.sentence.empty()) {
    const bool unread = reading_ && refusal.reason == Reason::action_unreadable && !reading_->fault.empty();
    explanation.sentence = unread ? reading_->fault : info(refusal.reason).sentence;
  }
  if (const auto& inspection = request_.attempt.inspection)
    explanation.sentence = inspection->without_secrets(std::move(explanation.sentence));
  explanation.sentence = printable(explanation.sentence);
  mask_tokens(explanation.sentence);
  // Clients know best what to do with a status that asks them to try again.
  const bool is_final = info(refusal.reason).status == 403;
  const std::optional<wire::LocalReply> form =
      is_final ? panel_->refusal({refusal.reason, explanation.sentence, explanation.refused}) : std::nullopt;

  // A client takes a 2xx for leave to send the rest, and reads the refusal only then.
  const bool is_sending = continued_ || !panel_->head().expects_continue;
  if (form && form->status / 100 == 2 && is_sending) {
    for (bool sound = true; sound && !body_.done();) {
      request_.forwarded.resize(head_size_);
      sound = co_await receive(session_.site().settings.idle_timeout);
    }
  }
  const wire::Wording wording{.sentence = explanation.sentence, .form = form ? &*form : nullptr};
  co_return co_await send_refusal(session_, request_, refusal, wording);
}

}  // namespace hallpass
