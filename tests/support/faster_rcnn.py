"""A tiny Faster R-CNN, trained for a few seconds to find red and blue blocks."""

import numpy as np

CLASS_NAMES = ("person", "dog")
COLOURS = ((230, 40, 40), (40, 60, 230))
WIDTH, HEIGHT = 160, 120

_SHARED = {
    "MODEL.DEVICE": "cpu",
    "MODEL.WEIGHTS": "",
    "MODEL.PIXEL_STD": [57.0, 57.0, 57.0],
    "MODEL.BACKBONE.FREEZE_AT": 0,
    "MODEL.RESNETS.NORM": "BN",
    "MODEL.RESNETS.STEM_OUT_CHANNELS": 8,
    "MODEL.ANCHOR_GENERATOR.SIZES": [[32]],
    "MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS": [[1.0]],
    "MODEL.RPN.POST_NMS_TOPK_TRAIN": 24,
    "MODEL.RPN.POST_NMS_TOPK_TEST": 24,
    "MODEL.ROI_HEADS.NUM_CLASSES": len(CLASS_NAMES),
    "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": 16,
    "MODEL.ROI_HEADS.POSITIVE_FRACTION": 0.5,
    "MODEL.ROI_HEADS.SCORE_THRESH_TEST": 0.5,
    "MODEL.ROI_HEADS.NMS_THRESH_TEST": 0.3,
    "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION": 4,
    "MODEL.RESNETS.WIDTH_PER_GROUP": 4,
    "MODEL.RESNETS.RES2_OUT_CHANNELS": 8,
    "MODEL.FPN.OUT_CHANNELS": 16,
    "MODEL.ROI_BOX_HEAD.FC_DIM": 48,
    "INPUT.MIN_SIZE_TEST": 90,
}


def draw(boxes_xyxy, seed):
    rgb = np.random.default_rng(seed).integers(90, 130, (HEIGHT, WIDTH, 3), np.uint8)
    for (x1, y1, x2, y2), colour in zip(np.asarray(boxes_xyxy, int), COLOURS, strict=True):
        rgb[y1:y2, x1:x2] = colour
    return rgb


def scene(seed):
    """A picture with one block of each class, side by side in either order, and their boxes."""
    rng = np.random.default_rng(seed)
    corners = rng.integers((0, 0), (30, 65), (2, 2)) + rng.permutation([[0, 0], [80, 0]])
    boxes = np.concatenate([corners, corners + rng.integers(36, 50, (2, 2))], axis=1)
    return draw(boxes, seed), boxes.astype(np.float32)


def train(backbone, folder, steps=120):
    """Write `config.yaml` and `model_final.pth` as detectron2's trainer does; return the config."""
    import torch
    from detectron2 import model_zoo
    from detectron2.checkpoint import DetectionCheckpointer
    from detectron2.data.transforms import ResizeShortestEdge
    from detectron2.modeling import build_model
    from detectron2.structures import Boxes, Instances
    from detectron2.utils.events import EventStorage

    cfg = model_zoo.get_config(f"COCO-Detection/faster_rcnn_R_50_{backbone}_1x.yaml")
    cfg.merge_from_list([item for pair in _SHARED.items() for item in pair])
    cfg.DATASETS.TRAIN = cfg.DATASETS.TEST = ()
    torch.manual_seed(0)
    model = build_model(cfg)
    for name, parameter in model.named_parameters():
        if name.endswith("conv3.norm.weight"):
            parameter.data.fill_(0.1)  # a deep network learns much faster from near the identity
    resize = ResizeShortestEdge(cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST)

    def example(seed):
        rgb, boxes = scene(seed)
        transform = resize.get_transform(rgb)
        bgr = transform.apply_image(rgb[:, :, ::-1])
        instances = Instances(
            bgr.shape[:2],
            gt_boxes=Boxes(torch.tensor(transform.apply_box(boxes))),
            gt_classes=torch.arange(2),
        )
        return {"image": torch.tensor(bgr).permute(2, 0, 1).float(), "instances": instances}

    optimiser = torch.optim.Adam(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, total_steps=steps)
    with EventStorage():
        for step in range(steps):
            optimiser.zero_grad()
            sum(model([example(1000 + 2 * step + i) for i in range(2)]).values()).backward()
            optimiser.step()
            schedule.step()
    DetectionCheckpointer(model, str(folder), optimizer=optimiser).save("model_final")
    (folder / "config.yaml").write_text(cfg.dump())
    cfg.MODEL.WEIGHTS = str(folder / "model_final.pth")
    return cfg
