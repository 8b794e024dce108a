#pragma once

#include <optional>
#include <string>

#include "proxy/inspect/screen.hpp"
#include "proxy/net/outlet.hpp"
#include "proxy/session/session.hpp"
#include "proxy/wire/http_body.hpp"
#include "proxy/wire/http_forward.hpp"
#include "proxy/wire/http_reply.hpp"

namespace hallpass {

/// A request on its way out.
struct Outgoing {
  std::string_view start;  ///< Its head, and as much of its body as `body` has copied.
  wire::BodyCopier body;
  inspect::Screen* screen = nullptr;
  bool wants_websocket = false;
  /// While it is set, this has all that was sent, so that it can be sent again. An exchange adds the body to it, and
  /// gives it up once that is long or the origin has answered.
  std::string* copy = nullptr;
};

/// One request and its reply between a session's client and its upstream connection. Both bodies stream at once,
/// since an origin may answer before it has read, or while it reads.
class Exchange {
 public:
  enum class State : std::uint8_t {
    running,
    finished,
    upgraded,     ///< A WebSocket handshake was accepted.
    unanswered,   ///< The origin closed without a byte of reply.
    needs_whole,  ///< The reply was a range that cannot be screened alone. The client has none of it.
    refused,      ///< It failed, and the client can still be told why.
    broken,       ///< It failed, and the client's connection can only be ended.
  };

  Exchange(Session& session, Outgoing& request, const wire::ReplyStyle& style, wire::ReplyHead& reply_storage);

  /// Moves what can be moved. While it says `running`, the session is woken when there is more.
  State step();

  Reason failure() const { return failure_; }
  /// The request will not be sent again, and its `start` is no longer read.
  bool is_past_start() const { return heard_ && unsent_.empty(); }
  bool client_reusable() const { return delivery_.keep_alive; }
  bool upstream_reusable() const { return upstream_reusable_ && request_sent_ && !half_closed_; }
  /// Whether a plain close would pass for the end of the reply.
  bool ends_with_close() const { return ends_with_close_; }
  /// What the origin sent behind its 101.
  const std::string& after_upgrade() const { return partial_head_; }
  net::Load load() const {
    const std::size_t filters = screen_ != nullptr ? screen_->held() : 0;
    return up_.load() + down_.load() + net::Load{.memory = partial_head_.capacity() + filters};
  }

 private:
  void pump_request();
  std::size_t send_from_start();
  net::Transfer move_request_body();
  void keep_copy(std::string_view sent);
  void pass_on_half_close();
  void pump_reply();
  net::Transfer move_reply();
  void read_heads(std::string_view input, std::string& out);
  void begin_body(std::string_view input, std::string& out);
  bool reply_done() const;
  void append_head(std::string& out, const wire::Delivery& delivery);
  void copy_body(std::string_view input, std::string& out);
  void upstream_ended(net::Status status);
  void check_silence();
  void fail(Reason reason);
  void fail(wire::Flaw flaw);
  void fail_in_body(Reason reason);

  Session& session_;
  std::string_view unsent_;  ///< Of the request's start.
  wire::BodyCopier& request_body_;
  std::string*& copy_;
  inspect::Screen* screen_;
  const wire::ReplyStyle& style_;
  wire::ReplyHead& reply_;
  net::Outlet up_;
  net::Outlet down_;
  std::string partial_head_;
  std::optional<wire::BodyCopier> reply_body_;
  wire::Delivery delivery_;
  net::Timer timer_;
  net::SteadyTime active_at_;
  State state_ = State::running;
  Reason failure_ = Reason::done;
  unsigned interim_replies_ = 0;
  bool wants_websocket_;
  bool switching_ = false;
  bool request_sent_ = false;
  bool half_closed_ = false;
  bool heard_ = false;
  bool reply_sent_ = false;
  bool reply_delivered_ = false;
  bool upstream_reusable_ = false;
  bool ends_with_close_ = false;
};

}  // namespace hallpass
