#include "base/files/descriptor_passing.hpp"

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstring>

namespace hallpass {
namespace {

struct alignas(cmsghdr) Ancillary {
  std::array<char, CMSG_SPACE(max_passed_descriptors * sizeof(int))> bytes{};
};

}  // namespace

ssize_t send_with_descriptors(int socket, std::string_view bytes, std::span<const int> descriptors) {
  if (descriptors.size() > max_passed_descriptors) {
    errno = EINVAL;
    return -1;
  }
  iovec data{const_cast<char*>(bytes.data()), bytes.size()};
  msghdr message{.msg_iov = &data, .msg_iovlen = 1};
  Ancillary ancillary;
  if (!descriptors.empty()) {
    message.msg_control = &ancillary;
    message.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
    auto* header = static_cast<cmsghdr*>(message.msg_control);
    header->cmsg_len = CMSG_LEN(descriptors.size_bytes());
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    std::memcpy(&ancillary.bytes[CMSG_LEN(0)], descriptors.data(), descriptors.size_bytes());
  }
  return TEMP_FAILURE_RETRY(::sendmsg(socket, &message, MSG_NOSIGNAL));
}

ssize_t receive_with_descriptors(int socket, std::span<char> buffer, std::vector<Descriptor>& descriptors, int flags) {
  iovec data{buffer.data(), buffer.size()};
  Ancillary ancillary;
  msghdr message{.msg_iov = &data, .msg_iovlen = 1, .msg_control = &ancillary, .msg_controllen = sizeof ancillary};
  const ssize_t size = TEMP_FAILURE_RETRY(::recvmsg(socket, &message, flags | MSG_CMSG_CLOEXEC));
  const cmsghdr* header = size < 0 ? nullptr : CMSG_FIRSTHDR(&message);
  if (header == nullptr || header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS) return size;
  for (std::size_t at = CMSG_LEN(0); at + sizeof(int) <= header->cmsg_len; at += sizeof(int)) {
    int number = -1;
    std::memcpy(&number, &ancillary.bytes[at], sizeof number);
    Descriptor received(number);
    if (descriptors.size() < max_passed_descriptors) descriptors.push_back(std::move(received));
  }
  return size;
}

}  // namespace hallpass
