#include "store/postgres/library.hpp"

#include <dlfcn.h>

#include <optional>

namespace hallpass::postgres {
namespace {

template <class Function>
bool find(void* handle, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(::dlsym(handle, name));
  return function != nullptr;
}

std::optional<Library> load() {
  void* handle = ::dlopen("libpq.so.5", RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) return std::nullopt;
  Library functions;
  bool whole = true;
#define HALLPASS_FIND(name) whole &= find(handle, #name, functions.name);
  HALLPASS_LIBPQ_FUNCTIONS(HALLPASS_FIND)
#undef HALLPASS_FIND
  return whole ? std::optional(functions) : std::nullopt;
}

}  // namespace

const Library* library() {
  static const std::optional<Library> loaded = load();
  return loaded ? &*loaded : nullptr;
}

}  // namespace hallpass::postgres
