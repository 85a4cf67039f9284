# The checkpoint in the package.
validation_share: 1
held_out_by: 2
epochs: 70
proposer_epochs: 10
batch_rows: 512
video_rows: 110
pair_rows: 12
stretch_s: 0.2
learning_rate: 0.002
weight_decay: 0.4
mirror: true
reverse: true
camera: 0.5
tripod: 0.15
noise: 0.3
swap_classes: 0.05
architecture:
  members: 6
  waves: 1
  hidden: [272]
  company: 64
  groups: 32
  width: 128
  mass: 4
  dropout: 0.3
