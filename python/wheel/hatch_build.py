"""Compiles the Go library and the commands into the wheel.

It needs Go and a C compiler. CUDA's header comes from NVIDIA's package among the build's
requirements, and driver.c takes the place of CUDA's library. To build for another
processor, set GOARCH, and set CC to a cross compiler.
"""

import os
import re
import shlex
import shutil
import subprocess
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

COMMANDS = ("gdsbench", "gdsserve")
PLATFORMS = {"linux/amd64": "linux_x86_64", "linux/arm64": "linux_aarch64"}
WRITTEN_BY_HAND = {"cuInit", "cuGetErrorString"}


def go_env(name: str) -> str:
    return subprocess.check_output(["go", "env", name], text=True).strip()


def install_cuda_header() -> Path:
    """Return the path of a copy of cuda.h.

    Go compiles C code again whenever an include path changes, and pip installs the build's
    requirements in a new folder each time. So the copy lies in Go's cache.
    """
    runtime = distribution("nvidia-cuda-runtime-cu12")
    header = Path(go_env("GOCACHE"), f"cuda-{runtime.version}", "cuda.h")
    header.parent.mkdir(parents=True, exist_ok=True)
    source = runtime.locate_file("nvidia/cuda_runtime/include/cuda.h")
    # Another build may be reading the header, so it is replaced in one step.
    os.replace(shutil.copy(str(source), f"{header}.{os.getpid()}"), header)
    return header


def make_driver_stand_in(compiler: list[str], header: Path, folder: Path) -> None:
    """Compile driver.c into folder/libcuda.a."""
    # Macros add a version to the names of many functions, so the header is preprocessed.
    declarations = subprocess.check_output([*compiler, "-E", header], text=True)
    names = set(re.findall(r"\bCUresult\s+(cu\w+)\s*\(", declarations))
    lines = (f"FUNCTION({name})\n" for name in sorted(names - WRITTEN_BY_HAND))
    (folder / "functions.inc").write_text("".join(lines))
    source = str(Path(__file__).with_name("driver.c"))
    flags = ["-O2", "-fPIC", "-I.", "-c", "-o", "driver.o"]
    subprocess.check_call([*compiler, *flags, source], cwd=folder)
    subprocess.check_call(["ar", "rcs", "libcuda.a", "driver.o"], cwd=folder)


class GoBuild(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if not shutil.which("go"):
            raise RuntimeError("building gdsembed needs Go: https://go.dev/doc/install")
        target = f"{go_env('GOOS')}/{go_env('GOARCH')}"
        if target not in PLATFORMS:
            raise RuntimeError(f"gdsembed needs {' or '.join(PLATFORMS)}, not {target}")
        root = Path(self.root)
        built = root / "bin" / "wheel" / PLATFORMS[target]
        # Go would not notice a new libcuda.a, and would keep the old programs.
        shutil.rmtree(built, ignore_errors=True)
        built.mkdir(parents=True)
        compiler, header = shlex.split(go_env("CC")), install_cuda_header()
        make_driver_stand_in(compiler, header, built)

        # The stand-in's folder must come before any folder that has the real libcuda.
        # With CGO_LDFLAGS, Go would recompile every package that imports net.
        linker = shlex.join([*compiler, f"-L{built}"])
        ldflags = f'-ldflags=-s "-extld={linker}" "-extldflags=-ldl -lpthread"'
        environment = os.environ | {
            "CGO_ENABLED": "1",
            "CGO_CPPFLAGS": f'-Wno-deprecated-declarations "-I{header.parent}"',
        }

        def build(*arguments: str) -> None:
            flags = ["-tags=cuda", "-trimpath", "-buildvcs=false", ldflags]
            command = ["go", "build", *flags, *arguments]
            subprocess.check_call(command, cwd=root, env=environment)

        library = built / "libgdsembed.so"
        build(f"-o={library}", "-buildmode=c-shared", "./python/capi")
        build(f"-o={built}/", *(f"./cmd/{name}" for name in COMMANDS))
        for name in COMMANDS:
            build_data["shared_scripts"][str(built / name)] = name

        # An editable install imports the package from the source folder.
        if version == "editable":
            copy = root / "python/gdsembed" / library.name
            copy.unlink(missing_ok=True)
            shutil.copy(library, copy)
        else:
            for file in (library, root / "python/capi/gdsembed.h"):
                build_data["force_include"][str(file)] = f"gdsembed/{file.name}"
        build_data.update(pure_python=False, tag=f"py3-none-{PLATFORMS[target]}")
