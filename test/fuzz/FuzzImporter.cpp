// Whatever the bytes, the importer refuses them or builds valid IR.
#include "analysis/Sources.h"
#include "import/onnx/Import.h"
#include "import/onnx/onnx.pb.h"
#include "import/onnx/operators/Operators.h"
#include "ir/Registry.h"

#include "mlir/IR/Verifier.h"

#include <cmath>
#include <random>

namespace {

/// A context never frees what it has uniqued, and a new one costs more than an import.
constexpr int kImportsPerContext = 500;

constexpr int64_t kOddIntegers[] = {0, 0,  1,  1,       -1,        2,         3,         -2,
                                    5, 10, 17, 1 << 20, INT32_MAX, 1LL << 62, INT64_MAX, INT64_MIN};
constexpr float kOddReals[] = {0, -1, 0.3F, 1e-30F, 1e30F, INFINITY, NAN};

/// Changes one field of a model, which changing bytes seldom does without breaking the encoding.
class Mutator {
public:
  explicit Mutator(unsigned seed) : random(seed) {}

  void mutate(onnx::GraphProto &graph) {
    if (graph.node().empty())
      return;
    onnx::NodeProto &node = pick(*graph.mutable_node());
    int kind = below(8);
    if (kind == 0) {
      const auto &table = ferrule::importer::operatorTable();
      node.set_op_type(std::next(table.begin(), below(table.size()))->first);
    } else if (kind == 1 && !graph.input().empty()) {
      const std::string &name = pick(graph.input()).name();
      *(node.input().empty() || below(3) == 0 ? node.add_input() : &pick(*node.mutable_input())) =
          below(4) == 0 ? "" : name;
    } else if (kind <= 3 && !node.attribute().empty()) {
      mutate(pick(*node.mutable_attribute()));
    } else if (kind <= 5 && !graph.initializer().empty()) {
      mutate(pick(*graph.mutable_initializer()));
    } else if (!graph.input().empty()) {
      mutate(*pick(*graph.mutable_input()).mutable_type()->mutable_tensor_type());
    }
  }

private:
  int below(size_t count) { return static_cast<int>(random() % count); }
  template <typename List> auto pick(List &list) -> decltype(list[0]) {
    return list[below(std::size(list))];
  }

  void mutate(google::protobuf::RepeatedField<int64_t> &list) {
    if (list.empty() || below(4) == 0)
      list.Add(pick(kOddIntegers));
    else if (below(4) == 0)
      list.RemoveLast();
    else
      pick(list) = pick(kOddIntegers);
  }

  void mutate(onnx::AttributeProto &attribute) {
    if (attribute.has_g())
      return mutate(*attribute.mutable_g());
    if (attribute.has_t())
      return mutate(*attribute.mutable_t());
    attribute.set_i(pick(kOddIntegers));
    attribute.set_f(pick(kOddReals));
    mutate(*attribute.mutable_ints());
  }

  void mutate(onnx::TensorProto &tensor) {
    std::string &bytes = *tensor.mutable_raw_data();
    auto overwrite = [&](auto value) {
      std::memcpy(&bytes[below(bytes.size() / sizeof value) * sizeof value], &value, sizeof value);
    };
    if (below(4) == 0)
      mutate(*tensor.mutable_dims());
    else if (tensor.data_type() == onnx::TensorProto::FLOAT && bytes.size() >= sizeof(float))
      overwrite(pick(kOddReals));
    else if (bytes.size() >= sizeof(int64_t))
      overwrite(pick(kOddIntegers));
    else
      mutate(*tensor.mutable_int64_data());
  }

  void mutate(onnx::TypeProto::Tensor &type) {
    auto &dims = *type.mutable_shape()->mutable_dim();
    int kind = below(6);
    if (kind == 0)
      type.set_elem_type(below(onnx::TensorProto::DataType_ARRAYSIZE));
    else if (kind == 1 || dims.empty())
      dims.Add()->set_dim_value(pick(kOddIntegers));
    else if (kind == 2)
      dims.RemoveLast();
    else if (kind == 3)
      pick(dims).set_dim_param(below(2) == 0 ? "n" : "m");
    else
      pick(dims).set_dim_value(pick(kOddIntegers));
  }

  std::minstd_rand random;
};

mlir::MLIRContext &currentContext() {
  static std::unique_ptr<mlir::MLIRContext> context;
  static int imports = 0;
  if (imports++ % kImportsPerContext == 0) {
    mlir::DialectRegistry registry;
    ferrule::registerDialects(registry);
    context = std::make_unique<mlir::MLIRContext>(registry, mlir::MLIRContext::Threading::DISABLED);
  }
  return *context;
}

} // namespace

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier): libFuzzer's names

/// Instrumented code shares allocators and containers with code that is not.
extern "C" const char *__asan_default_options() {
  return "allow_user_poisoning=0:detect_container_overflow=0:detect_leaks=0:malloc_context_size=0";
}

extern "C" size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
  onnx::ModelProto model;
  if (seed % 4 == 0 || !model.ParseFromArray(data, static_cast<int>(size)))
    return LLVMFuzzerMutate(data, size, room);
  Mutator(seed).mutate(*model.mutable_graph());
  return model.SerializeToArray(data, static_cast<int>(room)) ? model.ByteSizeLong() : size;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  mlir::MLIRContext &context = currentContext();
  mlir::OwningOpRef<mlir::ModuleOp> module;
  {
    mlir::ScopedDiagnosticHandler quiet(&context, [](mlir::Diagnostic &) {});
    module = ferrule::importOnnx(context, {reinterpret_cast<const char *>(data), size}, {});
  }
  if (module && (failed(mlir::verify(*module)) || failed(ferrule::verifySources(*module))))
    std::abort();
  return 0;
}

// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)
