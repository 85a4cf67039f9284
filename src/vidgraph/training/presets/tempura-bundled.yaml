# The checkpoint in the package.
validation_share: 0.2
folds: 2
specialists: [0, 2] # VidVRD, everyday
epochs: 40
batch_rows: 640
video_rows: 160
pair_rows: 16
picture_rows: 24
stretch_s: 0.4
favour_rare: 0.85
learning_rate: 0.002
weight_decay: 0.3
mirror: true
reverse: true
camera: 0.5
noise: 0.3
swap_classes: 0.06
architecture:
  members: 6
  smoothing_s: 1
  hidden: 320
  heads: 2
  feed_forward: 128
  norm: false
  skip_temporal: 0.7
  components: 2
  dropout: 0.2
