"""Compiles the Go library and the commands into the wheel.

It needs Go and a C compiler. CUDA's header comes from NVIDIA's package among the build's
requirements, and driver.c takes the place of its library.
"""

import os
import re
import shlex
import shutil
import subprocess
import sysconfig
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

COMMANDS = ("gdsbench", "gdsserve")
WRITTEN_BY_HAND = {"cuInit", "cuGetErrorString"}


def make_driver_stand_in(folder: Path) -> None:
    """Put cuda.h and a libcuda.a in a folder."""
    runtime = distribution("nvidia-cuda-runtime-cu12")
    header = folder / "cuda.h"
    shutil.copy(str(runtime.locate_file("nvidia/cuda_runtime/include/cuda.h")), header)
    compiler = shlex.split(os.environ.get("CC", "cc"))
    # Macros give many functions the suffix of a version, so the names are read after them.
    declarations = subprocess.check_output([*compiler, "-E", header], text=True)
    names = set(re.findall(r"\bCUresult\s+(cu\w+)\s*\(", declarations))
    lines = (f"FUNCTION({name})\n" for name in sorted(names - WRITTEN_BY_HAND))
    (folder / "functions.inc").write_text("".join(lines))
    source = Path(__file__).with_name("driver.c")
    subprocess.check_call([*compiler, "-O2", "-fPIC", "-I.", "-c", source], cwd=folder)
    subprocess.check_call(["ar", "rcs", "libcuda.a", "driver.o"], cwd=folder)


class GoBuild(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if not shutil.which("go"):
            raise RuntimeError("building gdsembed needs Go: https://go.dev/doc/install")
        root = Path(self.root)
        # A fixed folder, so that Go's build cache holds between builds.
        built = root / "bin" / "wheel"
        built.mkdir(parents=True, exist_ok=True)
        make_driver_stand_in(built)
        environment = os.environ | {
            "CGO_ENABLED": "1",
            "CGO_CFLAGS": f'-O2 -Wno-deprecated-declarations "-I{built}"',
            "CGO_LDFLAGS": f'"-L{built}" -ldl -lpthread',
        }

        def build(output: Path, *arguments: str) -> None:
            output.unlink(missing_ok=True)  # Go does not notice a new libcuda.a
            flags = ["-tags=cuda", "-buildvcs=false", "-ldflags=-s", f"-o={output}"]
            command = ["go", "build", *flags, *arguments]
            subprocess.check_call(command, cwd=root, env=environment)

        library = built / "libgdsembed.so"
        build(library, "-buildmode=c-shared", "./python/capi")
        for name in COMMANDS:
            build(built / name, f"./cmd/{name}")
            build_data["shared_scripts"][str(built / name)] = name

        # An editable install imports the package from the source folder.
        if version == "editable":
            link = root / "python/gdsembed" / library.name
            link.unlink(missing_ok=True)
            link.symlink_to(library)
        else:
            for file in (library, root / "python/capi/gdsembed.h"):
                build_data["force_include"][str(file)] = f"gdsembed/{file.name}"
        platform = sysconfig.get_platform().replace("-", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")
