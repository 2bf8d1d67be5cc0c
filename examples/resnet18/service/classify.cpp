// Classifies photographs with a ResNet-18 that the compute service loads at run time. The same
// source serves a laptop and a board: only lib0.out differs.
#include <c7x_runtime.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <iostream>

namespace {

constexpr int kSide = 224, kPixels = kSide * kSide;

std::vector<std::string> readLabels(const std::string &path) {
  std::ifstream file(path);
  std::vector<std::string> labels;
  for (std::string line; std::getline(file, line);)
    labels.push_back(line);
  if (labels.empty())
    throw std::runtime_error(path + ": is missing or empty");
  return labels;
}

/// Writes one normalised plane a colour.
void readPhoto(const std::string &path, float *planes) {
  constexpr float kMean[] = {0.485F, 0.456F, 0.406F}, kDeviation[] = {0.229F, 0.224F, 0.225F};
  std::ifstream file(path, std::ios::binary);
  std::string magic, pixels(3 * kPixels, 0);
  int width = 0, height = 0, white = 0;
  (file >> magic >> width >> height >> white).ignore().read(&pixels[0], 3 * kPixels);
  if (!file || magic != "P6" || width != kSide || height != kSide || white != 255)
    throw std::runtime_error(path + ": is not a binary PPM image of 224 by 224 pixels");
  for (int i = 0; i < 3 * kPixels; ++i)
    planes[i % 3 * kPixels + i / 3] =
        (uint8_t(pixels[i]) / 255.0F - kMean[i % 3]) / kDeviation[i % 3];
}

} // namespace

int main(int argc, char **argv) try {
  if (argc < 4) {
    std::cerr << "usage: classify lib0.out labels.txt PHOTO.ppm...\n";
    return 2;
  }
  const std::vector<std::string> labels = readLabels(argv[2]);
  c7x::Module model = c7x::Module::Load(argv[1]);
  std::cout << "running on " << model.Transport() << "\n";

  // Each photograph is written straight into the memory that the service reads.
  const int64_t shape[] = {1, 3, kSide, kSide};
  DLTensor *image = model.CreateInput(shape, 4, {kDLFloat, 32, 1});
  if (!image)
    throw std::runtime_error("shared memory has no room for the image");

  for (int i = 3; i < argc; ++i) {
    readPhoto(argv[i], static_cast<float *>(image->data));
    const c7x::OutputTensor output = model.Run(image);
    if (output.dl.dtype.code != kDLFloat || output.data_size != labels.size() * sizeof(float))
      throw std::runtime_error("the model does not give one float for each label");

    const auto *logits = static_cast<const float *>(output.dl.data), *end = logits + labels.size();
    const float *best = std::max_element(logits, end);
    float sum = 0;
    std::for_each(logits, end, [&](float logit) { sum += std::exp(logit - *best); });
    std::cout << argv[i] << ": class " << best - logits << " (" << std::lround(100 / sum)
              << "%): " << labels[best - logits] << ", in " << model.LastCycles() << " cycles\n";
  }
  return 0;
} catch (const std::exception &error) {
  std::cerr << "classify: " << error.what() << "\n";
  return 1;
}
