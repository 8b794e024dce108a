#pragma once

#include <string>
#include <string_view>

#include "base/units.hpp"

namespace hallpass {

/// Tells the operator of a fault in work that is retried many times a second: once, not at every try.
class Complaint {
 public:
  void raise(const std::string& message);
  void settle(std::string_view message = {});
  void follow(const Result<void>& outcome) { outcome ? settle() : raise(outcome.error()); }

 private:
  std::string standing_;
};

}  // namespace hallpass
