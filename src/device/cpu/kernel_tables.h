// Choosing among the tables of kernels that were compiled for each instruction set.
#pragma once

#include "device/cpu/isa.h"

#ifdef WIDEND_HAS_BASELINE
#define WIDEND_BASELINE_TABLE(table) &baseline::table
#else
#define WIDEND_BASELINE_TABLE(table) nullptr
#endif
#ifdef WIDEND_HAS_AVX2
#define WIDEND_AVX2_TABLE(table) &avx2::table
#else
#define WIDEND_AVX2_TABLE(table) nullptr
#endif
#ifdef WIDEND_HAS_AVX512
#define WIDEND_AVX512_TABLE(table) &avx512::table
#else
#define WIDEND_AVX512_TABLE(table) nullptr
#endif

// Defines `function`, which returns the `table` of the set in use. Only one that was built is.
#define WIDEND_CHOOSE_TABLE(Type, function, table)                                           \
  namespace baseline {                                                                       \
  extern const Type table;                                                                   \
  }                                                                                          \
  namespace avx2 {                                                                           \
  extern const Type table;                                                                   \
  }                                                                                          \
  namespace avx512 {                                                                         \
  extern const Type table;                                                                   \
  }                                                                                          \
  const Type& function() {                                                                   \
    static constexpr const Type* kTables[] = {                                               \
        WIDEND_BASELINE_TABLE(table), WIDEND_AVX2_TABLE(table), WIDEND_AVX512_TABLE(table)}; \
    return *kTables[static_cast<int>(isa())];                                                \
  }
