#pragma once

#include <utility>

namespace hallpass::net {

/// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept;
  ~Descriptor() { close(); }

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }
  void close();

 private:
  int number_ = -1;
};

/// Raises the process's soft limit on descriptors to its hard limit.
void raise_descriptor_limit();

/// Whether a new descriptor is one of the last few. Traffic must leave those to the log, the store and the admin API,
/// or a flood could stop its own revocation. The kernel hands out the lowest free number, so the number tells.
bool is_reserved(const Descriptor& descriptor);

}  // namespace hallpass::net
