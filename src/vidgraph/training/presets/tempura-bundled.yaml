# The checkpoint in the package.
epochs: 30
learning_rate: 0.001
weight_decay: 0.25
batch_rows: 384
video_rows: 256
noise: 0.3
mirror: true
favour_rare: 0.2
validation_share: 0.08
