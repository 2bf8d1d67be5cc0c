#include "loop/tile/Phases.h"

#include "analysis/Decisions.h"
#include "ir/Constants.h"
#include "loop/support/Epilogue.h"

#include "llvm/Support/FormatVariadic.h"

#include <numeric>

using namespace mlir;

namespace ferrule {
namespace {

/// Where the outputs `phase`, `phase + stride`, ... of one axis start to read.
struct Phase {
  int64_t phase, firstTap, firstPixel;

  bool operator==(const Phase &) const = default;
  Phase operator-(const Phase &other) const {
    return {phase - other.phase, firstTap - other.firstTap, firstPixel - other.firstPixel};
  }
};

/// Phases of one shape, each `step` from the one before, which can therefore share their code.
struct PhaseRun {
  Phase first, step;
  int64_t count, taps;
  Index outputs;
};

/// The rows or the columns of a transposed convolution.
struct PhasedAxis {
  PhasedAxis(nn::ConvOp conv, size_t i, Index extent)
      : stride(conv.getInputDilations()[i]),
        tapStep(stride / std::gcd(stride, conv.getDilations()[i])),
        dilation(conv.getDilations()[i] * tapStep / stride) {
    int64_t kernel = conv.getWeights().getType().getDimSize(2 + i);
    auto position = [&](int64_t tap) { return tap * conv.getDilations()[i] - conv.getPads()[i]; };
    DenseMap<int64_t, int64_t> firstTaps;
    for (int64_t tap = 0; tap < std::min(kernel, tapStep); ++tap)
      firstTaps[llvm::mod(-position(tap), stride)] = tap;
    for (int64_t phase = 0; phase < stride; ++phase) {
      Index outputs = (extent - phase).ceilDiv(stride);
      if (auto found = firstTaps.find(phase); found == firstTaps.end())
        add({phase, 0, 0}, 0, outputs);
      else
        add({phase, found->second, (phase + position(found->second)) / stride},
            llvm::divideCeilSigned(kernel - found->second, tapStep), outputs);
    }
  }

  int64_t stride;
  /// From one tap of a phase to the next, in the weights and in the input.
  int64_t tapStep, dilation;
  SmallVector<PhaseRun> runs;

private:
  void add(const Phase &next, int64_t taps, Index outputs) {
    PhaseRun *run = runs.empty() ? nullptr : &runs.back();
    if (run && run->taps == taps && equals(run->outputs - outputs, 0) &&
        (run->count == 1 || next - last == run->step)) {
      run->step = next - last;
      ++run->count;
    } else {
      runs.push_back({next, {}, 1, taps, outputs});
    }
    last = next;
  }

  Phase last{};
};

class PhaseEmitter {
public:
  PhaseEmitter(LoopBuilder &b, nn::ConvOp conv)
      : b(b), conv(conv), input(View::of(b, conv.getInput())),
        weights(View::of(b, conv.getWeights())), output(View::of(b, conv.getOutput())),
        extras(extraViews(b, conv)),
        axes{PhasedAxis(conv, 0, output.sizes[1]), PhasedAxis(conv, 1, output.sizes[2])} {}

  void run(function_ref<Contraction(nn::ConvOp)> describe,
           function_ref<void(nn::ConvOp, Contraction)> emit) {
    noteDecision(conv.getLoc(),
                 llvm::formatv("runs in {0}x{1} phases, which skip the zeros between "
                               "its input's pixels",
                               axes[0].stride, axes[1].stride));
    for (const PhaseRun &rows : axes[0].runs) {
      for (const PhaseRun &columns : axes[1].runs) {
        runs = {&rows, &columns};
        b.ifLess(b.constant(0), b.min(rows.outputs, columns.outputs), [&] {
          if (rows.taps == 0 || columns.taps == 0)
            return storeBias();
          nn::ConvOp first = firstPhase();
          emit(first, withAllPhases(describe(first)));
          first.erase();
        });
      }
    }
  }

private:
  /// The pixels of the output, or of an extra operand, that the first phase of the runs has.
  View pixelsOf(View image) {
    for (size_t i : {0, 1}) {
      image = image.slice(1 + i, b.constant(runs[i]->first.phase), runs[i]->outputs);
      image.strides[1 + i] = image.strides[1 + i] * axes[i].stride;
    }
    return image;
  }

  View firstTaps() {
    View taps = weights;
    for (size_t i : {0, 1}) {
      taps = taps.slice(2 + i, b.constant(runs[i]->first.firstTap), b.constant(runs[i]->taps));
      taps.strides[2 + i] = taps.strides[2 + i] * axes[i].tapStep;
    }
    return taps;
  }

  nn::ConvOp firstPhase() {
    View read = input;
    for (size_t i : {0, 1})
      read = read.slice(1 + i, b.constant(runs[i]->first.firstPixel),
                        runs[i]->outputs + (runs[i]->taps - 1) * axes[i].dilation);
    Value taps = firstTaps().materialize(b);
    Value from = read.materialize(b);
    Value to = pixelsOf(output).materialize(b);
    nn::ConvOp part = cloneOnto(b, conv, from, to, llvm::map_to_vector(extras, [&](const View &v) {
                                  return pixelsOf(v).materialize(b);
                                }));
    part.getWeightsMutable().assign(taps);
    part.setDilations(ArrayRef<int64_t>{axes[0].dilation, axes[1].dilation});
    part.removeInputDilationsAttr();
    part.removePadsAttr();
    if (foldsZeroPoint())
      part.removeInputZeroPointAttr();
    return part;
  }

