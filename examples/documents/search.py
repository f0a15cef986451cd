"""Search the text files that a group may read. Each subfolder belongs to one group.

pip install gdsembed pylate
python search.py FOLDER GROUP "a question"
"""

import hashlib
import sys
import textwrap
from pathlib import Path

import gdsembed
from pylate import models

folder, group, question = Path(sys.argv[1]), sys.argv[2], sys.argv[3]
model = models.ColBERT("colbert-ir/colbertv2.0")
engine = gdsembed.open(folder / ".store", create=True)

paths = folder.glob("*/*.txt")
files = {str(path.relative_to(folder)): path.read_text("utf-8-sig") for path in paths}
engine.delete(where={"file": {"$nin": list(files)}})
for name, text in files.items():
    about = {"file": name, "digest": hashlib.sha256(text.encode()).hexdigest()}
    if engine.count(about):
        continue  # the file has not changed
    passages = [p for part in text.split("\n\n") for p in textwrap.wrap(part, 500)]
    about["group"] = Path(name).parts[0]
    engine.put(
        [f"{name}#{number}" for number in range(len(passages))],
        model.encode(passages, is_query=False) if passages else [],
        metadata=[about | {"text": passage} for passage in passages],
        replace={"file": name},  # the file's old passages go in the same commit
    )

query = model.encode(question, is_query=True)
readable = {"group": {"$in": [group, "everyone"]}}
hits = engine.search(query, 5, where=readable, group_by="file", metadata=True)
# ColBERT puts two marks before a text's words, and leaves out a passage's punctuation.
words = query[2 : 2 + len(model.tokenizer.tokenize(question))]
for (id, score), about in zip(hits, hits.metadata or [], strict=True):
    text = about["text"]
    tokens = model.tokenizer(text, return_offsets_mapping=True)
    pairs = zip(tokens["input_ids"], tokens["offset_mapping"], strict=True)
    spans = [(0, 0)] + [span for token, span in pairs if token not in model.skiplist]
    found = engine.explain(words, id)
    matched = {spans[token] for token in found.tokens[found.similarities > 0.5]}
    for start, end in sorted(matched - {(0, 0)}, reverse=True):
        text = f"{text[:start]}[{text[start:end]}]{text[end:]}"
    print(f"{score:.1f} {about['file']}: {text.replace('][', '')}")
