"""DETR inference on transformers' checkpoints. `source` and `spec` import no torch."""
