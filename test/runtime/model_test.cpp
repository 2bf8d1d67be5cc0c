// Model against a descriptor written here, so that each refusal can be provoked. test_runtime.py
// runs it on compiled models.
#include "ferrule/model.h"

#include <gtest/gtest.h>
#include <set>
#include <string>
#include <vector>

using namespace ferrule;

namespace {

constexpr size_t kArenaBytes = 100;
constexpr int64_t kMaxRows = 4, kColumns = 3;
constexpr size_t kMaxBytes = kMaxRows * kColumns * sizeof(float);
alignas(FERRULE_ALIGNMENT) const float kGain = 2;

const ferrule_tensor_info kInput = {
    0, FERRULE_FLOAT32, 2, {1, kColumns}, {kMaxRows, kColumns}, kMaxBytes, 0, 0};
const ferrule_tensor_info kOutput = {
    2, FERRULE_FLOAT32, 2, {1, kColumns}, {kMaxRows, kColumns}, kMaxBytes, 0, 0};

ferrule_context lastContext;
const void *lastInput;

int inferShapes(const ferrule_tensor *inputs, int32_t, ferrule_tensor *outputs, int32_t) {
  if (inputs->dtype != FERRULE_FLOAT32)
    return FERRULE_ERROR_DTYPE;
  if (inputs->rank != 2 || inputs->shape[0] > kMaxRows || inputs->shape[1] != kColumns)
    return FERRULE_ERROR_SHAPE;
  *outputs = *inputs;
  outputs->data = nullptr;
  return FERRULE_OK;
}

int multiply(const ferrule_context *context, const ferrule_tensor *inputs, int32_t,
             ferrule_tensor *outputs, int32_t) {
  lastContext = *context;
  lastInput = inputs->data;
  for (size_t i = 0; i < outputs->bytes / sizeof(float); ++i)
    static_cast<float *>(outputs->data)[i] =
        static_cast<const float *>(inputs->data)[i] * *static_cast<const float *>(context->weights);
  return FERRULE_OK;
}

/// y = x * gain, for 1 to 4 rows of 3 columns.
ferrule_model gainModel() {
  ferrule_model model{};
  model.abi_version = FERRULE_ABI_VERSION;
  model.names = "x\0y";
  model.num_inputs = model.num_outputs = 1;
  model.inputs = &kInput;
  model.outputs = &kOutput;
  model.arena_bytes = kArenaBytes;
  model.weights_bytes = sizeof kGain;
  model.embedded_weights = &kGain;
  model.check_cpu = []() -> int { return FERRULE_OK; };
  model.check_weights = [](const void *, size_t bytes) -> int {
    return bytes == sizeof kGain ? FERRULE_OK : FERRULE_ERROR_WEIGHTS_DAMAGED;
  };
  model.infer_shapes = inferShapes;
  model.call = multiply;
  return model;
}

std::vector<float> valuesOf(const DLTensor &tensor) {
  const auto *values = static_cast<const float *>(tensor.data);
  return {values, values + tensor.shape[0] * tensor.shape[1]};
}

class ModelTest : public testing::Test {
protected:
  void SetUp() override { ASSERT_EQ(model.load(gainModel(), pool), Status::Ok); }

  Status runOn(const DLTensor &tensor) { return model.run(&tensor, 1); }

  alignas(FERRULE_ALIGNMENT) unsigned char memory[4096];
  MemoryPool pool{memory, sizeof memory};
  Model model;
  float data[12] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};
  int64_t shape[2] = {2, kColumns};
  DLTensor input = {data, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, nullptr, 0};
};

TEST_F(ModelTest, RunsWithoutCopyingTheInput) {
  ASSERT_EQ(runOn(input), Status::Ok);
  EXPECT_EQ(lastInput, data);
  EXPECT_EQ(valuesOf(*model.output(0)), (std::vector<float>{2, 4, 6, 8, 10, 12}));
  EXPECT_EQ(model.output(0)->dtype.code, kDLFloat);
  EXPECT_EQ(model.output(0)->dtype.bits, 32);
}

TEST_F(ModelTest, OutputShapeFollowsTheInputAndRunsTakeNoMemory) {
  const size_t used = pool.used();
  for (int64_t rows : {4, 1, 3}) {
    shape[0] = rows;
    ASSERT_EQ(runOn(input), Status::Ok);
    EXPECT_EQ(model.output(0)->shape[0], rows);
  }
  EXPECT_EQ(pool.used(), used);
}

