// Trains two rows of a table with 2^33 of them, from C++. With LIB as the folder of libwidend.so,
// which is that of the installed Python package:
//
//   c++ -std=c++20 -I include examples/lookup.cc -L $LIB -Wl,-rpath,$LIB -lwidend -o lookup
#include <cstdio>
#include <map>

#include "widend/autograd.h"
#include "widend/registry.h"

using namespace widend;

namespace {

// Calls an operator of `mx.nd` by its name. Each parameter's value must have its declared type.
Array run(const std::string& name, const ArrayList& inputs,
          const std::map<std::string, Value>& params, const Array& out = {}) {
  for (const OpInfo* info : all_operators()) {
    if (info->names[0] != name) continue;
    const std::shared_ptr<Operation> operation = info->create();
    for (const ParamInfo& param : info->params) {
      if (params.contains(param.name)) param.set(*operation, params.at(param.name));
    }
    return invoke(operation, inputs, out);
  }
  fail(ErrorKind::value, "there is no operator ", name);
}

}  // namespace

int main() {
  constexpr index_t kRows = index_t{1} << 33, kWidth = 16;
  index_t numbers[] = {7, kRows - 1, kRows - 1};
  const Array ids = Array::borrow(numbers, {3}, DType::int64);
  const Array table = Array::zeros({{kRows, kWidth}}, Context());
  const auto look_up = [&] {
    return run("Embedding", {ids, table},
               {{"input_dim", kRows}, {"output_dim", kWidth}, {"sparse_grad", true}});
  };

  attach_grad(table, GradReq::write, SType::row_sparse);
  set_recording(true);
  const ArrayList heads{look_up()};
  set_recording(false);
  backward(heads, {}, /*retain_graph=*/false);
  run("sgd_update", {table, grad_of(table)}, {{"lr", 0.5}}, table);

  const Array rows = look_up();
  std::printf("%g %g\n", rows.data<float>()[0], rows.data<float>()[kWidth]);
  try {
    numbers[0] = kRows;
    look_up();
  } catch (const Error& error) {
    std::puts(error.what());
  }
}
