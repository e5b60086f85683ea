#include "base/files.h"

#include <cerrno>
#include <random>

#include "base/errors.h"
#include "base/memory.h"
#include "base/os.h"

namespace fastrl {
namespace {

namespace fs = std::filesystem;

struct Close {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, Close>;

void require_success(bool succeeded) {
  if (!succeeded) throw std::system_error(errno, std::generic_category());
}

// Runs `work` on the path, and names that in any error from the system.
template <class Work>
auto on_path(const char* path, Work work) try {
  return work(fs::u8path(path));
} catch (const std::system_error& error) {
  fail<FileError>(path, ": ", error.code().message());
}

}  // namespace

std::string read_file(const char* path) {
  return on_path(path, [&](const fs::path& source) {
    const auto size = fs::file_size(source);  // It refuses a pipe or a device, which may never end.
    require_memory(size, "a file of this size");
    const File file(os::open_file(source, /*to_write=*/false));
    require_success(bool(file));
    std::string bytes(size, 0);
    bytes.resize(std::fread(bytes.data(), 1, size, file.get()));
    require_success(!std::ferror(file.get()));
    return bytes;
  });
}

void write_file(const char* path, std::string_view bytes) {
  on_path(path, [&](const fs::path& given) {
    const fs::path target = fs::weakly_canonical(given);  // A link stays, and its file is replaced.
    const fs::file_status before = fs::status(target);
    if (fs::exists(before)) {
      if (!fs::is_regular_file(before)) fail<FileError>(path, ": is not a regular file");
      // Renaming over a file needs no right to write to it.
      const bool writable = (before.permissions() & fs::perms::owner_write) != fs::perms::none;
      if (!writable) fail<FileError>(path, ": is write-protected");
    }

    const fs::path partial = target.parent_path() / concat(std::random_device()(), ".partial");
    try {
      File file(os::open_file(partial, /*to_write=*/true));
      require_success(bool(file));
      if (fs::exists(before)) fs::permissions(partial, before.permissions());
      require_success(std::fwrite(bytes.data(), 1, bytes.size(), file.get()) == bytes.size());
      require_success(os::sync_file(file.get()));
      file.reset();  // Windows renames no file that is open.
      fs::rename(partial, target);
    } catch (const std::system_error&) {
      std::error_code ignored;
      fs::remove(partial, ignored);
      throw;
    }
  });
}

}  // namespace fastrl
