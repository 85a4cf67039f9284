"""Finds I3D's weights, without importing torch."""

from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from vidgraph.models.files import describe_file, download, read_file
from vidgraph.models.hub import fetch_from_hub
from vidgraph.schemas.errors import UsageError

# The Kinetics model takes 8 frames at a stride of 8 in 30 fps video, with a short side of 256.
CLIP_FRAMES = 8
CLIP_SECONDS = 2.0
CLIP_SHORT_SIDE = 256

KINETICS_URL = "https://dl.fbaipublicfiles.com/pytorchvideo/model_zoo/kinetics/I3D_8x8_R50.pyth"
INFLATED_FROM = "timm/resnet50.a1_in1k"
_NAMES = {"kinetics": "kinetics", "i3d_r50": "kinetics", "inflated": "inflated"}
_CHOICES = (
    "`kinetics` (pytorchvideo's i3d_r50), `inflated` (an ImageNet ResNet-50 made 3D) or a file"
)


@dataclass(frozen=True, slots=True)
class I3dSource:
    filename: str
    data: bytes = field(repr=False)
    inflate: bool = False  # the file holds a 2D ResNet-50


def describe(name: str | None) -> str:
    """`kinetics`, `inflated`, or a file's digest."""
    source = _locate(name)
    return describe_file(source) if isinstance(source, Path) else source


def resolve(name: str | None) -> I3dSource:
    source = _locate(name)
    if find_spec("pytorchvideo") is None:
        raise UsageError("I3D needs pytorchvideo. Install it with: pip install 'vidgraph[i3d]'")
    if isinstance(source, Path):
        path = source
    elif source == "inflated":
        path = fetch_from_hub(INFLATED_FROM, "model.safetensors")
    else:
        path = download(KINETICS_URL)
    return I3dSource(path.name, read_file(path), inflate=source == "inflated")


def _locate(name: str | None) -> Path | str:
    if not name:
        raise UsageError(f"The features i3d and union_i3d need --i3d-weights: {_CHOICES}.")
    if known := _NAMES.get(name.strip().lower()):
        return known
    if (path := Path(name).expanduser()).is_file():
        return path
    raise UsageError(f"--i3d-weights {name} does not exist. It takes {_CHOICES}.")
