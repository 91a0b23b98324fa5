"""Questions for `evaluate`, each with its whole prompt and the continuations to score."""

from pathlib import Path

from accelrepro.data import prompts
from accelrepro.data.prepare.source import Facts, Sources
from accelrepro.data.questions import Question, read_questions
from accelrepro.files import sha256_of, write_json_lines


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
