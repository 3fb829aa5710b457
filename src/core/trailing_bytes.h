// One allocation for a shared object and a buffer whose size is known only at run time.
#pragma once

#include <cstdlib>
#include <memory>
#include <new>

#include "widend/base.h"

namespace widend {
namespace detail {

template <class T>
struct TrailingAllocator {
  using value_type = T;

  TrailingAllocator(index_t bytes, std::byte** start) : bytes(bytes), start(start) {}
  template <class Other>
  TrailingAllocator(const TrailingAllocator<Other>& other)
      : bytes(other.bytes), start(other.start) {}

  T* allocate(std::size_t count) const {
    void* block = std::malloc(count * sizeof(T) + bytes);
    if (!block) throw std::bad_alloc();
    *start = static_cast<std::byte*>(block) + count * sizeof(T);
    return static_cast<T*>(block);
  }
  void deallocate(T* block, std::size_t) const { std::free(block); }
  bool operator==(const TrailingAllocator&) const { return true; }

  index_t bytes;
  std::byte** start;
};

}  // namespace detail

// Like make_shared. The constructor's first argument is the address of `bytes` more, of any
// alignment, which last as long as the object.
template <class T, class... Args>
std::shared_ptr<T> make_shared_with_bytes(index_t bytes, const Args&... args) {
  std::byte* start = nullptr;  // Passed by reference, so it is read after the allocation.
  return std::allocate_shared<T>(detail::TrailingAllocator<T>(bytes, &start), start, args...);
}

// The first multiple of `alignment` from `address` on.
inline std::byte* aligned_up(std::byte* address, std::size_t alignment) {
  return address + -reinterpret_cast<std::uintptr_t>(address) % alignment;
}

}  // namespace widend
