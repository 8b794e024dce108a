#pragma once

#include <dlfcn.h>

#include <optional>

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names.
#define HALLPASS_DECLARE_FUNCTION(name) decltype(&::name) name = nullptr;
#define HALLPASS_FIND_FUNCTION(name) &&::hallpass::find_function(handle, #name, name)

/// A struct with a pointer to each function that `FUNCTIONS(F)` names as `F(name)`, for `shared_library`.
#define HALLPASS_SHARED_LIBRARY(Name, soname, FUNCTIONS)                                       \
  struct Name {                                                                                \
    static constexpr const char* file = soname;                                                \
    bool find_in(void* handle) { return handle != nullptr FUNCTIONS(HALLPASS_FIND_FUNCTION); } \
    FUNCTIONS(HALLPASS_DECLARE_FUNCTION)                                                       \
  }
// NOLINTEND(bugprone-macro-parentheses)

namespace hallpass {

template <class Function>
bool find_function(void* handle, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(::dlsym(handle, name));
  return function != nullptr;
}

/// Null if it is not installed. Some libraries bring Kerberos, LDAP and GnuTLS along, which cost megabytes and
/// milliseconds, so they are loaded at their first use and not at the start of every command.
template <class Library>
const Library* shared_library() {
  static const std::optional<Library> loaded = [] {
    Library library;
    return library.find_in(::dlopen(Library::file, RTLD_NOW | RTLD_LOCAL)) ? std::optional(library) : std::nullopt;
  }();
  return loaded ? &*loaded : nullptr;
}

}  // namespace hallpass