TEST_F(ModelTest, KeepsItsOwnStateOrTheCallers) {
  ferrule_model stateful = gainModel();
  stateful.state_bytes = FERRULE_ALIGNMENT;
  stateful.reset_state = [](void *state, size_t) -> int {
    *static_cast<char *>(state) = 'r';
    return FERRULE_OK;
  };
  ASSERT_EQ(model.load(stateful, pool), Status::Ok);
  EXPECT_EQ(*static_cast<char *>(model.state()), 'r');

  alignas(FERRULE_ALIGNMENT) char block[FERRULE_ALIGNMENT] = {};
  model.setState(block, sizeof block);
  ASSERT_EQ(runOn(input), Status::Ok);
  EXPECT_EQ(lastContext.state, block);
  EXPECT_EQ(block[0], 0);
  ASSERT_EQ(model.resetState(), Status::Ok);
  EXPECT_EQ(block[0], 'r');
  input.data = block;
  EXPECT_EQ(runOn(input), Status::Overlap);
}

TEST_F(ModelTest, IgnoresTheFieldsThatTheFirstAbiLacks) {
  ferrule_model old = gainModel();
  old.abi_version = 1;
  old.state_bytes = SIZE_MAX / 2;
  old.reset_state = [](void *, size_t) -> int { return FERRULE_ERROR_KERNEL; };
  EXPECT_EQ(Model::poolBytes(old), Model::poolBytes(gainModel()));
  ASSERT_EQ(model.load(old, pool), Status::Ok);
  EXPECT_EQ(runOn(input), Status::Ok);
}

TEST_F(ModelTest, InfersShapesWithoutData) {
  input.data = nullptr;
  ASSERT_EQ(model.inferShapes(&input, 1), Status::Ok);
  EXPECT_EQ(model.output(0)->shape[0], 2);
}

TEST_F(ModelTest, HonoursByteOffsetAndAnyStrideOnAUnitAxis) {
  int64_t strides[] = {99, 1};
  shape[0] = 1;
  input.strides = strides;
  input.byte_offset = 3 * sizeof(float);
  ASSERT_EQ(runOn(input), Status::Ok);
  EXPECT_EQ(valuesOf(*model.output(0)), (std::vector<float>{8, 10, 12}));
}

TEST_F(ModelTest, WritesIntoTheCallersTensorOfTheExactShape) {
  LoadOptions options;
  options.outputBuffers = false;
  ASSERT_EQ(model.load(gainModel(), pool, options), Status::Ok);
  EXPECT_EQ(runOn(input), Status::NoOutputBuffers);

  float result[6];
  int64_t resultShape[] = {2, kColumns};
  DLTensor output = input;
  output.data = result;
  output.shape = resultShape;
  ASSERT_EQ(model.run(&input, 1, &output, 1), Status::Ok);
  EXPECT_EQ(valuesOf(output), (std::vector<float>{2, 4, 6, 8, 10, 12}));

  EXPECT_EQ(model.run(&input, 1, &output, 0), Status::TensorCount);
  resultShape[0] = 1;
  EXPECT_EQ(model.run(&input, 1, &output, 1), Status::Shape);
  output.dtype.code = kDLInt;
  EXPECT_EQ(model.run(&input, 1, &output, 1), Status::DataType);
}

TEST_F(ModelTest, RefusesBadInputs) {
  EXPECT_EQ(model.run(&input, 2), Status::TensorCount);
  EXPECT_EQ(model.run(nullptr, 1), Status::NullPointer);

  auto runChanged = [&](auto change) {
    DLTensor changed = input;
    change(changed);
    return runOn(changed);
  };
  int64_t columnMajor[] = {1, 2}, negative[] = {-1, 3}, huge[] = {INT64_MAX, 3}, tall[] = {5, 3};
  EXPECT_EQ(runChanged([](DLTensor &t) { t.device.device_type = kDLCUDA; }), Status::Device);
  EXPECT_EQ(runChanged([](DLTensor &t) { t.dtype.lanes = 4; }), Status::DataType);
  EXPECT_EQ(runChanged([](DLTensor &t) { t.dtype.code = kDLInt; }), Status::DataType);
  EXPECT_EQ(runChanged([](DLTensor &t) { t.ndim = FERRULE_MAX_RANK + 1; }), Status::Shape);
  EXPECT_EQ(runChanged([](DLTensor &t) { t.shape = nullptr; }), Status::NullPointer);
  EXPECT_EQ(runChanged([&](DLTensor &t) { t.strides = columnMajor; }), Status::NotDense);
  for (int64_t *extents : {negative, huge, tall})
    EXPECT_EQ(runChanged([&](DLTensor &t) { t.shape = extents; }), Status::Shape);
}

