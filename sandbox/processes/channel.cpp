#include "sandbox/processes/channel.hpp"

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "base/files/descriptor_passing.hpp"

namespace hallpass::sandbox {
namespace {

constexpr std::size_t head_size = 1 + sizeof(int);

}  // namespace

Result<std::pair<Channel, Channel>> Channel::make_pair() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return system_fault("make a socket pair");
  }
  return std::pair(Channel(ends[0]), Channel(ends[1]));
}

bool Channel::send(const Message& message) const {
  std::string bytes(head_size, static_cast<char>(message.kind));
  std::memcpy(&bytes[1], &message.value, sizeof message.value);
  bytes += message.text;
  const int passed = message.descriptor.get();
  return send_with_descriptors(socket_.get(), bytes, {&passed, message.descriptor ? 1U : 0U}) > 0;
}

std::optional<Message> Channel::receive() const {
  const auto peek = [this] { return TEMP_FAILURE_RETRY(::recv(socket_.get(), nullptr, 0, MSG_PEEK | MSG_TRUNC)); };
  ssize_t size = peek();
  // A peer that closes with messages unread causes one error, ahead of what it had sent.
  if (size < 0 && errno == ECONNRESET) size = peek();
  if (size < static_cast<ssize_t>(head_size)) return std::nullopt;
  std::string bytes(static_cast<std::size_t>(size), '\0');
  std::vector<Descriptor> passed;
  const auto take = [&] { return receive_with_descriptors(socket_.get(), bytes, passed, 0) == size; };
  if (!take() && (errno != ECONNRESET || !take())) return std::nullopt;
  Message message{.kind = static_cast<Message::Kind>(bytes[0]), .text = bytes.substr(head_size)};
  std::memcpy(&message.value, &bytes[1], sizeof message.value);
  if (!passed.empty()) message.descriptor = std::move(passed.front());
  return message;
}

bool Channel::await(Message::Kind kind) const {
  const std::optional<Message> message = receive();
  return message && message->kind == kind;
}

}  // namespace hallpass::sandbox
