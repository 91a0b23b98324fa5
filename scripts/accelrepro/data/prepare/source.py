"""What a preparer is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from accelrepro.data.selection import Selection
from accelrepro.errors import UserError


@dataclass(frozen=True)
class Source:
    files: Sequence[Path]
    selection: Selection
    root: Path | None = None  # of class folders


Sources = Mapping[str, Source]
Facts = dict[str, Any]


def load_tokenizer(sources: Sources) -> Any:
    # tokenizer.json alone is not the whole story: the worker's AutoTokenizer may amend it.
    from transformers import AutoTokenizer

    folder = sources["tokenizer"].files[0].parent
    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise UserError(f"{folder} has no tokenizer that transformers can load: {error}") from None
    if not tokenizer("text", add_special_tokens=False)["input_ids"]:
        raise UserError(f"{folder} has no tokenizer. Save one there with `save_pretrained`.")
    return tokenizer
