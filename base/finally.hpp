#pragma once

#include <functional>
#include <utility>

namespace hallpass {

/// Calls a function when it is destroyed.
class Finally {
 public:
  explicit Finally(std::function<void()> last) : last_(std::move(last)) {}
  Finally(const Finally&) = delete;
  Finally& operator=(const Finally&) = delete;
  ~Finally() { last_(); }

 private:
  std::function<void()> last_;
};

}  // namespace hallpass
