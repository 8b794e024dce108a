#include "control/api/http/admin_http.hpp"

// clang-format off
#include <utility>  // Boost 1.81 uses std::exchange without including it.
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
// clang-format on

#include <fcntl.h>
#include <fmt/core.h>
#include <pwd.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <map>

#include "proxy/net/descriptor_limit.hpp"
#include "proxy/net/socket_address.hpp"
#include "proxy/wire/http_body.hpp"

namespace hallpass::control {
namespace {

namespace asio = boost::asio;
using Socket = asio::posix::stream_descriptor;
using Next = AdminChannel::Next;
using boost::system::error_code;

constexpr Duration idle_timeout = std::chrono::minutes(2);
constexpr Duration linger_timeout = std::chrono::seconds(2);
constexpr Duration accept_pause = std::chrono::milliseconds(50);
constexpr Duration feed_pause = std::chrono::milliseconds(100);
constexpr std::size_t spare_descriptors = 4;
constexpr std::size_t max_known_actors = 256;

constexpr std::string_view stream_head =
    "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nCache-Control: no-store\r\n"
    "X-Content-Type-Options: nosniff\r\nConnection: close\r\n\r\n";

std::string describe_user(uid_t uid) {
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> strings{};
  ::getpwuid_r(uid, &entry, strings.data(), strings.size(), &found);
  return found != nullptr ? fmt::format("uid:{}({})", uid, entry.pw_name) : fmt::format("uid:{}", uid);
}

wire::LocalReply body_too_large() {
  return problem(413, "body_too_large", fmt::format("a body may have at most {} MiB", max_admin_body >> 20));
}

}  // namespace

class AdminHttp::Listener : public std::enable_shared_from_this<Listener> {
 public:
  Listener(asio::io_context& context, Descriptor socket, AdminHandler serve, Duration timeout, Doorkeeper keeper)
      : handler(std::move(serve)),
        doorkeeper(std::move(keeper)),
        request_timeout(timeout),
        acceptor_(context, socket.release()),
        pause_(context) {}

  void wait() {
    while (spares_.size() < spare_descriptors) {
      Descriptor spare(::open("/dev/null", O_RDONLY | O_CLOEXEC));
      if (!spare) break;
      spares_.push_back(std::move(spare));
    }
    acceptor_.async_wait(Socket::wait_read, [self = shared_from_this()](const error_code& error) {
      if (!error) self->accept();
    });
  }

  void close() {
    error_code ignored;
    acceptor_.close(ignored);
  }

  const AdminHandler handler;
  const Doorkeeper doorkeeper;
  Duration request_timeout;
  TlsContext tls;
  std::uint64_t stream_generation = 0;
  std::size_t connections = 0;

