#include "base/files/public_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <utility>

#include "base/files/descriptor.hpp"
#include "base/files/file.hpp"
#include "base/system.hpp"

namespace hallpass {

Result<void> write_public_file(const std::filesystem::path& file, std::string_view content) {
  std::string draft = file.string() + ".XXXXXX";
  const Descriptor opened(::mkostemp(draft.data(), O_CLOEXEC));
  if (opened && ::fchmod(opened.get(), 0644) == 0 &&
      std::cmp_equal(::write(opened.get(), content.data(), content.size()), content.size()) &&
      ::rename(draft.c_str(), file.c_str()) == 0) {
    return {};
  }
  auto error = system_fault("write", file);
  if (opened) ::unlink(draft.c_str());
  return error;
}

}  // namespace hallpass
