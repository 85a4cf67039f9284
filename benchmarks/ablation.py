"""Trains each encoding, and TEMPURA without each of its units, and scores them on validation.

python benchmarks/ablation.py VIDVRD WORD_VECTORS FOLDER

Checkpoints that FOLDER already holds are not trained again.
"""

import argparse
from pathlib import Path

from vidgraph.models.catalog import find_checkpoint
from vidgraph.schemas.config import Config
from vidgraph.training.datasets import open_dataset
from vidgraph.training.recipe import load_recipe
from vidgraph.training.train import train

ENCODINGS = ("social-fabric", "average", "transformer", "netvlad", "netrvlad")
VARIANTS = [
    *(("social-fabric", name, {"encoding": name}) for name in ENCODINGS),
    ("tempura", "whole", {}),
    ("tempura", "no-ospu", {"ospu_layers": 0}),
    ("tempura", "no-mdu", {"memory_weight": 0}),
    ("tempura", "no-gmm", {"components": 0}),
]
SHORT = {
    # Encodings differ only in how they pool frames, so a batch keeps a pair's frames together.
    "social-fabric": {"epochs": 25, "proposer_epochs": 2, "stretch_s": 0.6},
    "tempura": {"epochs": 15, "favour_rare": 0},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("vidvrd", "word_vectors", "folder"):
        parser.add_argument(name)
    arguments = parser.parse_args()
    data, config = open_dataset(arguments.vidvrd), Config(word_vectors=arguments.word_vectors)
    for model, name, architecture in VARIANTS:
        path = Path(arguments.folder, f"{model}-{name}.safetensors")
        if not path.exists():
            changes = {"architecture": architecture | {"members": 1}, "held_out_by": None}
            changes["validation_share"] = 0.25
            train([data], path, load_recipe(model, "bundled", SHORT[model], changes), config=config)
        print(model, name, find_checkpoint(str(path)).info.training["validation"], flush=True)


if __name__ == "__main__":
    main()
