#include "control/admin_http.hpp"

// clang-format off
#include <utility>  // Boost 1.81 uses std::exchange without including it.
#include <boost/asio/io_context.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <boost/asio/steady_timer.hpp>
// clang-format on

#include <fcntl.h>
#include <fmt/core.h>
#include <pwd.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <map>

#include "control/descriptor_passing.hpp"
#include "proxy/wire/http_body.hpp"

namespace hallpass::control {
namespace {

namespace asio = boost::asio;
using Protocol = asio::local::stream_protocol;
using boost::system::error_code;

constexpr Duration idle_timeout = std::chrono::minutes(2);
constexpr Duration linger_timeout = std::chrono::seconds(2);
constexpr Duration accept_pause = std::chrono::milliseconds(50);
constexpr std::size_t spare_descriptors = 4;
constexpr std::size_t max_known_actors = 256;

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
  Listener(asio::io_context& context, Descriptor socket, AdminHandler serve, Duration timeout)
      : handler(std::move(serve)),
        request_timeout(timeout),
        acceptor_(context, Protocol(), socket.release()),
        pause_(context) {}

  void wait() {
    while (spares_.size() < spare_descriptors) {
      Descriptor spare(::open("/dev/null", O_RDONLY | O_CLOEXEC));
      if (!spare) break;
      spares_.push_back(std::move(spare));
    }
    acceptor_.async_wait(Protocol::acceptor::wait_read, [self = shared_from_this()](const error_code& error) {
      if (!error) self->accept();
    });
  }

  void close() {
    error_code ignored;
    acceptor_.close(ignored);
  }

  const AdminHandler handler;
  Duration request_timeout;
  std::size_t connections = 0;

 private:
  void accept() {
    const auto take = [this] { return ::accept4(acceptor_.native_handle(), nullptr, nullptr, SOCK_CLOEXEC); };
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

  /// Remembered, because a look-up may ask a directory server.
  const std::string& actor(uid_t uid) {
    if (actors_.size() > max_known_actors) actors_.clear();
    std::string& name = actors_[uid];
    if (name.empty()) name = describe_user(uid);
    return name;
  }

  Protocol::acceptor acceptor_;
  asio::steady_timer pause_;
  std::vector<Descriptor> spares_;
  std::map<uid_t, std::string> actors_;
};

/// Reads a request, waits for its answer, writes that, and starts again.
class AdminHttp::Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(std::shared_ptr<Listener> listener, Protocol::socket socket, std::string actor)
      : listener_(std::move(listener)), socket_(std::move(socket)), deadline_(socket_.get_executor()) {
    request_.actor = std::move(actor);
    ++listener_->connections;
  }
  ~Connection() { --listener_->connections; }

  void await_request() {
    style_ = {};
    scanned_ = 0;
    phase_ = Phase::idle;
    set_deadline(idle_timeout);
    advance();
  }

 private:
  enum class Phase : std::uint8_t { idle, head, body, answering, lingering };

  void read() {
    socket_.async_wait(Protocol::socket::wait_read, [self = shared_from_this()](const error_code& error) {
      error ? self->on_read(error, 0) : self->receive();
    });
  }

  /// Asio's reads drop the descriptors that a caller passes.
  void receive() {
    const ssize_t size = receive_with_descriptors(socket_.native_handle(), buffer_, request_.descriptors, MSG_DONTWAIT);
    if (size > 0 || (size < 0 && errno == EAGAIN)) on_read({}, size > 0 ? static_cast<std::size_t>(size) : 0);
  }

  void on_read(const error_code& error, std::size_t size) {
    if (error && error != asio::error::operation_aborted) return;
    if (overdue_) {
      if (phase_ == Phase::head || phase_ == Phase::body) {
        refuse(problem(Reason::request_timeout, "the request did not arrive in time"));
      }
      return;
    }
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
    if (head.framing.length > max_admin_body) return refuse(body_too_large());
    body_ = wire::BodyCopier(head.framing, false);
    input_.erase(0, *length);
    phase_ = Phase::body;
    if (!head.framing.has_body()) return dispatch();
    if (!head.expects_continue || head.minor_version == 0 || !input_.empty()) return read_body();
    output_ = "HTTP/1.1 100 Continue\r\n\r\n";
    write(0);
  }

  void read_body() {
    const std::optional<std::size_t> consumed = body_.copy(input_, request_.body);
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
    write(0);
  }

  void write(std::size_t from) {
    socket_.async_write_some(asio::buffer(output_) + from,
                             [self = shared_from_this(), from](const error_code& error, std::size_t size) {
                               if (!error) self->on_written(from + size);
                             });
  }

  void on_written(std::size_t written) {
    if (written < output_.size()) {
      if (!overdue_) write(written);
      return;
    }
    std::string().swap(output_);
    if (phase_ == Phase::body) return on_read({}, 0);
    if (style_.keep_alive) return await_request();
    // Closing now would fail a caller that is still sending, before it has read why.
    error_code ignored;
    socket_.shutdown(Protocol::socket::shutdown_send, ignored);
    phase_ = Phase::lingering;
    set_deadline(linger_timeout);
    read();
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
  Protocol::socket socket_;
  asio::steady_timer deadline_;
  Phase phase_ = Phase::idle;
  bool overdue_ = false;
  std::array<char, std::size_t{16} * 1024> buffer_{};
  std::string input_;
  std::size_t scanned_ = 0;
  wire::BodyCopier body_;
  AdminRequest request_;
  wire::ReplyStyle style_;
  std::string output_;
};

void AdminHttp::Listener::serve(Descriptor accepted) {
  if (connections >= 2 * max_kept_admin_connections) {
    std::string refusal;
    wire::append_local_reply(refusal, problem(Reason::overloaded, "the admin API has too many connections"), {});
    ::send(accepted.get(), refusal.data(), refusal.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    return;
  }
  ucred peer{};
  socklen_t size = sizeof peer;
  if (::getsockopt(accepted.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return;
  Protocol::socket socket(acceptor_.get_executor());
  error_code error;
  socket.assign(Protocol(), accepted.get(), error);
  if (error) return;
  accepted.release();
  std::make_shared<Connection>(shared_from_this(), std::move(socket), actor(peer.uid))->await_request();
}

AdminHttp::AdminHttp(Loop& loop, Descriptor listener, AdminHandler handler, Duration request_timeout)
    : listener_(std::make_shared<Listener>(loop.context(), std::move(listener), std::move(handler), request_timeout)) {
  listener_->wait();
}

AdminHttp::~AdminHttp() { listener_->close(); }

void AdminHttp::set_request_timeout(Duration timeout) { listener_->request_timeout = timeout; }

}  // namespace hallpass::control
