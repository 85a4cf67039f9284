# Chen et al., ICCV 2021. Give word2vec as --word-vectors.
features: [visual, union_i3d]
proposer_epochs: 20
epochs: 10
min_steps: 0
optimizer: sgd
learning_rate: 0.01
schedule: constant
weight_decay: 0
batch_rows: 128
shuffle_rows: 0
video_rows: 4096
noise: 0
mixup: false
swap_classes: 0
far_pairs: 0
architecture:
  context: false
  geometry: location
  masks: true
  class_size: 300
  hidden: []
  width: 512
  groups: 1
  primitives: 64
  mass: 25
  dropout: 0
  share_parts: false
  spans: proposal
