#include "proxy/net/buffers.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>

#include "proxy/net/descriptor_limit.hpp"

namespace hallpass::net {
namespace {

// By default Linux gives an ordinary user 64 MiB of pipes, and only tiny ones after that.
constexpr std::size_t max_pipes_in_use = 32;
constexpr std::size_t max_spare_pipes = 8;

std::unique_ptr<Pipe> open_pipe() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_NONBLOCK | O_CLOEXEC) != 0) return nullptr;
  auto pipe = std::make_unique<Pipe>(Descriptor(ends[0]), Descriptor(ends[1]));
  if (is_reserved(pipe->write_end)) return nullptr;
  // A pipe that cannot grow still works, in smaller steps.
  ::fcntl(ends[1], F_SETPIPE_SZ, static_cast<int>(Buffers::pipe_size));
  return pipe;
}

}  // namespace

std::string& Buffers::for_writing() {
  writing_.clear();
  return writing_;
}

std::unique_ptr<Pipe> Buffers::take_pipe() {
  std::unique_ptr<Pipe> pipe;
  if (!spare_pipes_.empty()) {
    pipe = std::move(spare_pipes_.back());
    spare_pipes_.pop_back();
  } else if (pipes_in_use_ < max_pipes_in_use) {
    pipe = open_pipe();
  }
  if (pipe) ++pipes_in_use_;
  return pipe;
}

void Buffers::return_pipe(std::unique_ptr<Pipe> pipe, bool empty) {
  --pipes_in_use_;
  if (empty && spare_pipes_.size() < max_spare_pipes) spare_pipes_.push_back(std::move(pipe));
}

}  // namespace hallpass::net
