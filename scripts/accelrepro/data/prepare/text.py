"""Tokenised documents for `pretrain`, and whole text for `perplexity`."""

import itertools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from accelrepro.data.corpus import read_documents, read_whole_text
from accelrepro.data.indexed import write_documents
from accelrepro.data.prepare.source import Facts, Sources, keep_tokenizer
from accelrepro.errors import UserError
from accelrepro.files import sha256_of, write_text

_DOCUMENTS_AT_ONCE = 1000


def prepare_tokens(sources: Sources, folder: Path) -> Facts:
    data, tokenizer = sources["data"], keep_tokenizer(sources, folder)
    dropped: Counter[str] = Counter()
    kept: Counter[str] = Counter()

    def tokenised() -> Iterator[list[int]]:
        texts = read_documents(data.files, data.selection, dropped)
        while batch := list(itertools.islice(texts, _DOCUMENTS_AT_ONCE)):
            for tokens in tokenizer(batch, verbose=False)["input_ids"]:
                if len(tokens) < 2:
                    dropped["one token, so nothing to predict"] += 1
                    continue
                kept.update(documents=1, tokens=len(tokens))
                yield tokens

    write_documents(folder / "tokens.bin", tokenised(), len(tokenizer))
    if kept["documents"] < 2:
        raise UserError(
            f"{data.files[0]} gives {kept['documents']} usable documents, and training needs one "
            "to learn from and one to hold out. A text file has one document a line."
        )
    return {**kept, "dropped": dict(dropped), "sha256": sha256_of(folder / "tokens.bin")}


def prepare_text(sources: Sources, folder: Path, separator: str | None) -> Facts:
    text = read_whole_text(sources["data"].files, sources["data"].selection, separator)
    write_text(folder / "text.txt", text)
    return {"characters": len(text), "sha256": sha256_of(folder / "text.txt")}
