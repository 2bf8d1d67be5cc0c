#include "emit/WeightsFile.h"

#include "emit/AddressSpace.h"
#include "emit/EmbeddedFiles.h"

#include "ferrule_entry.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/xxhash.h"

using namespace llvm;

namespace ferrule {

static_assert(sizeof(fr_weights_header) == kWeightsHeaderBytes);
static_assert(endianness::native == endianness::little,
              "weights are written as they lie in memory");

WeightsFile::WeightsFile(ArrayRef<CompiledModel> entries)
    : content(alignTo(entries.front().program.weightsBytes, FERRULE_ALIGNMENT), '\0') {
  for (const WeightsEntry &entry : entries.front().program.weights)
    copy(entry.data.bytes(), content.begin() + entry.offset);

  fr_weights_header header{FR_WEIGHTS_MAGIC, FR_WEIGHTS_VERSION, content.size()};
  StringRef payload = bytes().drop_front(sizeof header);
  header.checksum = fr_checksum(payload.bytes_begin(), payload.size());
  std::string code;
  for (const CompiledModel &model : entries)
    code += model.program.code;
  header.fingerprint = hash = xxh3_64bits(code + utohexstr(header.checksum));
  std::memcpy(content.data(), &header, sizeof header);
}

void printWeightsSource(raw_ostream &stream, StringRef bytes, const FolderOptions &options) {
  constexpr size_t kWordsPerLine = 4, kWordWidth = 18;
  json::Object values{{"prefix", options.prefix}, {"PREFIX", StringRef(options.prefix).upper()}};
  if (!options.weightsSection.empty())
    values["section"] = options.weightsSection;
  if (std::ssize(bytes) >= kLargeBytes) {
    values["large_weights"] = json::Object{{"section", largeWeightsSection(options)}};
    stream << renderTemplate("lib1.c", std::move(values));
    return;
  }
  // The words are streamed, so that a large model's text is never held in memory.
  std::string form = renderTemplate("lib1.c", std::move(values));
  auto [before, after] = StringRef(form).split("@WORDS@");
  stream << before;
  for (size_t word = 0; word < bytes.size() / sizeof(uint64_t); ++word) {
    uint64_t value = support::endian::read64le(bytes.data() + word * sizeof(uint64_t));
    stream << (word % kWordsPerLine == 0 ? "  " : " ") << format_hex(value, kWordWidth)
           << ((word + 1) % kWordsPerLine == 0 ? ",\n" : ",");
  }
  stream << after;
}

} // namespace ferrule
