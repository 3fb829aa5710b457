// Stands in for OpenBLAS built with OpenMP: its setter changes OpenMP's count for the calling
// thread, and each call takes as many threads as OpenMP would give it.
#include <omp.h>

#include <atomic>

static std::atomic<int> most_threads = 0;

extern "C" {
int openblas_get_parallel() { return 2; }
int openblas_get_num_threads() { return 7; }
void openblas_set_num_threads(int count) { omp_set_num_threads(count); }

int mock_most_threads() { return most_threads; }

// Every element of the product is 5.
void mock_sgemm(char*, char*, int* m, int* n, int*, float*, float*, int*, float*, int*, float*,
                float* c, int* ldc) {
  if (omp_get_max_threads() > most_threads) most_threads = omp_get_max_threads();
  for (int j = 0; j < *n; ++j) {
    for (int i = 0; i < *m; ++i) c[j * *ldc + i] = 5;
  }
}
}
