# The checkpoint in the package.
validation_share: 0.25
folds: 4
epochs: 60
proposer_epochs: 10
batch_rows: 512
video_rows: 110
pair_rows: 12
stretch_s: 0.2
learning_rate: 0.002
weight_decay: 0.3
mirror: true
reverse: true
camera: 0.5
noise: 0.3
swap_classes: 0.06
architecture:
  members: 8
  hidden: [288, 256]
  width: 128
