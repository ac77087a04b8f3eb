/* A filesystem plugin over the machine's own files. It is valid C and C++.
 *
 * posix:// has every function that Headrace calls, lean:// only those that have no default, and
 * bare:// can neither rename nor delete.
 */
#define _XOPEN_SOURCE 700
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tensorflow/c/experimental/filesystem/filesystem_interface.h"

typedef const TF_Filesystem* Fs;
#define NEW(type, count) ((type*)calloc(count, sizeof(type)))

/* Tests read this. */
int open_files;

static bool check(bool succeeded, const char* what, TF_Status* status) {
  if (!succeeded) TF_SetStatusFromIOError(status, errno, what);
  return succeeded;
}

static void reader_cleanup(TF_RandomAccessFile* file) {
  close((int)(intptr_t)file->plugin_file);
  open_files--;
}

static int64_t reader_read(const TF_RandomAccessFile* file, uint64_t offset, size_t n, char* buffer,
                           TF_Status* status) {
  ssize_t count = pread((int)(intptr_t)file->plugin_file, buffer, n, (off_t)offset);
  if (check(count >= 0, "read", status) && (size_t)count < n)
    TF_SetStatus(status, TF_OUT_OF_RANGE, "The file ends here.");
  return count;
}

static FILE* stream(const TF_WritableFile* file) { return (FILE*)file->plugin_file; }

static void writer_cleanup(TF_WritableFile* file) { open_files--; }

static void writer_append(const TF_WritableFile* file, const char* data, size_t n, TF_Status* s) {
  check(fwrite(data, 1, n, stream(file)) == n, "write", s);
}

static int64_t writer_tell(const TF_WritableFile* file, TF_Status* s) {
  return ftell(stream(file));
}

static void writer_flush(const TF_WritableFile* file, TF_Status* s) {
  check(fflush(stream(file)) == 0, "flush", s);
}

static void writer_close(const TF_WritableFile* file, TF_Status* s) {
  check(fclose(stream(file)) == 0, "close", s);
}

static void init(TF_Filesystem* fs, TF_Status* s) { TF_SetStatus(s, TF_OK, ""); }

static void cleanup(TF_Filesystem* fs) {}

static void new_reader(Fs fs, const char* path, TF_RandomAccessFile* file, TF_Status* s) {
  int descriptor = open(path, O_RDONLY);
  file->plugin_file = (void*)(intptr_t)descriptor;
  open_files += check(descriptor >= 0, path, s);
}

static void new_writer(Fs fs, const char* path, TF_WritableFile* file, TF_Status* s) {
  open_files += check((file->plugin_file = fopen(path, "wb")) != NULL, path, s);
}

static void new_appender(Fs fs, const char* path, TF_WritableFile* file, TF_Status* s) {
  open_files += check((file->plugin_file = fopen(path, "ab")) != NULL, path, s);
}

static void create_dir(Fs fs, const char* path, TF_Status* s) {
  check(mkdir(path, 0777) == 0, path, s);
}

static void delete_file(Fs fs, const char* path, TF_Status* s) { check(!unlink(path), path, s); }

static void delete_dir(Fs fs, const char* path, TF_Status* s) { check(!rmdir(path), path, s); }

static int remove_entry(const char* path, const struct stat* info, int kind, struct FTW* where) {
  return remove(path);
}

static void delete_tree(Fs fs, const char* path, uint64_t* files, uint64_t* dirs, TF_Status* s) {
  *files = 0;
  *dirs = !check(nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS) == 0, path, s);
}

static void rename_file(Fs fs, const char* source, const char* target, TF_Status* s) {
  check(rename(source, target) == 0, source, s);
}

static void copy_file(Fs fs, const char* source, const char* target, TF_Status* s) {
  FILE *from = fopen(source, "rb"), *to = from ? fopen(target, "wb") : NULL;
  if (check(to != NULL, from ? target : source, s)) {
    char block[4096];
    for (size_t n; (n = fread(block, 1, sizeof block, from));) fwrite(block, 1, n, to);
    check(fclose(to) == 0, target, s);
  }
  if (from) fclose(from);
}

static void stat_path(Fs fs, const char* path, TF_FileStatistics* found, TF_Status* s) {
  struct stat info;
  if (!check(stat(path, &info) == 0, path, s)) return;
  found->length = info.st_size;
  found->mtime_nsec = info.st_mtim.tv_sec * INT64_C(1000000000) + info.st_mtim.tv_nsec;
  found->is_directory = S_ISDIR(info.st_mode);
}

static void path_exists(Fs fs, const char* path, TF_Status* s) {
  check(access(path, F_OK) == 0, path, s);
}

static int64_t file_size(Fs fs, const char* path, TF_Status* s) {
  TF_FileStatistics found = {0, 0, false};
  stat_path(fs, path, &found, s);
  return found.length;
}

static char* translate_name(Fs fs, const char* url) { return strdup(strstr(url, "://") + 3); }

static int get_children(Fs fs, const char* path, char*** names, TF_Status* s) {
  struct dirent** entries;
  int found = scandir(path, &entries, NULL, NULL), count = 0;
  if (!check(found >= 0, path, s)) return -1;
  *names = NEW(char*, found);
  for (int i = 0; i < found; i++) {
    const char* name = entries[i]->d_name;
    if (strcmp(name, ".") && strcmp(name, "..")) (*names)[count++] = strdup(name);
    free(entries[i]);
  }
  free(entries);
  return count;
}

static TF_FilesystemOps* offer(TF_FilesystemPluginOps* scheme, const char* name) {
  TF_SetFilesystemVersionMetadata(scheme);
  scheme->scheme = strdup(name);
  TF_RandomAccessFileOps* reader = scheme->random_access_file_ops = NEW(TF_RandomAccessFileOps, 1);
  reader->cleanup = reader_cleanup;
  reader->read = reader_read;
  TF_WritableFileOps* writer = scheme->writable_file_ops = NEW(TF_WritableFileOps, 1);
  writer->cleanup = writer_cleanup;
  writer->append = writer_append;
  writer->tell = writer_tell;
  writer->flush = writer->sync = writer_flush;
  writer->close = writer_close;
  TF_FilesystemOps* ops = scheme->filesystem_ops = NEW(TF_FilesystemOps, 1);
  ops->init = init;
  ops->cleanup = cleanup;
  ops->new_random_access_file = new_reader;
  ops->new_writable_file = new_writer;
  ops->path_exists = path_exists;
  return ops;
}

void TF_InitPlugin(TF_FilesystemPluginInfo* info) {
  info->plugin_memory_allocate = malloc;
  info->plugin_memory_free = free;
  info->ops = NEW(TF_FilesystemPluginOps, info->num_schemes = 3);

  offer(&info->ops[0], "bare")->get_file_size = file_size;

  TF_FilesystemOps* lean = offer(&info->ops[1], "lean");
  lean->new_appendable_file = new_appender;
  lean->create_dir = create_dir;
  lean->delete_file = delete_file;
  lean->delete_dir = delete_dir;
  lean->stat = stat_path;
  lean->get_children = get_children;

  TF_FilesystemOps* full = offer(&info->ops[2], "posix");
  *full = *lean;
  full->delete_recursively = delete_tree;
  full->rename_file = rename_file;
  full->copy_file = copy_file;
  full->translate_name = translate_name;
#ifdef FAULT
  FAULT;
#endif
}
