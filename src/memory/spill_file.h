// A file without a name, so that the system removes it however the process ends.
#pragma once

#include <string>

#include "core/storage.h"

namespace widend {

class SpillFile {
 public:
  // Reserves the disk space, or throws. Writing through a mapping could otherwise raise SIGBUS.
  SpillFile(const std::string& folder, index_t bytes);
  SpillFile(const SpillFile&) = delete;
  ~SpillFile();

  int descriptor() const { return file_; }
  void write(index_t offset, ByteRange range) const;

  // Of all that are open.
  static index_t total_bytes();

 private:
  explicit SpillFile(const std::string& folder);
  void reserve(index_t bytes);

  const std::string folder_;
  const int file_;
  index_t bytes_ = 0;
};

}  // namespace widend
