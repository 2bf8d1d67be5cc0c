#include "import/onnx/FixedInputs.h"

#include "import/build/Limits.h"
#include "import/build/Tensor.h"
#include "import/onnx/TypeCodes.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

/// The elements of a value such as `3`, `1,2` or `[[1, 2], [3, 4]]`, and the shape that it shows.
struct Literal {
  SmallVector<StringRef> elements;
  Integers shape;
};

/// Takes one value from the front of `text`, and gives its shape.
Integers readLiteral(StringRef &text, SmallVector<StringRef> &elements, int64_t depth) {
  text = text.ltrim();
  if (!text.consume_front("[")) {
    StringRef element = text.take_until([](char c) { return c == ',' || c == ']'; });
    text = text.drop_front(element.size());
    elements.push_back(element.trim());
    return {};
  }
  require(depth < kMaxRank, "the rank is above the limit of {0}", kMaxRank);
  Integers inner;
  int64_t count = 0;
  for (; !(text = text.ltrim()).consume_front("]"); ++count) {
    require(count == 0 || text.consume_front(","), "a comma or a closing bracket is missing");
    Integers next = readLiteral(text, elements, depth + 1);
    require(count == 0 || next == inner, "its rows differ in length");
    inner = next;
  }
  inner.insert(inner.begin(), count);
  return inner;
}

/// The declared shape, with open dimensions as `literal` has them.
Integers shapeFor(const onnx::TypeProto::Tensor &type, const Literal &literal) {
  if (!type.has_shape())
    return literal.shape;
  Integers shape;
  Dim fixed = 1;
  for (const auto &size : type.shape().dim()) {
    shape.push_back(size.has_dim_value() && size.dim_value() >= 0 ? size.dim_value() : -1);
    fixed = fixed * (shape.back() < 0 ? 1 : shape.back());
  }
  int64_t count = std::ssize(literal.elements);
  int64_t known = *fixed.constant();
  if (literal.shape.size() > 1 || literal.shape.size() == shape.size()) {
    require(llvm::equal(shape, literal.shape, [](int64_t a, int64_t b) { return a < 0 || a == b; }),
            "the value has shape {0}, which the input does not take",
            Shape(literal.shape.begin(), literal.shape.end()));
    return literal.shape;
  }
  // One number fills a fixed shape, and a list gives the length of one open dimension.
  int64_t open = llvm::count(shape, -1);
  require(open <= 1, "the input has {0} open dimensions; write the value as nested lists", open);
  require(open == 0 ? count == known || literal.shape.empty() : known > 0 && count % known == 0,
          "the input takes {0}{1} values, not {2}", open ? "a multiple of " : "", known, count);
  require(known <= kMaxTableElements, "the input is above the limit of {0} elements",
          kMaxTableElements);
  llvm::replace(shape, int64_t{-1}, count / std::max<int64_t>(known, 1));
  return shape;
}

void appendElement(std::string &bytes, StringRef text, DType type) {
  uint64_t bits = 0;
  int64_t width = bitsOf(type);
  double real = 0;
  int64_t integer = 0;
  bool isValid = false;
  if (type == DType::Bool) {
    bits = text == "1" || text.equals_insensitive("true");
    isValid = bits || text == "0" || text.equals_insensitive("false");
  } else if (isFloat(arithmeticType(type))) {
    isValid = !text.empty() && llvm::to_float(text, real);
    APFloat value(real);
    bool losesDigits = false;
    value.convert(type == DType::F64   ? APFloat::IEEEdouble()
                  : type == DType::F32 ? APFloat::IEEEsingle()
                  : type == DType::F16 ? APFloat::IEEEhalf()
                                       : APFloat::BFloat(),
                  APFloat::rmNearestTiesToEven, &losesDigits);
    bits = value.bitcastToAPInt().getZExtValue();
  } else if (isUnsigned(type)) {
    isValid = llvm::to_integer(text, bits, 10) && llvm::isUIntN(width, bits);
  } else {
    isValid = llvm::to_integer(text, integer, 10) && llvm::isIntN(width, integer);
    bits = integer;
  }
  require(isValid, "'{0}' is not a value of type {1}", text, type);
  bytes.append(reinterpret_cast<const char *>(&bits), width / 8);
}

onnx::TensorProto constantFor(const onnx::ValueInfoProto &input, StringRef value) {
  const onnx::TypeProto::Tensor &declared = input.type().tensor_type();
  DType type = dtypeFromOnnx(declared.elem_type());
  require(!isEncoded(type) || bitsOf(type) == 16, "an input of type {0} cannot be fixed", type);
  bool isBareList = value.contains(',') && !value.ltrim().starts_with('[');
  std::string text = isBareList ? ("[" + value + "]").str() : value.str();
  StringRef rest = text;
  Literal literal;
  literal.shape = readLiteral(rest, literal.elements, 0);
  require(rest.trim().empty(), "'{0}' follows the value", rest);

  onnx::TensorProto tensor;
  tensor.set_name(input.name());
  tensor.set_data_type(declared.elem_type());
  int64_t count = 1;
  for (int64_t size : shapeFor(declared, literal)) {
    tensor.add_dims(size);
    count *= size;
  }
  for (int64_t i = 0; i < count; ++i)
    appendElement(*tensor.mutable_raw_data(), literal.elements[i % literal.elements.size()], type);
  return tensor;
}

} // namespace

void fixInputs(onnx::GraphProto &graph, const ImportOptions &options) {
  llvm::StringSet<> fixed;
  for (StringRef option : options.constants) {
    require(option.contains('='), "--const {0}: write it as NAME=VALUE", option);
    auto [name, value] = option.rsplit('=');
    auto input =
        llvm::find_if(graph.input(), [&](const auto &item) { return item.name() == name; });
    auto names = llvm::map_range(graph.input(), [](const auto &item) { return item.name(); });
    require(input != graph.input().end(),
            "--const: the model has no input '{0}'; its inputs are: {1}", name,
            llvm::join(names, ", "));
    require(fixed.insert(name).second, "--const is given twice for input '{0}'", name);
    // An initializer with the name of an input is that input's default.
    auto &initializers = *graph.mutable_initializer();
    auto old = llvm::find_if(initializers, [&](const auto &item) { return item.name() == name; });
    try {
      *(old == initializers.end() ? initializers.Add() : &*old) = constantFor(*input, value);
    } catch (const Refusal &refusal) {
      refuse("--const {0}: {1}", name, refusal.reason);
    }
  }
}

} // namespace ferrule::importer
