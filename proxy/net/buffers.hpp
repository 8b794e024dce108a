#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/files/descriptor.hpp"

namespace hallpass::net {

struct Pipe {
  Descriptor read_end;
  Descriptor write_end;
};

/// The memory that one worker's connections share, so that an idle one holds none.
class Buffers {
 public:
  static constexpr std::size_t read_size = std::size_t{64} * 1024;
  static constexpr std::size_t pipe_size = std::size_t{256} * 1024;

  /// For one read. Its content lasts until the next call.
  std::span<char> for_reading() { return {reading_.get(), read_size}; }
  /// An empty string for one write. Its content lasts until the next call.
  std::string& for_writing();

  /// An empty pipe, or null if too many are in use, in which case the caller copies.
  std::unique_ptr<Pipe> take_pipe();
  /// A pipe that still holds bytes is closed, so that they can never reach another connection.
  void return_pipe(std::unique_ptr<Pipe> pipe, bool empty);

 private:
  std::unique_ptr<char[]> reading_ = std::make_unique_for_overwrite<char[]>(read_size);
  std::string writing_;
  std::vector<std::unique_ptr<Pipe>> spare_pipes_;
  std::size_t pipes_in_use_ = 0;
};

}  // namespace hallpass::net
