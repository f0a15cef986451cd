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

	float token[16] = {1};
	int32_t one = 1;
	gds_vectors query = {.bow = {{token, sizeof token}, 16}, .lengths = {&one, sizeof one}};
	gds_ids first = {{numbers, sizeof *numbers}};
	gds_scoring scoring = {.top_k = 2};
	for (int way = 0; way < 8; way++) {
		gds_call started = {.wait_ms = -1};
		call.wait_ms = -1;
		gds_status status;
		switch (way) {
		case 0: status = gds_query(&call, engine, &query, "{\"top_k\": 2}", 0, &first, 0, 0); break;
		case 1: status = gds_search(&call, engine, &query, &scoring, 0, &first); break;
		case 2: status = gds_query(&call, engine, &query, "{}", 0, 0, &first, &query.lengths); break;
		case 3: status = gds_rerank(&call, engine, &query, &scoring, &first, &query.lengths); break;
		case 4:
			gds_prefetch(&started, engine, &query, &scoring);
			status = gds_prefetch_finish(&call, started.handle, &first);
			break;
		case 5: status = gds_query(&call, engine, &query, "{\"topk\": 2}", 0, 0, 0, 0); break;
		case 6: status = gds_query(&call, engine, &query, "{} {}", 0, 0, 0, 0); break;
		default: status = gds_query(&call, engine, &query, "{\"depth\": 2}", 0, 0, 0, 0);
		}
		const int64_t *found = call.ids.buffer.data;
		for (size_t i = 0; i < call.ids.buffer.bytes / sizeof *found; i++)
			printf("%d ", (int)found[i]);
		puts(status == GDS_INVALID ? "invalid" : status == GDS_OK ? "ok" : call.message);
		gds_end(&call);
		gds_end(&started);
	}
	printf("%zu %zu", sizeof(gds_call), sizeof(gds_vectors));
}
"""


def test_a_c_program(tmp_path, engine, documents):
    (tmp_path / "main.c").write_text(PROGRAM)
    build = ["cc", "-Wall", "-Werror", f"-I{HEADER.parent}", "main.c", _abi.PATH]
    subprocess.check_call(build, cwd=tmp_path)
    printed = subprocess.check_output("./a.out", cwd=tmp_path, text=True)
    sizes = (ctypes.sizeof(kind) for kind in (_abi.Call, _abi.Vectors))
    best, second = engine.search([[1] + [0] * 15], 2, exclude=3).ids
    assert printed.splitlines() == [
        f"{len(documents[3])} tokens",
        "document 999: no such document",
        *[f"{best} {second} ok"] * 2,
        *["3 ok"] * 3,
        *["invalid"] * 3,
        " ".join(map(str, sizes)),
    ]


def test_python_agrees_with_the_header():
    header = HEADER.read_text()
    declared = re.findall(r"^\w+ (gds_\w+)\(gds_call \*(.*?)\);", header, re.MULTILINE)
    counts = {name: len(arguments) for name, arguments in _abi.SIGNATURES.items()}
    not_through_ctypes = "gds_query", "gds_search", "gds_rerank", "gds_prefetch"
    not_through_ctypes += "gds_put", "gds_write"
    declared = [pair for pair in declared if pair[0] not in not_through_ctypes]
    assert {name: rest.count(",") for name, rest in declared} == counts
    statuses = re.findall(r"^\tGDS_(?!READ)(\w+),", header, re.MULTILINE)
    assert statuses[_abi.FIRST_ERROR :] == [name.upper() for name in _errors.BY_CLASS]
