"""What the build writes, and what holds for every function."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from headrace.capi import library as declared

ROOT = Path(__file__).parents[2]
# Those of TensorFlow's headers of which every function is here.
COMPLETE = ("c_api.h", "tf_buffer.h", "tf_datatype.h", "tf_status.h", "tf_tensor.h", "tf_tstring.h")


def succeeds(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("language", [("c", "-std=c99"), ("c++", "-std=c++11")], ids=str)
def test_each_header_compiles_alone(library, language):
    headers = sorted((library.root / "include").rglob("*.h"))
    strict = "-pedantic", "-Wall", "-Wextra", "-Werror", "-fsyntax-only"
    succeeds("cc", "-x", *language, *strict, f"-I{library.root}/include", *headers)


def test_prototypes_are_tensorflows(reference_library, tmp_path):
    """A C compiler refuses a second declaration of a function with other types."""
    folder = reference_library.root / "include/tensorflow/c"
    text = "".join((folder / name).read_text() for name in COMPLETE)
    theirs = set(re.findall(r"^TF_CAPI_EXPORT[^;(]*?(\w+)\(", text, re.MULTILINE))
    ours = {function.name: function.prototype for function in declared.functions()}
    assert len(theirs) > 200 and not theirs - ours.keys()
    source = tmp_path / "both.c"
    again = "".join(f"{ours[name]};\n" for name in theirs)
    source.write_text(f'#include "tensorflow/c/c_api.h"\n{again}')
    succeeds("cc", "-fsyntax-only", f"-isystem{reference_library.root}/include", source)


def test_eager_prototypes_are_tensorflows(reference_library, tmp_path):
    """These headers of theirs are C++, where functions with C linkage cannot be overloaded."""
    include = reference_library.root / "include"
    paths = [h.path for h in declared.headers() if re.search(r"c_api_.*ental|eager/c_", h.path)]
    text = re.sub("//.*", "", "".join((include / path).read_text() for path in paths))
    theirs = set(re.findall(r"\b(TFE?_\w+)\(", text))
    ours = {function.name: function.prototype for function in declared.functions()}
    assert len(theirs) > 250 and not theirs - ours.keys()
    # These take a reference or return `const void`, which are not C.
    theirs -= {"TFE_GetTaskStates", "TFE_MonitoringStringGaugeCellValue"}
    lines = [f'#include "{path}"' for path in paths] + [f'extern "C" {ours[n]};' for n in theirs]
    (source := tmp_path / "both.cc").write_text("\n".join(lines))
    succeeds("c++", "-fsyntax-only", f"-isystem{include}", source)


def test_a_program_built_for_tensorflow_runs(library, reference_library, tmp_path):
    """It has their inline strings, and is linked to their symbol versions."""
    binary = reference_library.compile("test_values.c")
    for name in "libtensorflow_cc.so.2", "libtensorflow_framework.so.2":
        (tmp_path / name).symlink_to(library.root / "lib/libtensorflow.so")
    done = subprocess.run(
        binary, env={"LD_LIBRARY_PATH": str(tmp_path)}, capture_output=True, text=True, timeout=600
    )
    assert (done.returncode, done.stderr) == (0, "")


def test_every_function_survives_zeros(library, tmp_path):
    """With NULL for each pointer but the status, none crashes or prints, or blames Headrace."""
    lines = [f'#include "{header.path}"' for header in declared.headers()]
    lines += ['#include "check.h"', "int main(void) {", "s = TF_NewStatus();"]
    for function in declared.functions():
        if function.body is None and not any("..." in p.text for p in function.parameters):
            zeros = ", ".join(
                "s" if p.type == "TF_Status*" else "0" if "*" in p.text else f"({p.type}){{0}}"
                for p in function.parameters
            )
            expected = "!= TF_INTERNAL" if function.in_scope else "== TF_UNIMPLEMENTED"
            check = f'check(TF_GetCode(s) {expected}, "{function.name}", "", 0);'
            has_status = any(p.type == "TF_Status*" for p in function.parameters)
            lines.append(f"{function.name}({zeros}); {check if has_status else ''}")
    (source := tmp_path / "zeros.c").write_text("\n".join([*lines, "return 0; }"]))
    done = subprocess.run(library.compile(source, "-w"), capture_output=True, timeout=600)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


def test_the_library_ignores_other_pythons(library, tmp_path):
    """It is opened as a plugin would be, with local symbols, and closed again."""
    (tmp_path / "numpy.py").write_text("raise SystemExit('the wrong NumPy')")
    (source := tmp_path / "opener.c").write_text(
        """#include <dlfcn.h>
        #include <stddef.h>
        int main(int argc, char** argv) {
          size_t total = 0;
          for (int i = 0; i < 2; i++) {
            void* library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
            total += ((size_t(*)(int))dlsym(library, "TF_DataTypeSize"))(2);
            dlclose(library);
          }
          return total != 16;
        }"""
    )
    succeeds("cc", source, "-ldl", "-o", tmp_path / "opener")
    hostile = {"PYTHONHOME": str(tmp_path), "PYTHONPATH": str(tmp_path), "PATH": "/usr/bin"}
    succeeds(
        tmp_path / "opener", library.root / "lib/libtensorflow.so.2", env=hostile, cwd=tmp_path
    )


@pytest.mark.skipif(not shutil.which("pkg-config"), reason="needs pkg-config")
def test_pkg_config_gives_the_flags(library, tmp_path):
    env = os.environ | {"PKG_CONFIG_PATH": str(library.root / "lib/pkgconfig")}
    flags = succeeds("pkg-config", "--cflags", "--libs", "tensorflow", env=env).split()
    (source := tmp_path / "version.c").write_text(
        "#include <stdio.h>\n#include <tensorflow/c/c_api.h>\nint main() { puts(TF_Version()); }"
    )
    succeeds("cc", source, *flags, "-o", tmp_path / "version")
    version = succeeds("pkg-config", "--modversion", "tensorflow", env=env)
    assert succeeds(tmp_path / "version", env={}) == version
    assert (library.root / f"lib/libtensorflow.so.{version.strip()}").is_file()


def test_a_missing_compiler_is_named(library, tmp_path):
    command = [sys.executable, "-m", "headrace", "capi", "build", tmp_path]
    done = subprocess.run(
        command, env=os.environ | {"CC": "absent"}, capture_output=True, text=True
    )
    assert done.returncode == 1 and "'absent' was not found" in done.stderr


def test_the_table_in_the_docs_is_current():
    """In a new interpreter, since the rows follow the order in which modules are imported."""
    code = "from headrace.capi import library, rendering as r; print(r.table(library.headers()))"
    table, page = succeeds(sys.executable, "-c", code), (ROOT / "docs/c-api.md").read_text()
    assert page.endswith(table.removesuffix("\n")), "Run python tools/c_api_table.py"
