#pragma once

#include <map>
#include <string>
#include <vector>

#include "store/changes.hpp"
#include "store/postgres/connection.hpp"

namespace hallpass::postgres {

/// Carries the asides of documents between nodes as notifications, which reach no table, no WAL and no backup.
class Asides {
 public:
  /// Before the documents are written, so that whoever reads one has heard its aside.
  static Result<void> send(Connection& connection, const std::vector<store::DocumentEntry>& entries);
  /// Gives the documents of `news` what has been heard of them.
  void attach(Connection& connection, store::News& news);

 private:
  std::map<std::string, std::string> heard_;  ///< By key, in base64.
};

}  // namespace hallpass::postgres
