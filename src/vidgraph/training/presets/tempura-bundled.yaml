# The checkpoint in the package. Lists are for VidVRD and the everyday images.
validation_share: 1
held_out_by: 2
specialists: [6, 2]
repeats: [3, 1]
epochs: 24
batch_rows: 640
video_rows: 110
pair_rows: 12
picture_rows: 24
stretch_s: 0.4
favour_rare: 0.85
learning_rate: 0.002
weight_decay: 0.3
mirror: true
reverse: true
camera: 0.5
tripod: 0.15
noise: 0.3
swap_classes: 0.05
architecture:
  members: 8
  smoothing_s: 1
  waves: 2
  class_size: 32
  hidden: 256
  width: null
  heads: 1
  attention: 32
  feed_forward: 256
  temporal_feed_forward: 32
  norm: false
  skip_temporal: 0.7
  components: 2
  dropout: 0.3
