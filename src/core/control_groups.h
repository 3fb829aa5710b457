// Where Linux keeps the limits that control groups put on this process.
#pragma once

#include <string>
#include <vector>

namespace widend {

struct ControlGroup {
  int version;  // 1 or 2: their files have different names.
  std::string folder;
};

// The groups that may limit this process through `controller`, such as "cpu" or "memory": in each
// hierarchy its own group first, then the ancestors up to the root of the mount. A folder may lack
// the controller's files. `root` goes before every path, so that tests can give a stand-in that has
// proc/self/cgroup and, unless groups are mounted in the usual place, proc/self/mountinfo.
std::vector<ControlGroup> control_groups(const std::string& controller,
                                         const std::string& root = "");

}  // namespace widend
