"""The C ABI, from C."""

import ctypes
import re
import subprocess
from pathlib import Path

from gdsembed import _abi, _errors

HEADER = Path(__file__).parents[1] / "capi/gdsembed.h"

PROGRAM = r"""
#include <stdio.h>
#include "gdsembed.h"

int main(void) {
	gds_call call = {.wait_ms = -1};
	gds_open(&call, "store", "{}");
	gds_handle engine = call.handle;
	gds_end(&call);

	int64_t numbers[] = {3, 999};
	for (int count = 1; count <= 2; count++) {
		call.wait_ms = -1;
		gds_ids ids = {{numbers, count * sizeof *numbers}};
		if (gds_read(&call, engine, &ids, GDS_READ_PACKED) == GDS_NOT_FOUND)
			puts(call.message);
		else
			printf("%d tokens\n", (int)call.bow->shape[0]);
		gds_end(&call);
	}
	printf("%zu %zu %zu", sizeof(gds_call), sizeof(gds_vectors), sizeof(gds_scoring));
}
"""


def test_a_c_program(tmp_path, engine, documents):
    (tmp_path / "main.c").write_text(PROGRAM)
    build = ["cc", "-Wall", "-Werror", f"-I{HEADER.parent}", "main.c", _abi.PATH]
    subprocess.check_call(build, cwd=tmp_path)
    printed = subprocess.check_output("./a.out", cwd=tmp_path, text=True)
    sizes = (ctypes.sizeof(kind) for kind in (_abi.Call, _abi.Vectors, _abi.Scoring))
    assert printed.splitlines() == [
        f"{len(documents[3])} tokens",
        "document 999: no such document",
        " ".join(map(str, sizes)),
    ]


def test_python_agrees_with_the_header():
    header = HEADER.read_text()
    declared = re.findall(r"^\w+ (gds_\w+)\(gds_call \*(.*?)\);", header, re.MULTILINE)
    counts = {name: len(arguments) for name, arguments in _abi.SIGNATURES.items()}
    assert {name: rest.count(",") for name, rest in declared} == counts
    statuses = re.findall(r"^\tGDS_(?!READ)(\w+),", header, re.MULTILINE)
    assert statuses[_abi.FIRST_ERROR :] == [name.upper() for name in _errors.BY_CLASS]
