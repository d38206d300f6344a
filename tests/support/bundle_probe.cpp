// bundle_probe LIBRARY EVERY TARGET...
//
// Loads LIBRARY and listens in as it registers its bundles with the real HIP runtime. Every
// EVERYth bundle is saved as N.bundle, and what comgr finds in it for a TARGET as N.TARGET.
// Prints the number of bundles.

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <string>
#include <vector>

#if __has_include(<amd_comgr/amd_comgr.h>)
#include <amd_comgr/amd_comgr.h>
#else
#include <amd_comgr.h>
#endif

struct Record {
  uint32_t magic, version;
  const char *bundle;
};

static std::vector<const Record *> records;

extern "C" void *__hipRegisterFatBinary(const Record *record) {
  records.push_back(record);
  auto real = (void *(*)(const Record *))dlsym(RTLD_NEXT, "__hipRegisterFatBinary");
  return real(record);
}

template <class Number> static Number number_at(const char *place) {
  Number number;
  memcpy(&number, place, sizeof number);
  return number;
}

static bool is_compressed(const char *bundle) { return !memcmp(bundle, "CCOB", 4); }

static size_t size_of(const char *bundle) {
  if (is_compressed(bundle))
    return bundle[4] == 2 ? number_at<uint32_t>(bundle + 8) : number_at<uint64_t>(bundle + 8);
  size_t size = 0;
  const char *entry = bundle + 32;
  for (auto left = number_at<uint64_t>(bundle + 24); left; left--) {
    size_t end = number_at<uint64_t>(entry) + number_at<uint64_t>(entry + 8);
    size = end > size ? end : size;
    entry += 24 + number_at<uint64_t>(entry + 16);
  }
  return size;
}

static void require(bool holds, const char *otherwise) {
  if (holds) return;
  fprintf(stderr, "%s\n", otherwise);
  exit(1);
}

static void save(const std::string &name, const char *data, size_t size) {
  FILE *file = fopen(name.c_str(), "wb");
  require(file && fwrite(data, 1, size, file) == size && !fclose(file), "cannot write");
}

static void look_up(const char *bundle, const std::string &prefix, const std::string &target) {
  std::string isa = "amdgcn-amd-amdhsa--" + target;
  amd_comgr_code_object_info_t found = {isa.c_str(), 0, 0};
  amd_comgr_data_t data;
  require(!amd_comgr_create_data(AMD_COMGR_DATA_KIND_FATBIN, &data) &&
              !amd_comgr_set_data(data, size_of(bundle), bundle) &&
              !amd_comgr_lookup_code_object(data, &found, 1) && !amd_comgr_release_data(data),
          "comgr failed");
  if (found.size) save(prefix + target, bundle + found.offset, found.size);
}

int main(int count, char **arguments) {
  if (!dlopen(arguments[1], RTLD_NOW)) require(false, dlerror());
  int seen = 0;
  for (const Record *record : records) {
    Dl_info owner;
    if (!dladdr(record, &owner) || strcmp(owner.dli_fname, arguments[1])) continue;
    if (seen % atoi(arguments[2]) == 0) {
      std::string prefix = std::to_string(seen) + ".";
      save(prefix + "bundle", record->bundle, size_of(record->bundle));
      // comgr's lookup reads plain bundles only.
      for (int i = 3; i < count && !is_compressed(record->bundle); i++)
        look_up(record->bundle, prefix, arguments[i]);
    }
    seen++;
  }
  printf("%d\n", seen);
}