 private:
  void accept() {
    const auto take = [this] {
      return ::accept4(acceptor_.native_handle(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    };
    int socket = take();
    // Tasks can use up the process's descriptors, and that is just when someone must get in to revoke them.
    while (socket < 0 && errno == EMFILE && !spares_.empty()) {
      spares_.pop_back();
      socket = take();
    }
    if (socket < 0 && errno != EAGAIN) {
      pause_.expires_after(accept_pause);
      pause_.async_wait([self = shared_from_this()](const error_code&) { self->wait(); });
      return;
    }
    if (socket >= 0) serve(Descriptor(socket));
    wait();
  }

  void serve(Descriptor accepted);

  /// Anyone may open a TCP connection, so only a few of them get the descriptors that the log and the store need.
  bool has_room_for(const Descriptor& accepted) const {
    if (connections >= 2 * max_kept_admin_connections) return false;
    if (!doorkeeper || connections < spare_descriptors) return true;
    const Descriptor next(::fcntl(accepted.get(), F_DUPFD_CLOEXEC, 0));
    return next && !net::is_reserved(next);
  }

  std::optional<std::string> peer_of(int socket) {
    if (doorkeeper) {
      net::SocketAddress address;
      if (::getpeername(socket, address.data(), &address.size()) != 0) return std::nullopt;
      return address.endpoint().text();
    }
    ucred peer{};
    socklen_t size = sizeof peer;
    if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return std::nullopt;
    return actor(peer.uid);
  }

  /// Remembered, because a look-up may ask a directory server.
  const std::string& actor(uid_t uid) {
    if (actors_.size() > max_known_actors) actors_.clear();
    std::string& name = actors_[uid];
    if (name.empty()) name = describe_user(uid);
    return name;
  }

  Socket acceptor_;
  asio::steady_timer pause_;
  std::vector<Descriptor> spares_;
  std::map<uid_t, std::string> actors_;
};

/// Reads a request, waits for its answer, writes that, and starts again.
class AdminHttp::Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(std::shared_ptr<Listener> listener, Socket socket, std::string peer)
      : listener_(std::move(listener)),
        socket_(std::move(socket)),
        channel_(socket_.native_handle(), listener_->tls),
        deadline_(socket_.get_executor()),
        peer_(std::move(peer)) {
    request_.stream = [this](Feed feed) { begin_stream(std::move(feed)); };
    ++listener_->connections;
  }
  ~Connection() { --listener_->connections; }

  void await_request(Duration patience) {
    style_ = {};
    scanned_ = 0;
    phase_ = Phase::idle;
    set_deadline(patience);
    advance();
  }

 private:
  enum class Phase : std::uint8_t { idle, head, body, answering, streaming, lingering };

  /// Calls `then` when the socket is ready or the deadline has passed.
  void await(Next next, void (Connection::*then)()) {
    if (next == Next::closed) return;
    socket_.async_wait(next == Next::await_readable ? Socket::wait_read : Socket::wait_write,
                       [self = shared_from_this(), then](const error_code& error) {
                         if (!error || error == asio::error::operation_aborted) (*self.*then)();
                       });
  }

  /// Calls `then` after whatever else is ready, so that one busy peer does not hold the thread.
  void yield(void (Connection::*then)()) {
    asio::post(socket_.get_executor(), [self = shared_from_this(), then] { (*self.*then)(); });
  }

  void read() { await(Next::await_readable, &Connection::receive); }

  void receive() {
    if (overdue_) {
      if (phase_ == Phase::head || phase_ == Phase::body) {
        refuse(problem(Reason::request_timeout, "the request did not arrive in time"));
      }
      return;
    }
    const auto [next, size] = channel_.read(buffer_, request_.descriptors);
    if (next != Next::go_on) return await(next, &Connection::receive);
    if (phase_ == Phase::lingering) return read();
    input_.append(buffer_.data(), size);
    advance();
  }

  void advance() {
    if (phase_ == Phase::idle) {
      // RFC 9112 2.2: empty lines may precede a request.
      input_.erase(0, input_.find_first_not_of("\r\n"));
      if (input_.empty()) return read();
      phase_ = Phase::head;
      set_deadline(listener_->request_timeout);
    }
    if (phase_ == Phase::head) return read_head();
    read_body();
  }

  void read_head() {
    const auto length = wire::head_length(input_, std::exchange(scanned_, input_.size()), wire::max_head_size);
    if (!length) return refuse(problem(length.error(), "the request head is malformed or too large"));
    if (*length == 0) return read();
    wire::RequestHead head;
    if (const auto parsed = wire::parse_request_head(std::string_view(input_).substr(0, *length), head); !parsed) {
      return refuse(problem(parsed.error(), "the request head is malformed"));
    }
    request_.method = head.method;
    request_.target = head.target;
    style_ = {
        .keep_alive = head.keep_alive, .head_only = head.method == "HEAD", .client_minor_version = head.minor_version};
    if (const auto refusal = admit(head)) return refuse(*refusal);
    if (head.framing.length > max_admin_body) return refuse(body_too_large());
    body_ = wire::BodyCopier(head.framing, false);
    input_.erase(0, *length);
    phase_ = Phase::body;
    if (!head.framing.has_body()) return dispatch();
    if (!head.expects_continue || head.minor_version == 0 || !input_.empty()) return read_body();
    output_ = "HTTP/1.1 100 Continue\r\n\r\n";
    send();
  }

  std::optional<wire::LocalReply> admit(const wire::RequestHead& head) {
    request_.last_event_id = head.find("Last-Event-ID").value_or("");
    request_.actor = peer_;
    stream_generation_ = listener_->stream_generation;
    request_.scope = listener_->doorkeeper ? Scope::probe : Scope::admin;
    return listener_->doorkeeper ? listener_->doorkeeper(head, request_) : std::nullopt;
  }

  void read_body() {
    const auto consumed = body_.copy(input_, request_.body);
    if (!consumed) return refuse(problem(Reason::bad_request, "the chunked body is malformed"));
    input_.erase(0, *consumed);
    if (request_.body.size() > max_admin_body) return refuse(body_too_large());
    if (!body_.done()) return read();
    dispatch();
  }

  void dispatch() {
    phase_ = Phase::answering;
    listener_->handler(request_, [self = shared_from_this()](const wire::LocalReply& reply) { self->answer(reply); });
    // A swap, because an idle connection should not keep the memory of a large body.
    std::string().swap(request_.body);
    request_.descriptors.clear();
  }

  void refuse(const wire::LocalReply& reply) {
    style_.keep_alive = false;
    answer(reply);
  }

  void answer(const wire::LocalReply& reply) {
    phase_ = Phase::answering;
    // The caller over the limit is served and then sent away: it may have come to revoke something.
    if (listener_->connections > max_kept_admin_connections) style_.keep_alive = false;
    wire::append_local_reply(output_, reply, style_);
    set_deadline(listener_->request_timeout);
    send();
  }

  void send() {
    if (overdue_) return;
    const auto [next, size] = channel_.write(std::string_view(output_).substr(sent_));
    if (next != Next::go_on) return await(next, &Connection::send);
    sent_ += size;
    if (phase_ == Phase::streaming) set_deadline(listener_->request_timeout);
    yield(sent_ < output_.size() ? &Connection::send : &Connection::on_sent);
  }

  void on_sent() {
    std::string().swap(output_);
    sent_ = 0;
    if (phase_ == Phase::body) return receive();
    if (phase_ == Phase::streaming) return pace();
    if (style_.keep_alive) return await_request(idle_timeout);
    linger();
  }

  /// Closing now would fail a caller that is still sending, before it has read why.
  void linger() {
    feed_ = nullptr;
    channel_.finish_sending();
    phase_ = Phase::lingering;
    set_deadline(linger_timeout);
    read();
  }

  void begin_stream(Feed feed) {
    if (!style_.head_only) feed_ = std::move(feed);
    phase_ = Phase::streaming;
    on_piece({.text = std::string(stream_head), .more = true, .last = style_.head_only});
  }

  void on_piece(Piece piece) {
    output_ = std::move(piece.text);
    feed_has_more_ = piece.more;
    feed_ended_ = piece.last;
    set_deadline(listener_->request_timeout);
    yield(output_.empty() ? &Connection::pace : &Connection::send);
  }

  void pace() {
    if (feed_ended_ || stream_generation_ != listener_->stream_generation) return linger();
    deadline_.expires_after(feed_has_more_ ? Duration::zero() : feed_pause);
    deadline_.async_wait([self = shared_from_this()](const error_code&) { self->pull(); });
  }

  void pull() {
    // A quiet stream would not learn from a write that its reader has left.
    if (channel_.read(buffer_, request_.descriptors).next == Next::closed) return;
    feed_([self = shared_from_this()](Piece piece) { self->on_piece(std::move(piece)); });
  }

  void set_deadline(Duration timeout) {
    overdue_ = false;
    deadline_.expires_after(timeout);
    deadline_.async_wait([weak = weak_from_this()](const error_code& error) {
      const std::shared_ptr<Connection> self = weak.lock();
      if (error || !self || self->deadline_.expiry() > std::chrono::steady_clock::now()) return;
      self->overdue_ = true;
      error_code ignored;
      self->socket_.cancel(ignored);
    });
  }

  std::shared_ptr<Listener> listener_;
  Socket socket_;
  AdminChannel channel_;
  asio::steady_timer deadline_;
  const std::string peer_;
  Phase phase_ = Phase::idle;
  bool overdue_ = false;
  std::array<char, AdminChannel::read_size> buffer_{};
  std::string input_;
  std::size_t scanned_ = 0;
  wire::BodyCopier body_;
  AdminRequest request_;
  wire::ReplyStyle style_;
  std::string output_;
  std::size_t sent_ = 0;
  Feed feed_;
  bool feed_has_more_ = false;
  bool feed_ended_ = false;
  std::uint64_t stream_generation_ = 0;
};

void AdminHttp::Listener::serve(Descriptor accepted) {
  if (!has_room_for(accepted)) {
    if (tls) return;
    std::string refusal;
    wire::append_local_reply(refusal, problem(Reason::overloaded, "the admin API has too many connections"), {});
    ::send(accepted.get(), refusal.data(), refusal.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    return;
  }
  std::optional<std::string> peer = peer_of(accepted.get());
  if (!peer) return;
  Socket socket(acceptor_.get_executor());
  error_code error;
  socket.assign(accepted.get(), error);
  if (error) return;
  accepted.release();
  std::make_shared<Connection>(shared_from_this(), std::move(socket), std::move(*peer))
      ->await_request(doorkeeper ? request_timeout : idle_timeout);
}

AdminHttp::AdminHttp(net::Loop& loop, Descriptor listener, AdminHandler handler, Duration request_timeout,
                     Doorkeeper doorkeeper)
    : listener_(std::make_shared<Listener>(loop.context(), std::move(listener), std::move(handler), request_timeout,
                                           std::move(doorkeeper))) {
  listener_->wait();
}

AdminHttp::~AdminHttp() { listener_->close(); }

void AdminHttp::set_request_timeout(Duration timeout) { listener_->request_timeout = timeout; }

void AdminHttp::set_tls(TlsContext tls) { listener_->tls = std::move(tls); }

void AdminHttp::end_streams() { ++listener_->stream_generation; }

}  // namespace hallpass::control
