#pragma once

#include <string>
#include <string_view>

namespace hallpass {

/// Prints "hallpass: MESSAGE" on stderr and returns `status`.
int fail(int status, std::string_view message);

/// `text` as one word for a POSIX shell.
std::string shell_quote(std::string_view text);
/// The same with quotes only where it needs them, for a command that the user is told to type.
std::string shell_word(const std::string& text);

/// `text` with control characters made visible, so that text from a task cannot drive the terminal.
std::string printable(std::string_view text);

}  // namespace hallpass
