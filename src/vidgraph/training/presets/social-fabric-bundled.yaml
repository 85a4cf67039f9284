# The checkpoint in the package.
epochs: 50
proposer_epochs: 5
batch_rows: 256
video_rows: 96
mirror: true
refit: true
