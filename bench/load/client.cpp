#include "bench/load/client.hpp"

#include <fmt/core.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <utility>

#include "bench/load/origin.hpp"
#include "bench/system.hpp"

namespace hallpass::bench {
namespace {

constexpr std::size_t message_size = 200;

}  // namespace

void Client::start() {
  ++job_.busy;
  begin_unit();
}

void Client::begin_unit() {
  started_ = now();
  if (fd_ >= 0) return send_payload();
  fd_ = dial_loopback(job_.proxy_port);
  ++job_.connections;
  state_ = State::dialling;
  watch(fd_, EPOLLOUT);
}

void Client::finish_unit(bool hang_up) {
  const double time = now();
  job_.latencies.push_back(time - started_);
  state_ = State::resting;
  if (hang_up) close(std::exchange(fd_, -1));
  if (time < job_.end) return begin_unit();
  --job_.busy;
}

void Client::send_request(std::string_view before_authority, std::string_view path, State next) {
  output_.assign(before_authority).append(job_.authority).append(path);
  output_.append(" HTTP/1.1\r\nHost: ").append(job_.authority);
  output_.append("\r\nProxy-Authorization: Basic ").append(job_.credentials[job_.serial++ % job_.credentials.size()]);
  output_.append("\r\nUser-Agent: bench/1\r\nAccept: */*\r\n\r\n");
  input_.clear();
  state_ = next;
  send_small(fd_, output_);
}

void Client::send_payload() {
  if (job_.workload == Workload::http) return send_request("GET http://", "/1k", State::head);
  if (job_.workload == Workload::bulk) {
    output_ = "B";
    downloaded_ = 0;
    state_ = State::download;
  } else {
    // Messages differ, so that crossed tunnels show.
    const std::size_t offset = job_.latencies.size() + static_cast<std::size_t>(fd_);
    output_.assign("E").append(pattern(), offset % (pattern().size() - message_size), message_size - 1);
    state_ = State::echo;
  }
  input_.clear();
  send_small(fd_, output_);
}

void Client::on_events(std::uint32_t events) {
  if (state_ == State::dialling) return on_connected(events);
  const bool discard = state_ == State::download && !job_.compare_downloads;
  const ssize_t size = recv(fd_, scratch().data(), scratch().size(), discard ? MSG_TRUNC : 0);
  if (size < 0 && errno == EAGAIN) return;
  if (size <= 0) return on_closed();
  const std::string_view data(scratch().data(), size);
  if (state_ == State::download) return on_download(data);
  input_ += data;
  switch (state_) {
    case State::tunnel_head:
    case State::head:
      return on_head();
    case State::body:
      return on_body();
    case State::echo:
      return on_echo();
    default:
      fail(fmt::format("bytes that nobody asked for: {:.200}", data));
  }
}

void Client::on_connected(std::uint32_t events) {
  if ((events & (EPOLLERR | EPOLLHUP)) != 0) fail("the proxy refused the connection");
  rewatch(fd_, EPOLLIN);
  if (!job_.tunnel) return send_payload();
  send_request("CONNECT ", "", job_.workload == Workload::deny ? State::head : State::tunnel_head);
}

void Client::on_head() {
  const std::size_t end = input_.find("\r\n\r\n");
  if (end == std::string::npos) return;
  const std::string_view status = job_.workload == Workload::deny ? "403" : "200";
  if (!input_.starts_with("HTTP/1.") || end < 12 || input_.compare(9, 3, status) != 0) {
    fail(fmt::format("expected {}, got: {:.600}", status, input_));
  }
  if (state_ == State::tunnel_head) {
    if (input_.size() != end + 4) fail("bytes after the answer to a CONNECT");
    return send_payload();
  }
  input_[end + 2] = '\0';  // Keeps the searches within the head.
  constexpr std::string_view length_field = "\ncontent-length: ";
  const char* length = strcasestr(input_.c_str(), "\ncontent-length: ");
  if (length == nullptr) fail("a reply without Content-Length");
  body_length_ = leading_number<std::size_t>(length + length_field.size());
  last_reply_ = strcasestr(input_.c_str(), "connection: close") != nullptr;
  input_.erase(0, end + 4);
  state_ = State::body;
  on_body();
}

void Client::on_body() {
  if (input_.size() < body_length_) return;
  if (job_.workload == Workload::deny) return finish_unit(true);
  if (input_ != pattern().substr(0, body_size)) fail("a body was changed");
  finish_unit(last_reply_);
}

void Client::on_echo() {
  if (input_.size() < message_size) return;
  if (input_ != output_) fail("a message was changed");
  finish_unit(job_.workload == Workload::connect);
}

void Client::on_download(std::string_view data) {
  for (std::size_t at = 0; job_.compare_downloads && at < data.size();) {
    const std::string_view expected = pattern().substr((downloaded_ + at) % pattern().size(), data.size() - at);
    if (data.substr(at, expected.size()) != expected) fail("a download was changed");
    at += expected.size();
  }
  downloaded_ += data.size();
  if (downloaded_ > download_size) fail("a download is too long");
  if (downloaded_ == download_size) finish_unit(false);
}

void Client::on_closed() {
  if (!job_.expect_cut) fail(fmt::format("the proxy closed a connection in state {}", std::to_underlying(state_)));
  close(std::exchange(fd_, -1));
  ++job_.cut;
}

}  // namespace hallpass::bench
