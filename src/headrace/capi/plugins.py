"""The header that a filesystem plugin is compiled against. `formats.plugins` loads one."""

from __future__ import annotations

from headrace.capi.declaring import Header
from headrace.capi.headers import C_API, MACROS, STATUS
from headrace.formats.plugins import store

STATISTICS = Header("tensorflow/c/tf_file_statistics.h", "What is known of a file.", (MACROS.path,))
STATISTICS.declare(
    """
    typedef struct TF_FileStatistics {
      int64_t length;
      int64_t mtime_nsec;
      bool is_directory;
    } TF_FileStatistics;
    """,
    "A file's size in bytes, and when it last changed.",
)

PLUGIN = Header(
    "tensorflow/c/experimental/filesystem/filesystem_interface.h",
    "What a filesystem plugin provides. Any function but `init` and `cleanup` may be NULL.",
    (STATISTICS.path, STATUS.path),
)
PLUGIN.verbatim(
    """
    typedef struct TF_Filesystem { void* plugin_filesystem; } TF_Filesystem;
    typedef struct TF_RandomAccessFile { void* plugin_file; } TF_RandomAccessFile;
    typedef struct TF_WritableFile { void* plugin_file; } TF_WritableFile;
    typedef struct TF_ReadOnlyMemoryRegion { void* plugin_memory_region; } TF_ReadOnlyMemoryRegion;
    """,
    "Each holds a pointer of the plugin's own, which starts as NULL.",
)
PLUGIN.verbatim(
    """
    typedef union TF_Filesystem_Option_Value_Union {
      int64_t int_val;
      double real_val;
      struct { char* buf; int buf_length; } buffer_val;
    } TF_Filesystem_Option_Value_Union;
    typedef struct TF_Filesystem_Option_Value {
      int type_tag, num_values;
      TF_Filesystem_Option_Value_Union* values;
    } TF_Filesystem_Option_Value;
    typedef enum TF_Filesystem_Option_Type {
      TF_Filesystem_Option_Type_Int, TF_Filesystem_Option_Type_Real,
      TF_Filesystem_Option_Type_Buffer, TF_Filesystem_Num_Option_Types
    } TF_Filesystem_Option_Type;
    typedef struct TF_Filesystem_Option {
      char *name, *description;
      int per_file;
      TF_Filesystem_Option_Value* value;
    } TF_Filesystem_Option;
    """,
    "A setting of a filesystem. Headrace neither reads nor changes any.",
)
PLUGIN.verbatim(
    """
    typedef struct TF_RandomAccessFileOps {
      void (*cleanup)(TF_RandomAccessFile*);
      int64_t (*read)(const TF_RandomAccessFile*, uint64_t offset, size_t n, char* out, TF_Status*);
    } TF_RandomAccessFileOps;
    """,
    "`read` returns the bytes that it got, and sets TF_OUT_OF_RANGE if the file ended before n.",
)
PLUGIN.verbatim(
    """
    typedef struct TF_WritableFileOps {
      void (*cleanup)(TF_WritableFile*);
      void (*append)(const TF_WritableFile*, const char* data, size_t n, TF_Status*);
      int64_t (*tell)(const TF_WritableFile*, TF_Status*);
      void (*flush)(const TF_WritableFile*, TF_Status*);
      void (*sync)(const TF_WritableFile*, TF_Status*);
      void (*close)(const TF_WritableFile*, TF_Status*);
    } TF_WritableFileOps;
    """,
    "A file ends with `sync`, `flush`, `close` and `cleanup`, in that order.",
)
PLUGIN.verbatim(
    """
    typedef struct TF_ReadOnlyMemoryRegionOps {
      void (*cleanup)(TF_ReadOnlyMemoryRegion*);
      const void* (*data)(const TF_ReadOnlyMemoryRegion*);
      uint64_t (*length)(const TF_ReadOnlyMemoryRegion*);
    } TF_ReadOnlyMemoryRegionOps;
    """,
    "A file mapped into memory. Headrace maps none.",
)
PLUGIN.verbatim(
    """
    #define TF_FS const TF_Filesystem*
    typedef struct TF_FilesystemOps {
      void (*init)(TF_Filesystem*, TF_Status*);
      void (*cleanup)(TF_Filesystem*);
      void (*new_random_access_file)(TF_FS, const char* path, TF_RandomAccessFile*, TF_Status*);
      void (*new_writable_file)(TF_FS, const char* path, TF_WritableFile*, TF_Status*);
      void (*new_appendable_file)(TF_FS, const char* path, TF_WritableFile*, TF_Status*);
      void (*new_read_only_memory_region_from_file)(TF_FS, const char* path,
                                                    TF_ReadOnlyMemoryRegion*, TF_Status*);
      void (*create_dir)(TF_FS, const char* path, TF_Status*);
      void (*recursively_create_dir)(TF_FS, const char* path, TF_Status*);
      void (*delete_file)(TF_FS, const char* path, TF_Status*);
      void (*delete_dir)(TF_FS, const char* path, TF_Status*);
      void (*delete_recursively)(TF_FS, const char* path, uint64_t* files_left,
                                 uint64_t* directories_left, TF_Status*);
      void (*rename_file)(TF_FS, const char* source, const char* target, TF_Status*);
      void (*copy_file)(TF_FS, const char* source, const char* target, TF_Status*);
      void (*path_exists)(TF_FS, const char* path, TF_Status*);
      bool (*paths_exist)(TF_FS, char** paths, int count, TF_Status** statuses);
      void (*stat)(TF_FS, const char* path, TF_FileStatistics*, TF_Status*);
      bool (*is_directory)(TF_FS, const char* path, TF_Status*);
      int64_t (*get_file_size)(TF_FS, const char* path, TF_Status*);
      char* (*translate_name)(TF_FS, const char* url);
      int (*get_children)(TF_FS, const char* path, char*** names, TF_Status*);
      int (*get_matching_paths)(TF_FS, const char* pattern, char*** paths, TF_Status*);
      void (*flush_caches)(TF_FS);
      void (*get_filesystem_configuration)(TF_FS, TF_Filesystem_Option**, int* count, TF_Status*);
      void (*set_filesystem_configuration)(TF_FS, const TF_Filesystem_Option*, int, TF_Status*);
      void (*get_filesystem_configuration_option)(TF_FS, const char* key, TF_Filesystem_Option**,
                                                  TF_Status*);
      void (*set_filesystem_configuration_option)(TF_FS, const TF_Filesystem_Option*, TF_Status*);
      void (*get_filesystem_configuration_keys)(TF_FS, char** keys, int* count, TF_Status*);
    } TF_FilesystemOps;
    #undef TF_FS
    """,
    "Paths are what `translate_name` makes of a URL, by default the part after the host. A missing "
    "one is TF_NOT_FOUND, and a file where a directory is needed, or the reverse, is "
    "TF_FAILED_PRECONDITION. These may be called from several threads.",
)

