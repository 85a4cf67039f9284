"""Finds I3D's weights, without importing torch."""

# The Kinetics model takes 8 frames at a stride of 8 in 30 fps video, with a short side of 256.
CLIP_FRAMES = 8
CLIP_SECONDS = 2.0
CLIP_SHORT_SIDE = 256
