#include "proxy/session/exchange.hpp"

#include "proxy/gate/dial.hpp"

namespace hallpass {
namespace {

using net::Status;
using Kind = wire::Framing::Kind;

/// A refusal comes within a round trip, in which a stream takes no more than its window and its queue.
constexpr std::size_t max_copy = std::size_t{256} * 1024;
/// An idle connection that turns out to be closed is rarer, so less is spent on it.
constexpr std::size_t max_copy_over_http1 = std::size_t{64} * 1024;

}  // namespace

Exchange::Exchange(Session& session, Outgoing& request, const wire::ReplyStyle& style, wire::ReplyHead& reply_storage)
    : session_(session),
      request_body_(request.body),
      copy_(request.copy),
      screen_(request.screen),
      style_(style),
      reply_(reply_storage),
      up_(session.site().buffers, &session.permit().up),
      down_(session.site().buffers, &session.permit().down),
      timer_(session),
      active_at_(session.loop().now()),
      wants_websocket_(request.wants_websocket) {
  if (session.permit().up.charge(request.start.size())) {
    unsent_ = request.start;
    send_from_start();
  }
  timer_.start(session.loop(), session.site().settings.idle_timeout);
}

Exchange::State Exchange::step() {
  if (session_.permit().over_budget()) fail(Reason::quota_exceeded);
  pump_request();
  pump_reply();
  if (state_ == State::running && session_.client().failed()) fail(Reason::client_reset);
  if (state_ == State::running && timer_.expired()) check_silence();
  return state_;
}

/// In pieces, since the outlet copies what its socket does not take, and the start may hold all of a large body.
std::size_t Exchange::send_from_start() {
  const std::string_view piece = unsent_.substr(0, 2 * net::Buffers::read_size);
  unsent_.remove_prefix(piece.size());
  up_.send(session_.upstream(), piece);
  return piece.size();
}

void Exchange::pump_request() {
  // If the origin stops reading, its reply may still say why, so a failed write ends nothing here.
  for (std::size_t moved = 0; state_ == State::running && up_.flush(session_.upstream()) == Status::ok;) {
    if (unsent_.empty() && request_body_.done()) {
      request_sent_ = true;
      pass_on_half_close();
      return;
    }
    if (moved >= net::fair_share) {
      session_.loop().wake_next_turn(session_);
      return;
    }
    const net::Transfer read = unsent_.empty() ? move_request_body() : net::Transfer{Status::ok, send_from_start()};
    if (read.status == Status::blocked) return;
    if (read.status != Status::ok) fail(Reason::client_reset);
    moved += read.bytes;
    active_at_ = session_.loop().now();
  }
}

net::Transfer Exchange::move_request_body() {
  if (const std::uint64_t verbatim = request_body_.verbatim(); verbatim > 0 && copy_ == nullptr) {
    const net::Transfer read = up_.relay(session_.client(), session_.upstream(), verbatim);
    request_body_.skip(read.bytes);
    return read;
  }
  if (session_.permit().up.most() == 0) return {Status::blocked};
  const auto buffer = session_.site().buffers.for_reading();
  const net::Transfer read = session_.client().read(buffer);
  if (read.status != Status::ok) return read;
  const std::string_view input(buffer.data(), read.bytes);
  std::string& out = session_.site().buffers.for_writing();
  if (const auto used = request_body_.copy(input, out)) {
    session_.put_back(input.substr(*used));
    if (!session_.permit().up.charge(out.size())) return {Status::failed};
    keep_copy(out);
    up_.send(session_.upstream(), out);
  } else {
    fail(used.error());
  }
  return read;
}

void Exchange::keep_copy(std::string_view sent) {
  if (copy_ == nullptr) return;
  if (heard_ || copy_->size() > (session_.permit().link()->shared ? max_copy : max_copy_over_http1)) {
    std::string().swap(*std::exchange(copy_, nullptr));
  } else {
    copy_->append(sent);
  }
}

/// A client that has closed may be gone, or may wait for the reply. Only the origin can find out, by sending.
void Exchange::pass_on_half_close() {
  if (half_closed_ || !session_.client().hung_up() || !session_.input().empty()) return;
  if (session_.client().peek() != Status::closed) return;
  half_closed_ = true;
  session_.upstream().finish_sending();
}

void Exchange::pump_reply() {
  for (std::size_t moved = 0; state_ == State::running;) {
    const Status flushed = down_.flush(session_.client());
    if (flushed == Status::failed) fail(Reason::client_reset);
    if (flushed != Status::ok) return;
    if (switching_) {
      state_ = State::upgraded;
      return;
    }
    if (reply_done()) {
      reply_delivered_ = true;
      if (!reply_body_->done()) upstream_reusable_ = false;
      // An origin that has accepted a request early may still be reading it.
      const bool still_reading =
          upstream_reusable_ && session_.permit().status / 100 == 2 && !session_.upstream().hung_up();
      if (request_sent_ || !still_reading) state_ = State::finished;
      return;
    }
    if (moved >= net::fair_share) {
      session_.loop().wake_next_turn(session_);
      return;
    }
    const std::uint64_t unpacked = screen_ != nullptr ? screen_->unpacked_size() : 0;
    const net::Transfer read = move_reply();
    if (screen_ != nullptr) moved += screen_->unpacked_size() - unpacked;
    if (read.status == Status::blocked) return;
    if (read.status != Status::ok) upstream_ended(read.status);
    moved += read.bytes;
    active_at_ = session_.loop().now();
  }
}

bool Exchange::reply_done() const {
  return reply_body_ && (reply_body_->done() || (screen_ != nullptr && screen_->has_range()));
}

net::Transfer Exchange::move_reply() {
  if (const std::uint64_t verbatim = reply_body_ ? reply_body_->verbatim() : 0; verbatim > 0) {
    const net::Transfer read = down_.relay(session_.upstream(), session_.client(), verbatim);
    reply_body_->skip(read.bytes);
    return read;
  }
  if (session_.permit().down.most() == 0) return {Status::blocked};
  auto buffer = session_.site().buffers.for_reading();
  if (screen_ != nullptr) buffer = buffer.first(std::min(buffer.size(), screen_->longest_read()));
  const net::Transfer read = session_.upstream().read(buffer);
  if (read.status != Status::ok) return read;
  heard_ = true;
  if (!session_.permit().down.charge(read.bytes)) return {Status::failed};
  const std::string_view input(buffer.data(), read.bytes);
  std::string& out = session_.site().buffers.for_writing();
  if (reply_body_) {
    copy_body(input, out);
  } else {
    read_heads(input, out);
  }
  if (state_ == State::running) {
    down_.send(session_.client(), out);
    reply_sent_ = reply_body_ || switching_;
  }
  return read;
}

void Exchange::read_heads(std::string_view input, std::string& out) {
  std::size_t scanned = partial_head_.size();
  std::string joined;
  if (scanned > 0) {
    joined = std::move(partial_head_.append(input));
    partial_head_.clear();
    input = joined;
  }
  while (!input.empty()) {
    const auto length = wire::reply_head_length(input, std::exchange(scanned, 0));
    if (!length) return fail(length.error());
    if (*length == 0) {
      // A head that trickles in is not copied again for each read.
      partial_head_ = input.size() == joined.size() ? std::move(joined) : std::string(input);
      return;
    }
    const auto parsed = wire::parse_reply_head(input.substr(0, *length), style_.head_only, reply_);
    if (!parsed) return fail(parsed.error());
    input.remove_prefix(*length);
    // The upstream proxy wants other credentials from us, which the client cannot supply.
    if (reply_.status == 407 && session_.permit().link()->forwards) {
      report_upstream_refusal(session_.permit(), reply_.status);
      return fail(wire::Flaw::proxy_credentials);
    }
    if (reply_.status >= 200) return begin_body(input, out);
    if (reply_.status == 101) {
      // Any other upgrade would turn a checked request into an unchecked tunnel.
      if (!wants_websocket_ || !reply_.websocket) return fail(wire::Flaw::upgrade);
      append_head(out, {});
      partial_head_ = input;
      session_.permit().status = reply_.status;
      switching_ = true;
      return;
    }
    if (++interim_replies_ > wire::max_interim_replies) return fail(wire::Flaw::interim_replies);
    // RFC 9110 section 15.2: no 1xx to an HTTP/1.0 client.
    if (style_.client_minor_version > 0) append_head(out, {});
  }
}

void Exchange::append_head(std::string& out, const wire::Delivery& delivery) {
  const std::size_t start = out.size();
  wire::append_forwarded_reply(out, reply_, delivery);
  if (screen_ != nullptr) screen_->pass_reply_head(out, start);
}

void Exchange::begin_body(std::string_view input, std::string& out) {
  bool unsized = reply_.framing.kind == Kind::chunked || reply_.framing.kind == Kind::until_close;
  wire::ContentFilter* filter = nullptr;
  if (screen_ != nullptr) {
    if (screen_->needs_whole(reply_)) {
      fail(wire::Flaw::packed_range);
      if (state_ == State::refused && failure_ == Reason::upstream_invalid) state_ = State::needs_whole;
      return;
    }
    const auto filters = screen_->reply_filter(reply_);
    if (!filters) return fail(filters.error());
    filter = *filters;
    if (screen_->cuts_range()) unsized = false;
    if (screen_->changes_reply_length()) {
      unsized = true;
      reply_.content_length.reset();
    }
  }
  delivery_.client_minor_version = style_.client_minor_version;
  delivery_.chunked = unsized && style_.client_minor_version > 0;
  ends_with_close_ = unsized && !delivery_.chunked;
  delivery_.keep_alive =
      style_.keep_alive && !ends_with_close_ && request_body_.done() && !session_.site().connections.draining();
  upstream_reusable_ = reply_.keep_alive && reply_.framing.kind != Kind::until_close;
  session_.permit().status = reply_.status;
  append_head(out, delivery_);
  reply_body_.emplace(reply_.framing, delivery_.chunked, filter);
  copy_body(input, out);
}

void Exchange::copy_body(std::string_view input, std::string& out) {
  const auto used = reply_body_->copy(input, out);
  if (!used) {
    fail_in_body(used.error());
  } else if (*used < input.size()) {
    upstream_reusable_ = false;  // The surplus would pass for the next request's reply.
  }
}

void Exchange::upstream_ended(Status status) {
  upstream_reusable_ = false;
  std::string& out = session_.site().buffers.for_writing();
  // RFC 9112 section 9.8: over TLS, only a close_notify ends a reply that has no length.
  if (reply_body_ && status == Status::closed && session_.upstream().ending() != net::Ending::unannounced) {
    const wire::Passage finished = reply_body_->finish_at_close(out);
    if (!finished) return fail_in_body(finished.error());
    down_.send(session_.client(), out);
    return;
  }
  if (half_closed_ && !heard_) return fail(Reason::client_reset);  // The origin only followed the client.
  if (reply_body_) return fail(Reason::upstream_reset);
  fail(partial_head_.empty() ? wire::Flaw::closed : wire::Flaw::head_cut);
  if (!heard_ && failure_ == Reason::upstream_invalid) state_ = State::unanswered;
}

void Exchange::check_silence() {
  const Duration limit = session_.site().settings.idle_timeout;
  const auto silent = std::chrono::duration_cast<Duration>(session_.loop().now() - active_at_);
  if (silent < limit) {
    timer_.start(session_.loop(), limit - silent);
  } else if (reply_sent_) {
    fail(Reason::idle_timeout);
  } else {
    fail(wire::Flaw::silent);
  }
}

void Exchange::fail(wire::Flaw flaw) {
  session_.permit().flaw = flaw;
  fail(Reason::upstream_invalid);
}

void Exchange::fail_in_body(Reason reason) {
  if (reason == Reason::bad_request) return fail(wire::Flaw::chunks);
  if (reason == Reason::upstream_invalid) return fail(wire::Flaw::packed_content);
  fail(reason);
}

void Exchange::fail(Reason reason) {
  // A read that the budget refused looks like one that failed.
  if (session_.permit().over_budget()) reason = Reason::quota_exceeded;
  // A client that has the whole reply need not send the rest of its request (RFC 9112 section 9.5).
  if (reason == Reason::client_reset && reply_delivered_) {
    state_ = State::finished;
    return;
  }
  failure_ = reason;
  const bool can_tell = !reply_sent_ && info(reason).status != 0 && down_.flush(session_.client()) == Status::ok;
  state_ = can_tell ? State::refused : State::broken;
}

}  // namespace hallpass
