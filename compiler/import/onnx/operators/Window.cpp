#include "import/onnx/operators/Window.h"

#include "import/build/Limits.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

void checkList(StringRef name, ArrayRef<int64_t> values, int64_t count, int64_t least) {
  require(std::ssize(values) == count, "{0} has {1} values, but the input needs {2}", name,
          values.size(), count);
  for (int64_t value : values)
    require(value >= least && value <= kMaxWindowValue, "{0} holds {1}, which is outside {2}..{3}",
            name, value, least, kMaxWindowValue);
}

} // namespace

Integers windowList(Node &node, StringRef name, int64_t count, int64_t least) {
  Integers values = node.integers(name, Integers(count, least));
  checkList(name, values, count, least);
  return values;
}

Shape planarShape(Shape shape) {
  if (shape.size() == 3)
    shape.insert(shape.begin() + 2, 1);
  return shape;
}

Window Window::readAttributes(Node &node, const Tensor &x, Integers kernel) {
  int64_t rank = x.rank() - 2;
  require(rank >= 1, "the input has shape {0}, but needs a batch, channels and a spatial axis",
          x.shape);
  checkList("the kernel's shape", kernel, rank, 1);
  Integers pads = windowList(node, "pads", 2 * rank, 0);
  return {std::move(kernel),
          windowList(node, "strides", rank, 1),
          windowList(node, "dilations", rank, 1),
          Integers(rank, 1),
          Shape(ArrayRef(pads).take_front(rank)),
          Shape(ArrayRef(pads).take_back(rank)),
          Shape(ArrayRef(x.shape).drop_front(2))};
}

Window Window::read(Node &node, const Tensor &x, Integers kernel, bool roundsUp) {
  Window window = readAttributes(node, x, std::move(kernel));
  StringRef mode = node.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"});
  for (auto [axis, size, stride, before, after] :
       llvm::enumerate(window.input, window.strides, window.before, window.after)) {
    int64_t reach = window.reach(axis);
    if (mode.starts_with("SAME")) {
      window.output.push_back(size.ceilDiv(stride));
      Dim total = larger((window.output.back() - 1) * stride + reach - size, 0);
      before = mode == "SAME_UPPER" ? total.floorDiv(2) : total.ceilDiv(2);
      after = total - before;
      continue;
    }
    if (mode == "VALID")
      before = after = 0;
    // The last position at which a window may start. Rounding up lets one overhang the padding, but
    // never start in it.
    Dim last = size + before + after - reach;
    if (roundsUp && mode == "NOTSET")
      last = smaller(last + stride - 1, size + before - 1);
    window.output.push_back(last.floorDiv(stride) + 1);
  }
  window.requireOutput();
  return window;
}

void Window::requireOutput() const {
  for (auto [axis, from, to] : llvm::enumerate(input, output)) {
    require(mustBeAtMost(1, from) && mustBeAtMost(1, to),
            "dimension {0} has size {1}, which leaves no output for a window of {2}", axis + 2,
            from, reach(axis));
  }
}

bool Window::hasFixedPads() const { return allFixed(before) && allFixed(after); }

Integers Window::planarPads() const {
  Integers pads;
  for (const Dim &pad : llvm::concat<const Dim>(before, after))
    pads.push_back(*pad.constant());
  return pads;
}

Window Window::planar() const {
  if (rank() != 1)
    return *this;
  return {{1, kernel[0]}, {1, strides[0]}, {1, dilations[0]}, {1, inputDilations[0]},
          {0, before[0]}, {0, after[0]},   {1, input[0]},     {1, output[0]}};
}

Shape Window::outputShape(const Dim &batch, const Dim &channels) const {
  Shape shape{batch, channels};
  shape.append(output);
  return shape;
}

Window::Tap Window::locate(Scalars outputIndex, Scalars kernelIndex) const {
  Tap tap{{}, outputIndex.front().builder().scalar(DType::Bool, 1)};
  for (int64_t axis = 0; axis < rank(); ++axis) {
    Scalar spread =
        outputIndex[axis] * strides[axis] + kernelIndex[axis] * dilations[axis] - before[axis];
    tap.position.push_back(clamp(spread / inputDilations[axis], 0, input[axis] - 1));
    tap.isInside = tap.isInside & equal(tap.position.back() * inputDilations[axis], spread);
  }
  return tap;
}

} // namespace ferrule::importer
