// Chooses the instruction set at run time.
#include <cstdlib>

#include "device/cpu/kernel_tables.h"
#include "device/cpu/kernels.h"
#include "widend/runtime.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace widend {
namespace cpu {
namespace {

struct Choice {
  const char* name;
  Isa isa;
};

#ifdef __x86_64__
[[maybe_unused]] bool cpu_has_avx2() {
  unsigned eax, ebx, ecx = 0, edx;
  __get_cpuid(1, &eax, &ebx, &ecx, &edx);
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && (ecx & bit_F16C);
}
#endif

std::vector<Choice> supported() {
  std::vector<Choice> list;
#ifdef WIDEND_HAS_BASELINE
  list.push_back({"baseline", Isa::baseline});
#endif
#ifdef WIDEND_HAS_AVX2
  if (cpu_has_avx2()) list.push_back({"avx2", Isa::avx2});
#endif
#ifdef WIDEND_HAS_AVX512
  if (cpu_has_avx2() && __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq")) {
    list.push_back({"avx512", Isa::avx512});
  }
#endif
  if (list.empty()) {
    fail(ErrorKind::runtime, "widend was built for an instruction set that this CPU lacks; ",
         "build it again without WIDEND_LOCAL_ISA");
  }
  return list;
}

Choice choose() {
  const std::vector<Choice> choices = supported();
  const char* wanted = std::getenv("WIDEND_ISA");
  if (!wanted || !*wanted) return choices.back();
  std::string names;
  for (const Choice& choice : choices) {
    if (std::string_view(choice.name) == wanted) return choice;
    names += cat(names.empty() ? "" : ", ", choice.name);
  }
  fail(ErrorKind::value, "WIDEND_ISA is '", wanted, "', but this CPU and build offer: ", names);
}

const Choice& chosen() {
  static const Choice choice = choose();
  return choice;
}

}  // namespace

Isa isa() { return chosen().isa; }

WIDEND_CHOOSE_TABLE(Kernels, kernels, table)

}  // namespace cpu

std::vector<std::string> supported_isas() {
  std::vector<std::string> names;
  for (const cpu::Choice& choice : cpu::supported()) names.push_back(choice.name);
  return names;
}

std::string current_isa() { return cpu::chosen().name; }

std::string compiler_version() {
#ifdef __clang__
  return cat("Clang ", __clang_major__, ".", __clang_minor__);
#else
  return cat("GCC ", __GNUC__, ".", __GNUC_MINOR__);
#endif
}

}  // namespace widend
