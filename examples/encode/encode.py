"""Encode a corpus and its queries into what `gdsbench pack` and `rerank` read.

Both inputs hold one "id<TAB>text" a line. The output folder gets:

    cls/N.npy, bow/N.npy, lengths/N.npy, ids.txt   documents, for pack
    queries/                                       for rerank --queries
    candidates.trec                                for rerank --candidates
"""

import argparse
import string
import sys
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from torch.nn.functional import normalize
from transformers import AutoModel, AutoTokenizer
from transformers.utils import cached_file

SHARD = 1024
BATCH = 16
DOCUMENT_TOKENS = 180
QUERY_TOKENS = 32
ID_HEADINGS = {"id", "_id", "docid", "doc_id", "docno", "pid", "qid", "query_id"}


class Encoder:
    """Gives each token a unit vector, by ColBERT's rules for a ColBERT checkpoint."""

    def __init__(self, name: str, device: str) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.model = AutoModel.from_pretrained(name).to(device).eval()
        self.colbert = "HF_ColBERT" in (self.model.config.architectures or [])
        if self.colbert:
            with safe_open(cached_file(name, "model.safetensors"), "pt") as weights:
                self.projection = weights.get_tensor("linear.weight").to(device)
            marks = self.tokenizer.convert_tokens_to_ids(list(string.punctuation))
            self.punctuation = torch.tensor(marks, device=device)

    def encode(self, texts: list[str], query: bool) -> list[torch.Tensor]:
        # Texts of like length share a batch, so little work goes into padding.
        order = sorted(range(len(texts)), key=lambda i: len(texts[i]))
        done: dict[int, torch.Tensor] = {}
        for start in range(0, len(order), BATCH):
            rows = order[start : start + BATCH]
            done.update(
                zip(rows, self.batch([texts[i] for i in rows], query), strict=True)
            )
        return [done[i] for i in range(len(texts))]

    @torch.inference_mode()
    def batch(self, texts: list[str], query: bool) -> list[torch.Tensor]:
        inputs = self.tokenizer(
            # The full stop keeps a place for ColBERT's query or document marker.
            [". " + text for text in texts] if self.colbert else texts,
            padding="max_length" if query else "longest",
            max_length=QUERY_TOKENS if query else DOCUMENT_TOKENS,
            truncation=True,
            return_tensors="pt",
        ).to(self.model.device)
        tokens, keep = inputs["input_ids"], inputs["attention_mask"].bool()
        if self.colbert:
            marker = "[unused0]" if query else "[unused1]"
            tokens[:, 1] = self.tokenizer.convert_tokens_to_ids(marker)
            if query:
                tokens[~keep] = self.tokenizer.mask_token_id
                keep = torch.ones_like(keep)
            else:
                keep &= ~torch.isin(tokens, self.punctuation)
        vectors = self.model(**inputs).last_hidden_state
        if self.colbert:
            vectors = vectors @ self.projection.T
        return [
            normalize(v[k], dim=1).cpu() for v, k in zip(vectors, keep, strict=True)
        ]


def read_tsv(path: Path) -> tuple[list[str], list[str]]:
    ids: list[str] = []
    texts: list[str] = []
    with path.open(encoding="utf-8-sig") as lines:
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            name, tab, text = line.partition("\t")
            if not tab or len(name.split()) != 1:
                sys.exit(f"{path}, line {number}: expected an id, a tab and the text")
            if not ids and name.strip().lower() in ID_HEADINGS:
                continue
            ids.append(name.strip())
            texts.append(text.strip())
    if not ids:
        sys.exit(f"{path} is empty")
    return ids, texts


def save(matrices: list[torch.Tensor], out: Path, pattern: str) -> torch.Tensor:
    """Write the three arrays. CLS, which is returned, is the mean of the tokens."""
    cls = normalize(torch.stack([m.mean(0) for m in matrices]), dim=1)
    arrays = {
        "cls": cls.half().numpy(),
        "bow": torch.cat(matrices).half().numpy(),
        "lengths": np.array([len(m) for m in matrices], np.int32),
    }
    for part, array in arrays.items():
        path = out / pattern.format(part)
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, array)
    return cls


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("corpus", type=Path)
    parser.add_argument("queries", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", default="colbert-ir/colbertv2.0")
    parser.add_argument("--depth", type=int, default=1000, help="candidates a query")
    args = parser.parse_args()
    if args.out.exists() and any(args.out.iterdir()):
        sys.exit(f"{args.out} is not empty: old shards would mix with the new ones")
    ids, texts = read_tsv(args.corpus)
    query_ids, query_texts = read_tsv(args.queries)
    encoder = Encoder(args.model, "cuda" if torch.cuda.is_available() else "cpu")

    queries = save(encoder.encode(query_texts, query=True), args.out, "queries/{}.npy")
    shards = []
    for number, start in enumerate(range(0, len(texts), SHARD)):
        matrices = encoder.encode(texts[start : start + SHARD], query=False)
        shards.append(save(matrices, args.out, f"{{}}/{number}.npy"))
        print(f"{start + len(matrices)} of {len(texts)} documents", file=sys.stderr)
    (args.out / "ids.txt").write_text("\n".join(ids) + "\n", "utf-8")
    (args.out / "queries/ids.txt").write_text("\n".join(query_ids) + "\n", "utf-8")

    # An exact search over CLS is the first stage. A large corpus would use FAISS.
    documents = torch.cat(shards)
    with (args.out / "candidates.trec").open("w", encoding="utf-8") as run:
        for name, vector in zip(query_ids, queries, strict=True):
            scores, rows = (documents @ vector).topk(min(args.depth, len(ids)))
            for rank, (score, row) in enumerate(zip(scores, rows, strict=True), 1):
                print(name, "Q0", ids[row], rank, f"{score:.6f}", "cls", file=run)


if __name__ == "__main__":
    main()
