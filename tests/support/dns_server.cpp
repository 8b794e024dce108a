#include "tests/support/dns_server.hpp"

#include <arpa/inet.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cctype>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <stdexcept>
#include <string_view>
#include <thread>
#include <utility>

namespace hallpass::test {
namespace {

constexpr std::size_t header_size = 12;
constexpr std::size_t max_udp_size = 512;
constexpr std::size_t max_aliases = 8;
constexpr std::size_t type_a = 1;
constexpr std::size_t type_cname = 5;
constexpr std::size_t type_aaaa = 28;
constexpr std::size_t reply_flags = 0x8180;
constexpr std::size_t truncated_flag = 0x0200;
constexpr std::size_t server_failure = 2;
constexpr std::size_t no_such_name = 3;

struct Entry {
  std::vector<std::string> addresses;  ///< 4 or 16 bytes each.
  std::string alias;
  std::uint32_t ttl = 0;
  std::set<std::size_t> silent_types;
  int losses = 0;
  bool fails = false;
};

struct Question {
  std::string name;
  std::size_t type = 0;
  std::string_view bytes;
};

struct Answers {
  std::size_t code = 0;
  std::size_t count = 0;
  std::string bytes;
};

std::string canonical(std::string name) {
  if (name.ends_with('.')) name.pop_back();
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return name;
}

std::string two_bytes(std::size_t value) { return {static_cast<char>(value >> 8U), static_cast<char>(value)}; }

std::size_t number_at(std::string_view bytes, std::size_t at) {
  return static_cast<unsigned char>(bytes[at]) * std::size_t{256} + static_cast<unsigned char>(bytes[at + 1]);
}

std::string labels(std::string_view name) {
  std::string out;
  while (!name.empty()) {
    const std::string_view label = name.substr(0, name.find('.'));
    out.append(1, static_cast<char>(label.size())).append(label);
    name.remove_prefix(std::min(name.size(), label.size() + 1));
  }
  return out + '\0';
}

std::string address_bytes(const std::string& text) {
  const bool v6 = text.contains(':');
  std::string bytes(v6 ? 16 : 4, '\0');
  if (::inet_pton(v6 ? AF_INET6 : AF_INET, text.c_str(), bytes.data()) != 1) {
    throw std::invalid_argument("not an address: " + text);
  }
  return bytes;
}

std::optional<Question> question_in(std::string_view query) {
  std::string name;
  std::size_t at = header_size;
  while (at < query.size() && query[at] != 0) {
    const std::size_t size = static_cast<unsigned char>(query[at]);
    name.append(query.substr(at + 1, size)).push_back('.');
    at += size + 1;
  }
  if (at + 5 > query.size()) return std::nullopt;
  return Question{canonical(name), number_at(query, at + 1), query.substr(header_size, at + 5 - header_size)};
}

sockaddr_in loopback(std::uint16_t port) {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_port = htons(port);
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  return address;
}

}  // namespace

class DnsServer::Impl {
 public:
  Impl() {
    // The port that the kernel picks for TCP may be taken for UDP.
    for (int attempts = 1; !bind_both(); ++attempts) {
      if (attempts == 100) throw std::runtime_error("no free port for the DNS server");
    }
    thread_ = std::thread([this] { run(); });
  }
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;

  ~Impl() {
    ::eventfd_write(stop_, 1);
    thread_.join();
    for (const auto& [fd, input] : connections_) ::close(fd);
    for (const int fd : {stop_, udp_, listener_}) ::close(fd);
  }

  std::uint16_t port = 0;
  std::mutex mutex;  ///< Guards the three below.
  std::map<std::string, Entry> entries;
  std::vector<std::string> queries;
  std::size_t tcp_queries = 0;

 private:
  bool bind_both() {
    listener_ = ::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    udp_ = ::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    const int buffer_size = 1 << 22;
    ::setsockopt(udp_, SOL_SOCKET, SO_RCVBUF, &buffer_size, sizeof buffer_size);
    sockaddr_in address = loopback(0);
    socklen_t size = sizeof address;
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    if (listener_ >= 0 && udp_ >= 0 && ::bind(listener_, generic, size) == 0 && ::listen(listener_, 64) == 0 &&
        ::getsockname(listener_, generic, &size) == 0 && ::bind(udp_, generic, size) == 0) {
      port = ntohs(address.sin_port);
      return true;
    }
    for (const int fd : {udp_, listener_}) {
      if (fd >= 0) ::close(fd);
    }
    return false;
  }

  void run() {
    while (true) {
      std::vector<pollfd> watched{{stop_, POLLIN, 0}, {udp_, POLLIN, 0}, {listener_, POLLIN, 0}};
      for (const auto& [fd, input] : connections_) watched.push_back({fd, POLLIN, 0});
      ::poll(watched.data(), watched.size(), -1);
      for (const pollfd& ready : watched) {
        if (ready.revents == 0) continue;
        if (ready.fd == stop_) return;
        if (ready.fd == udp_) {
          serve_datagram();
        } else if (ready.fd != listener_) {
          serve_connection(ready.fd);
        } else if (const int fd = ::accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC); fd >= 0) {
          connections_[fd].clear();
        }
      }
    }
  }

