// Tensors as c7x_compute takes them: bytes back to back, with their shapes and types given as text.
#ifndef FERRULE_C7X_COMPUTE_RAW_TENSORS_H
#define FERRULE_C7X_COMPUTE_RAW_TENSORS_H

#include "client/client.h"

namespace c7x {

/// Cuts `data` into tensors. `shapes` is like "1,3,224,224;1,16", where an empty part is a scalar;
/// with no text at all, the data is one vector. A part that `dtypes` lacks takes its first, and
/// that is float32 by default. Throws Error unless they account for every byte.
std::vector<Tensor> splitTensors(std::string &data, const std::string &shapes,
                                 const std::string &dtypes);

/// Such as "float32 1x3x224x224".
std::string describeTensor(const Tensor &tensor);

std::string readFile(const std::string &path);
/// A failure leaves an earlier file of that name as it was.
void writeTensors(const std::string &path, const std::vector<Tensor> &tensors);

} // namespace c7x

#endif
