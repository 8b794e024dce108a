#pragma once

#include <span>
#include <string>
#include <string_view>

namespace hallpass::http2 {

/// Bytes, first in and first out. Its user bounds it.
class ByteQueue {
 public:
  std::string_view view() const { return std::string_view(bytes_).substr(start_); }
  std::size_t size() const { return bytes_.size() - start_; }
  bool empty() const { return size() == 0; }

  void append(std::string_view more) {
    // No more is moved than was taken since the last move, so the cost stays linear.
    if (start_ >= size()) {
      bytes_.erase(0, start_);
      start_ = 0;
    }
    bytes_.append(more);
  }

  void drop(std::size_t count) { start_ += count; }

  std::size_t take(std::span<char> into) {
    const std::size_t count = view().copy(into.data(), into.size());
    drop(count);
    return count;
  }

  /// Also gives back the memory.
  void clear() {
    std::string().swap(bytes_);
    start_ = 0;
  }

 private:
  std::string bytes_;
  std::size_t start_ = 0;
};

}  // namespace hallpass::http2
