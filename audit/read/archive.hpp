#pragma once

#include "audit/proof/hash_store.hpp"
#include "audit/read/reader.hpp"

namespace hallpass::audit {

/// The records that pruning has spared, in log order, below a first line that names the format.
std::filesystem::path kept_path(const std::filesystem::path& directory);
inline constexpr std::string_view kept_header = "hallpass kept v1";

/// The `basis` of a decision's line, found without parsing the rest.
std::vector<std::uint64_t> basis_of(std::string_view line);

/// A log directory, opened for reading. Nothing is pruned while it is open.
class Archive {
 public:
  static Result<Archive> open(const std::filesystem::path& directory);

  const std::filesystem::path& directory() const { return directory_; }
  /// The first record that has not been pruned.
  std::uint64_t first() const { return first_; }
  const Result<HashStore>& hashes() const { return hashes_; }

  /// Any record that is left, pruned or not. Ascending order is cheapest.
  Result<std::string> line(std::uint64_t seq);

 private:
  Archive(std::filesystem::path directory, Result<HashStore> hashes, Reader reader);

  std::filesystem::path directory_;
  Result<HashStore> hashes_;
  Reader reader_;
  std::uint64_t first_;
  std::optional<std::uint64_t> last_read_;
};

/// Visits the kept records below `end`, until `visit` fails.
Result<void> each_kept(const std::filesystem::path& directory, std::uint64_t end,
                       const std::function<Result<void>(const Head&, std::string_view line)>& visit);

}  // namespace hallpass::audit
