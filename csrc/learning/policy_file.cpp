#include "learning/policy_file.h"

#include <cstring>

#include "base/files.h"

namespace fastrl {
namespace {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "items are copied as they lie in memory");

constexpr std::string_view kMagic = "fastrl\r\n";  // A copy made in text mode spoils its ending.
constexpr int64_t kFormat = 1;

// A layer is padded to 16 kB however few its weights, so a small file could ask for much memory.
constexpr size_t kMostLayers = 1000;

// The layout, for both reading and writing. A `choice` is stored as an int64 up to the given value,
// and a `list` as the count of its items and then those.
template <class Stream, class Parts>
void transfer(Stream& stream, Parts& parts) {
  stream.list(parts.observation);
  stream.choice(parts.one_hot, true);
  stream.list(parts.edges);
  stream.list(parts.entries);
  stream.item(parts.limit);

  auto& convolutions = parts.architecture.convolutions;
  stream.item(convolutions.input.height);
  stream.item(convolutions.input.width);
  stream.item(convolutions.input.channels);
  stream.choice(convolutions.channels_first, true);
  stream.list(convolutions.layers);
  stream.list(parts.architecture.sizes);
  stream.choice(parts.architecture.activation, nn::Activation::kFourier);
  stream.list(parts.parameters);

  stream.list(parts.action);
  for (auto* flag : {&parts.joint, &parts.first_positive, &parts.squashed, &parts.needs_mask}) {
    stream.choice(*flag, true);
  }
}

struct Writer {
  template <class T>
  void item(const T& value) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  }

  template <class T>
  void choice(T value, T /*last*/) {
    item(int64_t(value));
  }

  template <class T>
  void list(const std::vector<T>& items) {
    item(int64_t(items.size()));
    for (const T& value : items) item(value);
  }

  std::string bytes{kMagic};
};

struct Reader {
  template <class T>
  void item(T& value) {
    require(rest.size() >= sizeof value);
    std::memcpy(&value, rest.data(), sizeof value);
    rest.remove_prefix(sizeof value);
  }

  template <class T>
  void choice(T& value, T last) {
    value = T(up_to(uint64_t(last)));
  }

  template <class T>
  void list(std::vector<T>& items) {
    items.resize(up_to(rest.size() / sizeof(T)));
    for (T& value : items) item(value);
  }

  uint64_t up_to(uint64_t most) {
    uint64_t value;
    item(value);
    require(value <= most);
    return value;
  }

  void require(bool holds) const {
    if (!holds) fail<FileError>(source, ": is damaged or cut short");
  }

  std::string_view rest;
  const char* source;
};

}  // namespace

uint64_t checksum(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const uint8_t byte : bytes) hash = (hash ^ byte) * 0x100000001b3;
  return hash;
}

std::string write_policy(const PolicyParts& parts) {
  Writer writer;
  writer.item(kFormat);
  transfer(writer, parts);
  writer.item(checksum(writer.bytes));
  return std::move(writer.bytes);
}

PolicyParts read_policy(std::string_view bytes, const char* source) {
  if (bytes.substr(0, kMagic.size()) != kMagic) {
    fail<FileError>(source, ": is not a flat policy. In Python, policy.to_flat(path) writes one");
  }
  Reader reader{bytes.substr(kMagic.size()), source};
  if (const int64_t format = reader.up_to(INT32_MAX); format != kFormat) {
    fail<FileError>(source, ": has format version ", format, ", and this fastrl reads ", kFormat);
  }
  PolicyParts parts;
  transfer(reader, parts);
  uint64_t stored;
  reader.item(stored);
  reader.require(reader.rest.empty() &&
                 stored == checksum(bytes.substr(0, bytes.size() - sizeof stored)));
  const nn::Architecture& network = parts.architecture;
  if (network.sizes.size() + network.convolutions.layers.size() > kMostLayers + 1) {
    fail<FileError>(source, ": has more than ", kMostLayers, " layers");
  }
  return parts;
}

}  // namespace fastrl