TEST_F(ModelTest, RefusesAnOutputThatOverlapsAnInputOrTheArena) {
  ASSERT_EQ(runOn(input), Status::Ok);
  EXPECT_EQ(runOn(*model.output(0)), Status::Overlap);

  DLTensor output = input;
  output.data = data + 5;
  EXPECT_EQ(model.run(&input, 1, &output, 1), Status::Overlap);
  output.data = lastContext.arena;
  EXPECT_EQ(model.run(&input, 1, &output, 1), Status::Overlap);
  output.data = data + 6;
  EXPECT_EQ(model.run(&input, 1, &output, 1), Status::Ok);
}

TEST_F(ModelTest, PassesOnWeightsArenaThreadsAndCounters) {
  alignas(FERRULE_ALIGNMENT) const float gain = -1;
  alignas(FERRULE_ALIGNMENT) unsigned char fastMemory[kArenaBytes];
  MemoryPool fastPool(fastMemory, sizeof fastMemory);
  ASSERT_EQ(model.load(gainModel(), pool, {&gain, sizeof gain, &fastPool}), Status::Ok);
  ferrule_parallel_for hook = [](void *, ferrule_task, const void *, ptrdiff_t) {};
  uint64_t ticks = 0;
  model.setParallelFor(hook, this);
  model.setLayerTicks(&ticks);

  ASSERT_EQ(runOn(input), Status::Ok);
  EXPECT_EQ(valuesOf(*model.output(0))[0], -1);
  EXPECT_EQ(lastContext.arena, fastMemory);
  EXPECT_EQ(lastContext.parallel_for, hook);
  EXPECT_EQ(lastContext.pool, this);
  EXPECT_EQ(lastContext.layer_ticks, &ticks);
}

TEST_F(ModelTest, AFailedLoadLeavesNothingLoaded) {
  ferrule_model newer = gainModel(), foreign = gainModel();
  ++newer.abi_version;
  foreign.check_cpu = []() -> int { return FERRULE_ERROR_CPU; };
  EXPECT_EQ(model.load(newer, pool), Status::AbiVersion);
  EXPECT_EQ(model.load(foreign, pool), Status::UnsupportedCpu);
  EXPECT_EQ(model.load(gainModel(), pool, {&kGain, 1}), Status::WeightsDamaged);
  EXPECT_FALSE(model.isLoaded());
  EXPECT_EQ(runOn(input), Status::NotLoaded);
  EXPECT_EQ(model.output(0), nullptr);
}

TEST_F(ModelTest, EveryPoolSizeLoadsOrIsLeftUntouched) {
  const size_t enough = Model::poolBytes(gainModel());
  for (size_t bytes = 0; bytes <= enough; ++bytes) {
    MemoryPool limited(memory, bytes);
    const Status status = model.load(gainModel(), limited);
    if (status != Status::Ok) {
      ASSERT_EQ(status, Status::PoolExhausted);
      ASSERT_EQ(limited.used(), 0u);
      ASSERT_FALSE(model.isLoaded());
    }
  }
  EXPECT_TRUE(model.isLoaded());
}

TEST_F(ModelTest, FindsTensorsByName) {
  EXPECT_STREQ(model.inputName(0), "x");
  EXPECT_STREQ(model.outputName(0), "y");
  EXPECT_EQ(model.inputName(1), nullptr);
  EXPECT_EQ(model.findInput("x"), 0);
  EXPECT_EQ(model.findOutput("y"), 0);
  EXPECT_EQ(model.findOutput("x"), -1);
}

TEST(Status, EachCodeHasItsOwnText) {
  std::set<std::string> texts{describe(static_cast<Status>(-1))};
  for (int code = 0; code <= static_cast<int>(Status::Kernel); ++code)
    EXPECT_TRUE(texts.insert(describe(static_cast<Status>(code))).second) << code;
  for (int code = static_cast<int>(Status::AbiVersion); code <= static_cast<int>(Status::Overlap);
       ++code)
    EXPECT_TRUE(texts.insert(describe(static_cast<Status>(code))).second) << code;
}

} // namespace
