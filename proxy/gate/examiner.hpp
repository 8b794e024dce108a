#pragma once

#include <string_view>

#include "grants/rules/action.hpp"
#include "proxy/net/task.hpp"

namespace hallpass {

/// Reads further into an HTTP request when the gate needs more than its head. Each step leaves its result in the
/// attempt: a `reading`, or an `objection` if the body did not come as it should.
class Examiner {
 public:
  /// Has these protocols' readers read it.
  virtual net::Task<bool> read(Protocols protocols) = 0;
  /// Adds the digests by which an approval names it. False if there are none, and the attempt then says why.
  virtual net::Task<bool> digest() = 0;

  // For the approver, after `digest`.
  virtual std::string_view target() const = 0;
  virtual std::string_view content() const = 0;

 protected:
  ~Examiner() = default;
};

}  // namespace hallpass
