// The formats are those of cgroups(7) and proc_pid_mountinfo(5).
#include "core/control_groups.h"

#include <fstream>
#include <sstream>

namespace widend {
namespace {

struct Mount {
  std::string group;  // The one that appears at `folder`. In a container it need not be the root.
  std::string folder;
};

bool lists(const std::string& names, const std::string& name) {
  return ("," + names + ",").find("," + name + ",") != std::string::npos;
}

// mountinfo writes a space, a tab, a newline and a backslash as a backslash and three octal digits.
std::string unescape(const std::string& text) {
  std::string plain;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\\' && i + 3 < text.size()) {
      plain += static_cast<char>((text[i + 1] - '0') * 64 + (text[i + 2] - '0') * 8 +
                                 (text[i + 3] - '0'));
      i += 3;
    } else {
      plain += text[i];
    }
  }
  return plain;
}

std::string without_last_slash(std::string path) {
  if (path.ends_with('/')) path.pop_back();
  return path;
}

bool contains(const std::string& ancestor, const std::string& group) {
  return (group + "/").starts_with(ancestor + "/");
}

// Of the mounts that show `group`, the one that shows most of its ancestors.
Mount find_mount(int version, const std::string& controller, const std::string& group,
                 const std::string& root) {
  Mount best{"", version == 2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/" + controller};
  bool found = false;
  std::ifstream mounts(root + "/proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    std::istringstream fields(line);
    std::string skipped, top, folder, type, options;
    fields >> skipped >> skipped >> skipped >> top >> folder;
    while (fields >> skipped && skipped != "-") {
    }
    fields >> type >> skipped >> options;
    if (version == 2 ? type != "cgroup2" : type != "cgroup" || !lists(options, controller))
      continue;
    top = without_last_slash(unescape(top));
    if (contains(top, group) && (!found || top.size() <= best.group.size())) {
      best = {top, unescape(folder)};
      found = true;
    }
  }
  return best;
}

}  // namespace

std::vector<ControlGroup> control_groups(const std::string& controller, const std::string& root) {
  std::vector<ControlGroup> groups;
  std::ifstream memberships(root + "/proc/self/cgroup");
  for (std::string id, controllers, group; std::getline(memberships, id, ':') &&
                                           std::getline(memberships, controllers, ':') &&
                                           std::getline(memberships, group);) {
    const int version = controllers.empty() ? 2 : 1;
    if (version == 1 && !lists(controllers, controller)) continue;
    group = without_last_slash(group);
    if (contains("/..", group)) continue;  // Outside this namespace, so no mount shows it.
    const Mount mount = find_mount(version, controller, group, root);
    for (std::string below = group.substr(mount.group.size());;) {
      groups.push_back({version, root + mount.folder + below});
      const std::size_t slash = below.rfind('/');
      if (slash == std::string::npos) break;
      below.erase(slash);
    }
  }
  return groups;
}

}  // namespace widend
