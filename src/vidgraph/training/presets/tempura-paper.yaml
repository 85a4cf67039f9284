# Nag et al., CVPR 2023, with the sizes of its code for SGDet. Give GloVe as --word-vectors.
features: [visual, union]
union_grid: 7
epochs: 10
min_steps: 0
learning_rate: 0.00001
schedule: plateau
weight_decay: 0.01
batch_rows: 1 # one video
shuffle_rows: 0
video_rows: 1024
noise: 0.5 # stands in for a detector's wrong labels, which the OSPU learns to correct
mixup: false
swap_classes: 0
far_pairs: 0
architecture:
  context: false
  layout: false
  class_size: 200
  part_size: 512
  union_channels: 256
  masks: true
  hidden: 0
  heads: 8
  feed_forward: 2048
  spatial_layers: 1
  temporal_layers: 3
  ospu_layers: 3
  ospu_boxes: 600
  ospu_position_size: 128
  ospu_feed_forward: 1024
  memory_weight: 0.5
  components: 4
  class_dropout: 0
  share_parts: false
