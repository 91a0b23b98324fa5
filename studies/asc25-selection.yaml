title: "ASC25 selection round: pre-training and evaluating language models"
source: >-
  LZUOSS HPC team, Lanzhou University, “LzuOssHPC-2024-HPC”, a report on the ASC25 selection round
description: >-
  A student team trained GPT-2 and evaluated a small language model, each first in the plainest
  way and then up a ladder of optimisations. This study climbs the same ladders, adds a rung to
  each, and checks at every rung what became of the quality.

# An experiment's own keys are its quick scale: small models, the sample data, the telling rungs.
experiments:
  gpt2:
    title: Pre-training GPT-2
    description: >-
      The baseline is the write-up's: the Trainer in fp32 on padded rows, with a cosine schedule.
      Here the model is shrunk to two narrow layers, with a learning rate to suit.
    task: pretrain
    model: &gpt2
      name: openai-community/gpt2
      revision: 607a30d783dfa663caf39e06633721c8d4cfcd7e
      random_weights: true
      config: {n_layer: 2, n_embd: 64, n_head: 2}
    data: {path: sample/sentences.txt, limit: 480}
    epochs: 1
    batch_size: 16
    learning_rate: 4e-3
    weight_decay: 1e-4
    schedule: cosine
    warmup_ratio: 0.05
    held_out: 0.1
    eval_every: 7
    variants:
      baseline: {loop: trainer}
      accelerate: {loop: accelerate}
      bf16: {extends: accelerate, precision: bf16}
      two-processes: {extends: accelerate, processes: 2}
      packed: {extends: accelerate, packing: true}
    scales:
      published:
        description: >-
          The baseline is the write-up's: the Trainer in fp32 on padded rows, with a cosine
          schedule. The rows are the first 10,000 of a plain-text copy of BookCorpus; that they are
          the very rows of the original is not confirmed. The write-up's split had no seed, and this
          one has. Its best batch is 92 in the text and 96 in the table, so both are run.
        model: {<<: *gpt2, config: {}}
        data: {hub: rojagtap/bookcorpus, file: books_large_p1.txt, limit: 10000}
        epochs: 3
        batch_size: 32
        learning_rate: 2.5e-4
        eval_every: 50
        variants:
          baseline: {loop: trainer}
          accelerate: {loop: accelerate}
          fp16: {extends: accelerate, precision: fp16}
          bf16: {extends: accelerate, precision: bf16}
          two-processes: {extends: fp16, processes: 2}
          batch: {extends: two-processes, batch_size: {sweep: [92, 96]}}
          batch-96-bf16: {extends: batch-96, precision: bf16}
          packed: {extends: accelerate, packing: true}
          packed-bf16: {extends: packed, precision: bf16}

  mmmlu:
    title: Multiple choice, as the contest asks
    description: >-
      The baseline generates an answer to one question at a time, and takes its last character for
      the letter. Here the contest's prompt is put into English, and the model may write 8 tokens.
    task: evaluate
    model: &smollm
      name: HuggingFaceTB/SmolLM2-135M-Instruct
      revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
    data: {path: sample/questions.csv, limit: 16}
    prompt: "Question: {question}\nA) {A}\nB) {B}\nC) {C}\nD) {D}\nGive the answer (one letter only): "
    scoring: generate
    extractor: last_character
    max_new_tokens: 8
    variants:
      baseline: {batch_size: 1}
      batched: {batch_size: 16}
      one-pass: {extends: batched, scoring: letter}
    scales:
      published:
        description: >-
          The baseline generates up to 512 tokens for one question at a time, and takes the last
          character for the letter. The write-up calls it fp32, but its code loads the checkpoint's
          own bf16; here each precision is what its name says.
        model: &qwen
          name: Qwen/Qwen2.5-0.5B
          revision: 060db6499f32faf8b98477b0a26969ef7d8b9987
        data: &mmmlu
          hub: openai/MMMLU
          revision: 325a01dc3e173cac1578df94120499aaca2e2504
          file: test/mmlu_ZH-CN.csv
          where: {Subject: moral_scenarios}
          limit: 100
        prompt: "问题: {question}\nA) {A}\nB) {B}\nC) {C}\nD) {D}\n请你给出答案（只输出一个字母）: "
        max_new_tokens: 512
        variants:
          baseline: {batch_size: 1}
          pipeline: {extends: baseline, api: pipeline}
          batched: {extends: pipeline, batch_size: 100}
          bf16: {extends: batched, precision: bf16}
          fp16: {extends: batched, precision: fp16}
          fp16-generate: {extends: fp16, api: generate}
          two-devices: {extends: fp16-generate, devices: 2}
          flash: {extends: fp16-generate, attention: flash_attention_2}
          4-bit: {extends: fp16-generate, quantization: fp4}
          flash-4-bit: {extends: 4-bit, attention: flash_attention_2}
          8-bit: {extends: fp16-generate, quantization: int8}
          first-answer: {extends: batched, extractor: first_answer}
          one-pass: {extends: batched, scoring: letter}
          one-pass-bf16: {extends: one-pass, precision: bf16}

  by-text:
    title: Multiple choice, scored by the choices' text
    description: >-
      A small model that cannot name a letter may still know the answer. Scoring each choice's
      own words shows what it knows, and so gives quantisation something to lose.
    task: evaluate
    model: *smollm
    data: {path: sample/questions.csv, limit: 48}
    prompt: "Question: {question}\nAnswer:"
    scoring: text
    batch_size: 48
    variants:
      baseline: {}
      4-bit: {quantization: nf4}
    scales:
      published:
        model: *qwen
        data: *mmmlu
        prompt: "问题: {question}\n答案:"
        variants:
          baseline: {}
          bf16: {precision: bf16}
          4-bit: {extends: bf16, quantization: nf4}
          fp16: {precision: fp16}
          8-bit: {extends: fp16, quantization: int8}