  void serve_datagram() {
    std::array<char, 2048> buffer{};
    sockaddr_in peer{};
    socklen_t peer_size = sizeof peer;
    auto* generic = reinterpret_cast<sockaddr*>(&peer);
    const ssize_t size = ::recvfrom(udp_, buffer.data(), buffer.size(), 0, generic, &peer_size);
    if (size <= 0) return;
    const std::string reply = reply_to({buffer.data(), static_cast<std::size_t>(size)}, false);
    if (!reply.empty()) ::sendto(udp_, reply.data(), reply.size(), 0, generic, peer_size);
  }

  void serve_connection(int fd) {
    std::array<char, 2048> buffer{};
    const ssize_t size = ::recv(fd, buffer.data(), buffer.size(), 0);
    if (size <= 0) {
      ::close(fd);
      connections_.erase(fd);
      return;
    }
    std::string& input = connections_[fd].append(buffer.data(), static_cast<std::size_t>(size));
    std::string output;
    while (input.size() >= 2 && input.size() >= 2 + number_at(input, 0)) {
      const std::string reply = reply_to(std::string_view(input).substr(2, number_at(input, 0)), true);
      input.erase(0, 2 + number_at(input, 0));
      if (!reply.empty()) output.append(two_bytes(reply.size())).append(reply);
    }
    ::send(fd, output.data(), output.size(), MSG_NOSIGNAL);
  }

  /// Empty for silence.
  std::string reply_to(std::string_view query, bool over_tcp) {
    const std::optional<Question> question = question_in(query);
    if (!question) return {};
    const std::lock_guard lock(mutex);
    queries.push_back(question->name);
    if (over_tcp) ++tcp_queries;
    if (stays_silent(*question)) return {};

    Answers answers = answers_to(*question);
    if (!over_tcp && header_size + question->bytes.size() + answers.bytes.size() > max_udp_size) {
      answers = {truncated_flag, 0, {}};
    }
    std::string reply(query.substr(0, 2));
    reply.append(two_bytes(reply_flags | answers.code)).append(two_bytes(1)).append(two_bytes(answers.count));
    return reply.append(4, '\0').append(question->bytes).append(answers.bytes);
  }

  bool stays_silent(const Question& question) {
    const auto found = entries.find(question.name);
    if (found == entries.end()) return false;
    if (found->second.losses == 0) return found->second.silent_types.contains(question.type);
    --found->second.losses;
    return true;
  }

  Answers answers_to(const Question& question) const {
    Answers answers;
    std::string name = question.name;
    for (std::size_t hops = 0; hops < max_aliases; ++hops) {
      const auto found = entries.find(name);
      if (found == entries.end()) return {no_such_name, answers.count, answers.bytes};
      const Entry& entry = found->second;
      if (entry.fails) break;
      const auto append = [&](std::size_t type, const std::string& data) {
        ++answers.count;
        answers.bytes.append(labels(name)).append(two_bytes(type)).append(two_bytes(1));
        answers.bytes.append(two_bytes(entry.ttl >> 16U)).append(two_bytes(entry.ttl));
        answers.bytes.append(two_bytes(data.size())).append(data);
      };
      for (const std::string& address : entry.addresses) {
        if (question.type == (address.size() == 4 ? type_a : type_aaaa)) append(question.type, address);
      }
      if (entry.alias.empty()) return answers;
      append(type_cname, labels(entry.alias));
      name = entry.alias;
    }
    return {server_failure, 0, {}};
  }

  int stop_ = ::eventfd(0, EFD_CLOEXEC);
  int udp_ = -1;
  int listener_ = -1;
  std::map<int, std::string> connections_;  ///< With the input that is not yet a whole query.
  std::thread thread_;
};

DnsServer::DnsServer() : impl_(std::make_unique<Impl>()) {}
DnsServer::~DnsServer() = default;

std::uint16_t DnsServer::port() const { return impl_->port; }

void DnsServer::add(std::string name, std::vector<std::string> addresses, std::uint32_t ttl) {
  for (std::string& address : addresses) address = address_bytes(address);
  const std::lock_guard lock(impl_->mutex);
  impl_->entries[canonical(std::move(name))] = {.addresses = std::move(addresses), .ttl = ttl};
}

void DnsServer::alias(std::string name, std::string target, std::uint32_t ttl) {
  const std::lock_guard lock(impl_->mutex);
  impl_->entries[canonical(std::move(name))] = {.alias = canonical(std::move(target)), .ttl = ttl};
}

void DnsServer::silence(std::string name) {
  const std::lock_guard lock(impl_->mutex);
  impl_->entries[canonical(std::move(name))].silent_types = {type_a, type_aaaa};
}

void DnsServer::silence(std::string name, Type type) {
  const std::lock_guard lock(impl_->mutex);
  impl_->entries[canonical(std::move(name))].silent_types.insert(std::to_underlying(type));
}

void DnsServer::lose(std::string name, int count) {
  const std::lock_guard lock(impl_->mutex);
  impl_->entries[canonical(std::move(name))].losses = count;
}

void DnsServer::fail(std::string name) {
  const std::lock_guard lock(impl_->mutex);
  impl_->entries[canonical(std::move(name))].fails = true;
}

std::vector<std::string> DnsServer::queries() const {
  const std::lock_guard lock(impl_->mutex);
  return impl_->queries;
}

std::size_t DnsServer::tcp_queries() const {
  const std::lock_guard lock(impl_->mutex);
  return impl_->tcp_queries;
}

}  // namespace hallpass::test
