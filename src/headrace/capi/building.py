"""`headrace capi build`: writes the headers, the library and a pkg-config file."""

from __future__ import annotations

import contextlib
import io
import json
import os
import shlex
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from headrace.capi import library, rendering
from headrace.capi.declaring import BINDING_TYPES
from headrace.capi.headers import INLINE_STRINGS
from headrace.formats.versions import TENSORFLOW_VERSION

_HERE = Path(__file__).parent
_MAJOR = TENSORFLOW_VERSION.partition(".")[0]

# What Python uses of the C library and of tstring.h.
_FOREIGN = """
void* aligned_alloc(size_t, size_t);
void* malloc(size_t);
void* calloc(size_t, size_t);
void* memset(void*, int, size_t);
char* strdup(const char*);
void free(void*);
typedef struct { ...; } TF_TString;
typedef int... TF_TString_Type;
"""

# Without Headrace no call can work, so the program ends as it would for a missing shared library.
_START = """
import os, sys
from _headrace_capi import ffi, lib
if {root!r} not in sys.path:
    sys.path.insert(0, {root!r})
try:
    from headrace.capi.library import attach
    attach(ffi, lib, {digest})
except Exception as error:
    print("libtensorflow was built for the Headrace in", {root!r} + ":", error, file=sys.stderr)
    os._exit(127)
"""

# Programs that were linked to TensorFlow's libraries ask for these versions. A symbol that is in
# neither satisfies both.
_VERSIONS = "VERS_1.0 {}; tensorflow {};"

_PKG_CONFIG = """\
prefix=${{pcfiledir}}/../..
libdir=${{prefix}}/lib
includedir=${{prefix}}/include

Name: TensorFlow
Description: TensorFlow's C API, implemented by Headrace
Version: {version}
Libs: -L${{libdir}} -Wl,-rpath,${{libdir}} -ltensorflow
Cflags: -I${{includedir}}
"""


def build(directory: Path) -> None:
    """Writes include/ and lib/ in the directory. The library runs on this Python environment."""
    lib = directory / "lib"
    _write(lib / "pkgconfig/tensorflow.pc", _PKG_CONFIG.format(version=TENSORFLOW_VERSION))
    write_headers(directory / "include")
    real = lib / f"libtensorflow.so.{TENSORFLOW_VERSION}"
    # Renamed into place, since a running program may have the old file mapped.
    with tempfile.TemporaryDirectory(dir=lib) as scratch:
        _compile(Path(scratch)).replace(real)
    for stem in "libtensorflow.so", "libtensorflow_framework.so":
        for link in lib / stem, lib / f"{stem}.{_MAJOR}":
            link.unlink(missing_ok=True)
            link.symlink_to(real.name)


def write_headers(include: Path) -> None:
    _write(include / INLINE_STRINGS, (_HERE / "tstring.h").read_text())
    for header in library.headers():
        _write(include / header.path, rendering.header_text(header))


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def _emit(source: Path) -> None:
    try:
        import cffi
    except ImportError:
        raise RuntimeError('This needs cffi: pip install "headrace[capi]"') from None

    functions, bind = library.functions(), library.for_binding
    native = [function for function in functions if function.body is not None]
    types = bind("\n".join(BINDING_TYPES))
    prototypes = [f"{bind(function.prototype)};" for function in native]
    ffi = cffi.FFI()
    ffi.cdef("\n".join([_FOREIGN, types, *prototypes]))
    ffi.embedding_api("\n".join(f"{bind(f.prototype)};" for f in functions if f.body is None))
    ffi.embedding_init_code(_START.format(root=str(_HERE.parents[1]), digest=library.digest()))
    code = [
        '#include "tstring.h"',
        '#include "glue.c"',
        types,
        *(f"CFFI_DLLEXPORT {prototype}" for prototype in prototypes),
        *(f"{bind(function.prototype)} {{\n{function.body}\n}}" for function in native),
        *(
            f"CFFI_DLLEXPORT {bind(function.prototype).replace(function.name, function.mangled)} "
            f'__attribute__((alias("{function.name}")));'
            for function in functions
            if function.mangled
        ),
    ]
    ffi.set_source("_headrace_capi", "\n".join(code))
    with contextlib.redirect_stdout(io.StringIO()):
        ffi.emit_c_code(str(source))


def _compile(scratch: Path) -> Path:
    compiler = shlex.split(os.environ.get("CC", "cc"))
    if not shutil.which(compiler[0]):
        raise RuntimeError(f"The C compiler {compiler[0]!r} was not found. Install one, or set CC.")
    folder, version = sysconfig.get_config_vars("LIBDIR", "LDVERSION")
    python = Path(folder, f"libpython{version}.so")
    if not python.exists():
        raise RuntimeError(
            f"This needs Python's shared library, {python}. Install Python's development package, "
            "or use a Python that was built with --enable-shared."
        )
    source, versions, output = scratch / "library.c", scratch / "versions", scratch / "library.so"
    _emit(source)
    versions.write_text(_VERSIONS)
    command = [
        *compiler,
        *("-shared", "-fPIC", "-pthread", "-Og", "-fvisibility=hidden"),
        f"-I{sysconfig.get_path('include')}",
        f"-iquote{_HERE}",
        "-DPy_InitializeEx=headrace_start_python",
        f"-DHEADRACE_PYTHON={json.dumps(sys.executable, ensure_ascii=False)}",
        f"-DHEADRACE_USER_SITE={int(bool(site.ENABLE_USER_SITE))}",
        *(str(source), str(python), "-ldl", "-o", str(output)),
        # Python cannot be started twice, so dlclose must leave the library where it is.
        f"-Wl,-soname,libtensorflow.so.{_MAJOR},-z,nodelete,-Bsymbolic",
        f"-Wl,-rpath,{folder},--version-script,{versions}",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{shlex.join(command)} failed:\n{done.stderr}")
    return output
