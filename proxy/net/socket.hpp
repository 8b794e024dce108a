#pragma once

#include <cstdint>
#include <expected>
#include <span>
#include <string_view>

#include "grants/address.hpp"
#include "grants/reason.hpp"
#include "proxy/net/descriptor.hpp"
#include "proxy/net/loop.hpp"

namespace hallpass::net {

enum class Status : std::uint8_t {
  ok,
  blocked,  ///< The socket's waiter is woken when it is worth trying again.
  closed,   ///< The peer has finished sending.
  failed,
};

struct Transfer {
  Status status = Status::ok;
  std::size_t bytes = 0;
};

/// A non-blocking TCP socket on a loop. It makes no system call that it knows would block.
class Socket {
 public:
  Socket() = default;
  Socket(Socket&& other) noexcept = default;
  Socket& operator=(Socket&& other) noexcept;
  ~Socket() { close(); }

  /// Takes over a connected descriptor. The result is empty if the loop cannot watch it.
  static Socket adopt(Loop& loop, Descriptor descriptor, Waiter& waiter);
  /// Starts to connect; the socket becomes `writable` or `failed`. Fails with `connect_failed` or `overloaded`.
  static std::expected<Socket, Reason> connect(Loop& loop, const Endpoint& peer, Waiter& waiter);

  explicit operator bool() const { return static_cast<bool>(descriptor_); }
  void hand_to(Waiter& waiter) { state().waiter = &waiter; }

  bool readable() const;
  bool writable() const;
  bool failed() const;
  /// The peer has finished sending, though some of it may still be unread.
  bool hung_up() const;
  bool has_urgent_data() const;

  Transfer read(std::span<char> into);
  Transfer write(std::string_view bytes);
  Transfer splice_to_pipe(int pipe, std::size_t limit);
  Transfer splice_from_pipe(int pipe, std::size_t count);
  /// What a read would report now, asked of the kernel. Nothing is consumed.
  Status peek();
  Transfer peek(std::span<char> into);

  void finish_sending();
  /// Has the kernel probe a silent peer, which also keeps the address translations on the way alive.
  void probe_when_silent();
  void close();
  /// Closes with a reset, so that the peer cannot take what it has for the whole.
  void reset();

 private:
  Socket(Loop& loop, Descriptor descriptor) : loop_(&loop), descriptor_(std::move(descriptor)) {}
  Loop::Readiness& state() const { return loop_->readiness(descriptor_.get()); }
  Transfer after_read(long result);
  Transfer after_write(long result);
  bool await_room();

  Loop* loop_ = nullptr;
  Descriptor descriptor_;
};

}  // namespace hallpass::net