_TABLES = {
    "filesystem_ops": "TF_FilesystemOps",
    "random_access_file_ops": "TF_RandomAccessFileOps",
    "writable_file_ops": "TF_WritableFileOps",
    "read_only_memory_region_ops": "TF_ReadOnlyMemoryRegionOps",
}


def _for_each_table(*lines: str) -> str:
    return "".join(
        line.format(name=name, type=c_type, macro=f"TF_{name.upper()}") + "\n"
        for name, c_type in _TABLES.items()
        for line in lines
    )


PLUGIN.verbatim(
    _for_each_table(
        "#define {macro}_ABI 0", "#define {macro}_API 0", "#define {macro}_SIZE sizeof({type})"
    ),
    "The version and size of each table.",
)
PLUGIN.verbatim(
    "typedef struct TF_FilesystemPluginOps {\n  char* scheme;\n"
    + _for_each_table("  int {name}_abi, {name}_api;", "  size_t {name}_size;", "  {type}* {name};")
    + "} TF_FilesystemPluginOps;",
    "One scheme and its tables.",
)
PLUGIN.verbatim(
    "static inline void TF_SetFilesystemVersionMetadata(TF_FilesystemPluginOps* ops) {\n"
    + _for_each_table(
        *(f"  ops->{{name}}_{p} = {{macro}}_{p.upper()};" for p in ("abi", "api", "size"))
    )
    + "}",
    "A plugin calls this for each of its schemes.",
)
PLUGIN.verbatim(
    """
    typedef struct TF_FilesystemPluginInfo {
      size_t num_schemes;
      TF_FilesystemPluginOps* ops;
      void* (*plugin_memory_allocate)(size_t);
      void (*plugin_memory_free)(void*);
    } TF_FilesystemPluginInfo;
    TF_CAPI_EXPORT void TF_InitPlugin(TF_FilesystemPluginInfo* info);
    """,
    "The plugin defines this function. The array, the schemes, the tables and all names that it "
    "returns later are freed with `plugin_memory_free`.",
)


@C_API.function("void TF_RegisterFilesystemPlugin(const char* plugin_filename, TF_Status* status)")
def register(plugin_filename: str) -> None:
    """Loads a library that exports TF_InitPlugin. Its schemes then work in every path."""
    store.register(plugin_filename)
