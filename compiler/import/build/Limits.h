// What the importer accepts. Each limit lies far above real models, and keeps a hostile file from
// overflowing a size or taking unbounded time. docs/operators.md lists them.
#pragma once

#include <cstdint>

namespace ferrule::importer {

constexpr int64_t kMaxRank = 16;
constexpr int64_t kMaxElements = int64_t{1} << 36;
/// For a shape that depends on a dimension with no bound, at that dimension's own limit.
constexpr int64_t kMaxUnboundedElements = int64_t{1} << 54;
/// Nodes, counting a function's body at each call.
constexpr int64_t kMaxNodes = 1'000'000;
constexpr int64_t kMaxCallDepth = 64;
/// How often the import may start again with more known about the dimensions.
constexpr int64_t kMaxAttempts = 1024;
/// Sizes from the data that have no bound, and the most that a run may give one.
constexpr int64_t kMaxRooms = 96;
constexpr int64_t kLargestRoom = int64_t{1} << 24;
/// Tensors in a sequence, and iterations of a loop that is written out.
constexpr int64_t kMaxUnrolled = 4096;
/// Elements of a sparse tensor, which is made dense.
constexpr int64_t kMaxSparseElements = int64_t{1} << 28;
/// A kernel size, stride, dilation or padding.
constexpr int64_t kMaxWindowValue = int64_t{1} << 20;
/// Elements of a list of indices or parameters that the importer reads or computes.
constexpr int64_t kMaxTableElements = int64_t{1} << 22;
/// Elements of a computed tensor whose value decides a shape or a parameter.
constexpr int64_t kMaxEvaluatedElements = int64_t{1} << 16;
/// Scalar operations spent on such tensors in one model.
constexpr int64_t kMaxEvaluationSteps = int64_t{1} << 23;

} // namespace ferrule::importer
