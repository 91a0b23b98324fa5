title: A first benchmark of this device
description: >-
  Five common workloads, each run first in its library's usual way and then with the kit's faster
  settings. Nothing is downloaded: the models start from random weights, and the tokenizer and the
  data are synthetic. At the published scale the models have their real sizes. At the quick scale
  they are tiny, and the figures show only that the device works.
repeats: 1  # starting a run takes about as long as its work

# Experiments run in this order. Their own keys are the quick scale, where the faster settings
# build on fp32, so that they also run on a device without bf16.
experiments:
  gpt2:
    title: Pre-training GPT-2
    description: >-
      The recipe of the ASC25 selection round, on sentences in a made-up language. The baseline is
      the Trainer in fp32 on padded rows.
    task: pretrain
    model:
      architecture: gpt2
      config: {n_layer: 2, n_embd: 64, n_head: 2, vocab_size: 2048, bos_token_id: 1, eos_token_id: 2}
    tokenizer: synthetic
    data: {synthetic: sentences, count: 1200}
    batch_size: 16
    learning_rate: 3e-3
    weight_decay: 1e-4
    dropout: 0  # in so short a run, other masks alone move the loss by more than the tolerance
    eval_every: 17
    variants:
      baseline: {loop: trainer}
      bf16: {extends: baseline, precision: bf16}
      fused: &fused-training
        {packing: true, skip_unused_logits: true, share_prefixes: true, fused_loss: true, fused_layers: true}
      graphs: {extends: fused, graphs: true}
    scales:
      published:
        model: {architecture: gpt2}
        data: {synthetic: sentences, count: 10000}
        epochs: 3
        batch_size: 32
        learning_rate: 2.5e-4
        dropout: null  # the model's own 0.1
        eval_every: 141
        variants:
          baseline: {loop: trainer}
          bf16: {extends: baseline, precision: bf16}
          packed: {extends: bf16, loop: accelerate, packing: true}
          fused: {<<: *fused-training, extends: packed}
          graphs: {extends: fused, graphs: true}
          padded-vocabulary: {extends: graphs, pad_vocabulary: true}

  decode:
    title: Decoding with Llama-2-7B's shape
    description: >-
      The baseline is the generate method of transformers, one prompt at a time. The weights are
      random, so quality is inconclusive; the perplexities still show whether the variants compute
      the same.
    task: generate
    model:
      architecture: llama-2-7b
      config: &tiny-llama
        vocab_size: 2048
        hidden_size: 128
        intermediate_size: 256
        num_hidden_layers: 2
        num_attention_heads: 4
        num_key_value_heads: 2
    prompt_length: 16
    prompt_count: 2
    max_new_tokens: 16
    fixed_length: true
    quality_tokens: 32
    variants:
      baseline: {}
      fused: &fused-decoding {static_cache: true, fused_layers: true}
      graphs: {extends: fused, graphs: true}
    scales:
      published:
        model: {architecture: llama-2-7b}
        precision: bf16
        prompt_length: 128
        prompt_count: 8
        max_new_tokens: 48
        variants:
          baseline: {}
          fused: *fused-decoding
          graphs: {extends: fused, graphs: true}
          batch-8: {extends: graphs, batch_size: 8}

  llama-1b:
    title: Saving a model for LoRA
    description: >-
      Random weights in TinyLlama's shape are saved with the tokenizer, so that the next experiment
      loads them from disk as it would a downloaded model.
    task: convert
    model: {architecture: tinyllama-1.1b, config: *tiny-llama}
    tokenizer: synthetic
    scales:
      published:
        model: {architecture: tinyllama-1.1b}
        weights_precision: bf16

  lora:
    title: LoRA on TinyLlama's shape
    description: >-
      LoRA on all seven projections, with loss on the answers only. The baseline is the Trainer
      with PEFT on padded rows.
    task: finetune
    model: {from: llama-1b/baseline}
    data: {synthetic: chats, count: 80}
    batch_size: 4
    learning_rate: 5e-3
    eval_every: 9
    sample_tokens: 8
    variants:
      baseline: {loop: trainer}
      fused: *fused-training
    scales:
      published:
        data: {synthetic: chats, count: 1280}
        precision: bf16
        batch_size: 16
        learning_rate: 2e-4
        eval_every: 24
        variants:
          baseline: {loop: trainer}
          fused: *fused-training
          graphs: {extends: fused, graphs: true}

  scoring:
    title: Multiple choice with the trained GPT-2
    description: >-
      The first experiment's baseline model chooses which of four phrases continues a sentence. It
      beats chance only if it learned the made-up language.
    task: evaluate
    model: {from: gpt2/baseline}
    data: {synthetic: questions, count: 400}
    prompt: "{question}"
    scoring: text
    batch_size: 64
    variants:
      baseline: {}
      fused: &fused-scoring {share_prefixes: true, fused_layers: true}
    scales:
      published:
        data: {synthetic: questions, count: 4000}
        batch_size: 256
        variants:
          baseline: {}
          bf16: {precision: bf16}
          fused: {<<: *fused-scoring, extends: bf16}

  resnet:
    title: Training ResNet-50
    description: >-
      All weights are trained from scratch to classify six noisy patterns. The baseline may use TF32
      in convolutions, which is PyTorch's default. Each image is decoded once, and that is included
      in the time.
    task: classify
    model:
      architecture: resnet-50
      config: {embedding_size: 16, hidden_sizes: [32, 64], depths: [1, 1]}
    data: {synthetic: images, count: 320}
    held_out: 0.2
    image_size: 32
    allow_tf32: true
    cache_images: true
    epochs: 3
    batch_size: 16
    learning_rate: 1e-2
    eval_every: 16
    variants:
      baseline: {}
      channels-last: {channels_last: true}
    scales:
      published:
        model: {architecture: resnet-50}
        data: {synthetic: images, count: 1280}
        image_size: 224
        epochs: 8
        batch_size: 64
        learning_rate: 5e-4
        eval_every: 32
        variants:
          baseline: {}
          bf16: {precision: bf16}
          channels-last: {extends: bf16, channels_last: true}

  # It comes last, as compiling is slow.
  low-bit:
    title: Compiled and quantised decoding
    description: >-
      Llama-2-7B's shape again, starting from the kit's own loop. A step reads every weight once, so
      its speed is limited by the memory bandwidth, and fewer bits raise that limit.
    task: generate
    model: {architecture: llama-2-7b, config: *tiny-llama}
    <<: *fused-decoding
    prompt_length: 16
    prompt_count: 2
    max_new_tokens: 16
    fixed_length: true
    quality_tokens: 32
    variants:
      baseline: {}
      int8wo: {quantization: int8wo}
    scales:
      published:
        model: {architecture: llama-2-7b}
        precision: bf16
        graphs: true
        prompt_length: 128
        prompt_count: 8
        max_new_tokens: 48
        variants:
          baseline: {}
          compiled: {compile: true}
          int8wo: {extends: compiled, quantization: int8wo}
          fp8: {extends: compiled, quantization: fp8}
          int4wo: {extends: compiled, quantization: int4wo}
