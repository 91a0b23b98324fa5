title: A low-rank adapter on a frozen ResNet-50
source: >-
  Gao Huantang and Zheng Zhongping, an article on training “ResNet50 + LoRA” with IPEX on an Intel GPU
description: >-
  The authors add a low-rank branch to a frozen ResNet-50, and report that its errors on zebras,
  owls and mushrooms fall to zero. Their code tests on its training images and does not normalise
  them, so it is run here both as written and corrected. They used torchvision's first ImageNet
  weights; these are Microsoft's, on the Hub.

# An experiment's own keys are its quick scale: small models, the sample data, the telling rungs.
experiments:
  as-written:
    title: The adapter, as written
    description: >-
      The branch maps raw pixels to the 1,000 logits, and adapts no weight of the network. The test
      images are the training images.
    <<: &recipe
      task: classify
      model: {name: microsoft/resnet-50, revision: 34c2154c194f829b11125337b98c8f5f9965ff19}
      data: sample/drawings/train
      classes: {zebra: 340, owl: 24, mushroom: 947}
      adapter: pixel_branch
      lora_rank: 10
      normalize: false
      allow_tf32: true
      image_size: 128
      epochs: 4
      batch_size: 12
      learning_rate: 1e-3
      schedule: constant
      warmup_ratio: 0
      max_grad_norm: 0
      eval_every: 8
    test_data: sample/drawings/train
    variants:
      baseline: {}
      cached-features: {cache_features: true}
    scales:
      published:
        <<: &published
          data: {location: zebra-owl-mushroom, file: train}
          image_size: 224
          epochs: 101  # its "100 epochs" count from 0 to 100
          batch_size: 60
          learning_rate: 1e-4
          eval_every: 40
        test_data: {location: zebra-owl-mushroom, file: train}
        variants:
          baseline: {}
          cached-images: {cache_images: true}
          channels-last: {extends: cached-images, channels_last: true}
          bf16: {extends: channels-last, precision: bf16}
          compiled: {extends: bf16, compile: true}
          cached-features: {extends: cached-images, cache_features: true}

  corrected:
    title: The adapter, corrected
    description: >-
      The same training, with the images normalised as the network expects, and tested on images
      that it has not seen. One variant leaves the normalising out again, as the authors did;
      another puts real LoRA on the network's own convolutions.
    <<: *recipe
    test_data: sample/drawings/val
    normalize: true
    variants:
      baseline: {cache_features: true}
      unnormalised: {extends: baseline, normalize: false}
      lora: {adapter: lora}
    scales:
      published:
        <<: *published
        test_data: {location: zebra-owl-mushroom, file: val}
