"""The `preprocess` job: users' files made into the few formats that the worker reads.

Each preparer writes its files into `folder` and returns facts about them for the run record.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from accelrepro.data import prompts
from accelrepro.data.corpus import read_documents, read_whole_text
from accelrepro.data.indexed import write_documents
from accelrepro.data.questions import Question, read_questions
from accelrepro.data.selection import Selection
from accelrepro.errors import UserError
from accelrepro.files import sha256_of, write_json_lines, write_text

_DOCUMENTS_AT_ONCE = 1000


@dataclass(frozen=True)
class Source:
    files: Sequence[Path]
    selection: Selection


Sources = Mapping[str, Source]
Facts = dict[str, Any]


def prepare_tokens(sources: Sources, folder: Path) -> Facts:
    data, tokenizer = sources["data"], _load_tokenizer(sources["tokenizer"].files[0].parent)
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


def prepare_questions(
    sources: Sources, folder: Path, template: str, preamble: str, shots: int, by_text: bool
) -> Facts:
    questions = read_questions(sources["data"].files, sources["data"].selection)
    by_subject: dict[str, list[Question]] = {}
    if shots:
        for example in read_questions(sources["examples"].files, sources["examples"].selection):
            by_subject.setdefault(example.subject, []).append(example)

    items, among_examples = [], 0
    for question in questions:
        examples = prompts.choose_examples(question, by_subject, shots)
        among_examples += any(
            (example.text, example.choices) == (question.text, question.choices)
            for example in examples
        )
        prompt = prompts.build_prompt(question, examples, template, preamble, by_text)
        gap = prompts.separator_after(prompt)
        items.append(
            {
                "prompt": prompt,
                "continuations": [gap + each for each in prompts.options_of(question, by_text)],
                "choices": question.choices,
                "answer": question.answer,
                "subject": question.subject,
            }
        )
    write_json_lines(folder / "questions.jsonl", items)
    return {
        "questions": len(items),
        "among_examples": among_examples,
        "sha256": sha256_of(folder / "questions.jsonl"),
    }


def prepare_text(sources: Sources, folder: Path, separator: str | None) -> Facts:
    text = read_whole_text(sources["data"].files, sources["data"].selection, separator)
    write_text(folder / "text.txt", text)
    return {"characters": len(text), "sha256": sha256_of(folder / "text.txt")}


def _load_tokenizer(folder: Path) -> Any:
    # tokenizer.json alone is not the whole story: the worker's AutoTokenizer may amend it.
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise UserError(f"{folder} has no tokenizer that transformers can load: {error}") from None
    if not tokenizer("text", add_special_tokens=False)["input_ids"]:
        raise UserError(f"{folder} has no tokenizer. Save one there with `save_pretrained`.")
    return tokenizer


PREPARERS: dict[str, Callable[..., Facts]] = {
    "tokens": prepare_tokens,
    "questions": prepare_questions,
    "text": prepare_text,
}
