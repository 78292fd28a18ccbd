// A stand-in for NVRTC. It has the real one compile each kernel, to prove that it can, and then
// gives a shared library made by the host's C++ compiler as the "cubin", after its size.
#include <dlfcn.h>
#include <ftw.h>
#include <glob.h>
#include <limits.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#pragma GCC visibility push(default)

atomic_int fake_nvrtc_compiles;

typedef struct {
  const char *source, *const *headers, *const *names;
  int header_count;
  char log[4096], *library;
  uint64_t size;
} program;

static const char ENTRY[] =
    "\n#define EXPORT extern \"C\" __attribute__((visibility(\"default\")))\n"
    "EXPORT const unsigned argument_bytes = sizeof(arguments);\n"
    "EXPORT void entry(const host_block *b, const arguments *a) { host = b; kernel(*a); }\n";

int nvrtcCreateProgram(program **p, const char *source, const char *name, int count,
                       const char *const *headers, const char *const *names) {
  (void)name;
  *p = malloc(sizeof **p);
  if (*p) **p = (program){source, headers, names, count};
  return !*p;
}

int nvrtcCompileProgram(program *p, int count, const char *const *options);
int nvrtcGetProgramLogSize(const program *p, size_t *size);
int nvrtcGetProgramLog(const program *p, char *log);
int nvrtcDestroyProgram(program **p);

#define REAL(name, ...) ((__typeof__(&nvrtc##name))dlsym(library, "nvrtc" #name))(__VA_ARGS__)

static void *open_real(const char *name) {
  const char *folder = getenv("FAKE_NVRTC_REAL");
  if (!folder) return NULL;
  char pattern[PATH_MAX];
  snprintf(pattern, sizeof pattern, "%s/%s.so.*", folder, name);
  glob_t found;
  if (glob(pattern, 0, NULL, &found)) return NULL;
  void *library = dlopen(*found.gl_pathv, RTLD_NOW);
  globfree(&found);
  return library;
}

static int compile_for_gpu(program *p, int count, const char *const *options) {
  // NVRTC finds its builtins through its run path, which is lost when a sanitizer wraps dlopen.
  void *library = open_real("libnvrtc-builtins") ? open_real("libnvrtc") : NULL;
  program *real = NULL;
  if (!library) return snprintf(p->log, sizeof p->log, "FAKE_NVRTC_REAL is no folder with NVRTC");
  REAL(CreateProgram, &real, p->source, "kernel.cu", p->header_count, p->headers, p->names);
  int result = REAL(CompileProgram, real, count, options);
  size_t size = 0;
  REAL(GetProgramLogSize, real, &size);
  char *log = calloc(size + 1, 1);
  REAL(GetProgramLog, real, log);
  snprintf(p->log, sizeof p->log, "%s", log);
  free(log);
  REAL(DestroyProgram, &real);
  return result;
}

static void write_file(const char *folder, const char *name, const char *text, const char *more) {
  char path[512];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  for (char *slash = path + strlen(folder); (slash = strchr(slash + 1, '/')); *slash = '/') {
    *slash = 0;
    mkdir(path, 0700);
  }
  FILE *file = fopen(path, "w");
  if (!file || fprintf(file, "%s%s", text, more) < 0 || fclose(file)) abort();
}

static int compile_for_host(program *p, const char *folder) {
  for (int k = 0; k < p->header_count; k++) {
    const char *replaced = strstr(p->names[k], "arch/");
    char include[512];
    snprintf(include, sizeof include, "#include \"" HOST_FOLDER "/%s\"", replaced ? replaced : "");
    write_file(folder, p->names[k], replaced ? include : p->headers[k], "");
  }
  write_file(folder, "kernel.cc", p->source, ENTRY);
  char source[256], output[256];
  snprintf(source, sizeof source, "%s/kernel.cc", folder);
  snprintf(output, sizeof output, "%s/kernel.so", folder);
  // A misaligned access is a fault on a GPU, so it traps here too. A preloaded sanitizer would
  // report the compiler's own leaks.
  const char *command[] = {"env",
                           "--unset=LD_PRELOAD",
                           "c++",
                           "-std=c++17",
                           "-Og",
                           "-w",
                           "-shared",
                           "-fPIC",
                           "-fvisibility=hidden",
                           "-fno-exceptions",
                           "-fno-strict-aliasing",
                           "-fwrapv",
                           "-fsanitize=alignment",
                           "-fsanitize-undefined-trap-on-error",
                           "-nodefaultlibs",
                           "-I",
                           folder,
                           source,
                           "-o",
                           output,
                           "-lm",
                           "-lc",
                           "-lgcc",
                           NULL};
  pid_t child;
  int status = 1;
  if (!posix_spawnp(&child, *command, NULL, NULL, (char *const *)command, environ))
    waitpid(child, &status, 0);
  struct stat info;
  FILE *file = status || stat(output, &info) ? NULL : fopen(output, "rb");
  if (!file) return snprintf(p->log, sizeof p->log, "c++ failed on:\n%s", p->source);
  p->library = malloc((size_t)info.st_size);
  p->size = fread(p->library, 1, (size_t)info.st_size, file);
  return fclose(file);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk) {
  (void)info, (void)kind, (void)walk;
  return remove(path);
}

int nvrtcCompileProgram(program *p, int count, const char *const *options) {
  fake_nvrtc_compiles++;
  char folder[] = "/tmp/pliant-kernel-XXXXXX";
  if (compile_for_gpu(p, count, options) || !mkdtemp(folder)) return 1;
  int result = compile_for_host(p, folder);
  nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
  return result;
}

int nvrtcGetProgramLogSize(const program *p, size_t *size) {
  *size = sizeof p->log;
  return 0;
}

int nvrtcGetProgramLog(const program *p, char *log) { return !memcpy(log, p->log, sizeof p->log); }

int nvrtcGetCUBINSize(const program *p, size_t *size) {
  *size = sizeof p->size + p->size;
  return 0;
}

int nvrtcGetCUBIN(const program *p, char *binary) {
  memcpy(binary, &p->size, sizeof p->size);
  return !memcpy(binary + sizeof p->size, p->library, p->size);
}

int nvrtcDestroyProgram(program **p) {
  free((*p)->library);
  free(*p);
  return 0;
}

// No real one has this version, so what it makes is never taken from a cache for a real GPU.
int nvrtcVersion(int *major, int *minor) {
  *major = 99;
  return *minor = 0;
}

static const int ARCHITECTURES[] = {70, 75, 80, 86, 90};

int nvrtcGetNumSupportedArchs(int *count) {
  *count = sizeof ARCHITECTURES / sizeof *ARCHITECTURES;
  return 0;
}

int nvrtcGetSupportedArchs(int *list) { return !memcpy(list, ARCHITECTURES, sizeof ARCHITECTURES); }