  /// Adds an outer dimension for each run to `view`, which is a part of `whole`.
  void addPhases(View &view, const View &whole, size_t firstAxis, int64_t Phase::*field) {
    for (size_t i : {1, 0})
      view.insertAxis(0, b.constant(runs[i]->count),
                      whole.strides[firstAxis + i] * (runs[i]->step.*field));
  }

  Contraction withAllPhases(Contraction c) {
    if (foldsZeroPoint()) {
      c.bias = biasLike(c.output);
    } else if (c.bias) {
      for (size_t i : {1, 0})
        c.bias.insertAxis(0, b.constant(runs[i]->count), b.constant(0));
    }
    addPhases(c.input, input, 1, &Phase::firstPixel);
    addPhases(c.weights, weights, 2, &Phase::firstTap);
    addPhases(c.output, output, 1, &Phase::phase);
    for (auto [extra, whole] : llvm::zip(c.extras, extras))
      addPhases(extra, whole, 1, &Phase::phase);
    return c;
  }

  [[nodiscard]] bool foldsZeroPoint() {
    return conv.getInputZeroPoint() != 0 && ConstantData::of(conv.getWeights()) &&
           (!conv.getBias() || ConstantData::of(conv.getBias()));
  }

  /// For each phase, the bias less the input's zero point times the sum of that phase's weights.
  View biasLike(const View &result) {
    Type type = conv.getAccumulatorType();
    int64_t width = elementBytes(type), channels = conv.getWeights().getType().getDimSize(0);
    auto fill = [&](MutableArrayRef<char> bytes) {
      for (int64_t i = 0; i < std::ssize(bytes) / width; ++i) {
        int64_t channel = i % channels, phase = i / channels;
        int64_t bias =
            conv.getBias() ? ConstantData::of(conv.getBias())->integerAt(channel, type) : 0;
        bias -= conv.getInputZeroPoint() *
                sumOfTaps(channel, {phase / runs[1]->count, phase % runs[1]->count});
        std::memcpy(&bytes[i * width], &bias, width);
      }
    };
    auto shape = RankedTensorType::get({runs[0]->count, runs[1]->count, channels}, type);
    View bias = View::of(b, createGlobal(b, "bias", createElements(shape, fill)));
    // A dense layer's outer dimensions are batch, group, row and column; a depthwise has no group.
    bias.sizes.back() = result.sizes.back();
    bool hasGroups = result.rank() > output.rank();
    for (size_t axis = 0; axis + 1 < result.rank(); ++axis)
      bias.insertAxis(2 + axis, result.sizes[axis],
                      hasGroups && axis == 1 ? result.sizes.back() : b.constant(0));
    return bias;
  }

  int64_t sumOfTaps(int64_t channel, std::array<int64_t, 2> phases) {
    ShapedType type = conv.getWeights().getType();
    ConstantData data = *ConstantData::of(conv.getWeights());
    auto tapsOf = [&](size_t i) {
      int64_t first = runs[i]->first.firstTap + phases[i] * runs[i]->step.firstTap;
      return llvm::map_to_vector(llvm::seq(runs[i]->taps),
                                 [&](int64_t tap) { return first + tap * axes[i].tapStep; });
    };
    SmallVector<int64_t> rows = tapsOf(0), columns = tapsOf(1);
    int64_t sum = 0;
    for (int64_t k : llvm::seq(channel * type.getDimSize(1), (channel + 1) * type.getDimSize(1)))
      for (int64_t y : rows)
        for (int64_t x : columns)
          sum += data.integerAt((k * type.getDimSize(2) + y) * type.getDimSize(3) + x,
                                type.getElementType());
    return sum;
  }

  /// No tap lands on these phases.
  void storeBias() {
    auto allOf = [&](const View &whole) {
      View view = pixelsOf(whole);
      addPhases(view, whole, 1, &Phase::phase);
      return view;
    };
    View to = allOf(output), bias = View::of(b, conv.getBias());
    SmallVector<View> operands = llvm::map_to_vector(extras, allOf);
    auto ranges = llvm::map_to_vector(ArrayRef(to.sizes).drop_back(),
                                      [](Index size) { return LoopRange{"i", size}; });
    b.nest(ranges, [&](ArrayRef<Index> pixel) {
      mark::kVectorize.set(b.forLoop("n", b.constant(0), to.sizes.back(), 1, [&](Index n) {
        Indices at(pixel);
        at.push_back(n);
        Value sum = bias ? bias.load(b, n)
                         : arith::ConstantOp::create(b, b.getZeroAttr(conv.getAccumulatorType()));
        to.store(b, applyEpilogue(b, conv, sum, operands, at), at);
      }));
    });
  }

  LoopBuilder &b;
  nn::ConvOp conv;
  View input, weights, output;
  SmallVector<View> extras;
  std::array<PhasedAxis, 2> axes;
  /// Those being emitted.
  std::array<const PhaseRun *, 2> runs{};
};

} // namespace

bool runsInPhases(nn::ConvOp conv) {
  ArrayRef<int64_t> gaps = conv.getInputDilations();
  return gaps != ArrayRef<int64_t>{1, 1} && conv.getStrides() == ArrayRef<int64_t>{1, 1} &&
         llvm::all_of(llvm::seq(4), [&](int i) { return conv.getPads()[i] < gaps[i % 2]; });
}

void forEachPhase(LoopBuilder &b, nn::ConvOp conv, function_ref<Contraction(nn::ConvOp)> describe,
                  function_ref<void(nn::ConvOp, Contraction)> emit) {
  PhaseEmitter(b, conv).run(describe, emit);
}

} // namespace ferrule
