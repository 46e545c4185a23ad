"""What a careful PyTorch user would write for a frozen DINOv2: it runs once for each photo, in bfloat16.

Usage: dinov2_script.py FOLDER EPOCHS, for the folders train, validation and test with one for each class.
"""

import copy
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.nn.functional import cross_entropy
from transformers import AutoModel

NAME, BATCH, PHOTOS_AT_ONCE = "facebook/dinov2-small", 32, 8
MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None] * 255


class Body(nn.Module):
    def __init__(self):
        super().__init__()
        self.model = AutoModel.from_pretrained(NAME)
        # The positions are interpolated once, and not for every batch.
        stem, blank = self.model.embeddings, torch.empty(1, 257, 384)
        positions = stem.interpolate_pos_encoding(blank, 224, 224).detach()
        stem.interpolate_pos_encoding = lambda *_: positions

    def forward(self, pixels):
        return self.model((pixels.permute(0, 3, 1, 2) - MEAN) / STD).pooler_output


def decoded(path):
    """The centre 224 pixels, with the shorter side at 256."""
    with Image.open(path) as image:
        image.draft("RGB", (512, 512))
        (width, height), half = image.size, min(image.size) * 224 / 256 / 2
        box = width / 2 - half, height / 2 - half, width / 2 + half, height / 2 + half
        return np.asarray(image.convert("RGB").resize((224, 224), Image.Resampling.BICUBIC, box))


def photos(paths):
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return np.stack(list(pool.map(decoded, paths)))


@torch.no_grad()
def vectors(body, folder, classes):
    paths = sorted(folder.glob("*/*"))
    with torch.autocast("cpu", torch.bfloat16):
        parts = [body(part).float() for part in torch.from_numpy(photos(paths)).split(PHOTOS_AT_ONCE)]
    return torch.cat(parts), torch.tensor([classes.index(path.parent.name) for path in paths])


def main(folder, epochs):
    body, classes = Body().eval(), sorted(each.name for each in (folder / "train").iterdir())
    train, validation, test = (
        vectors(body, folder / name, classes) for name in ("train", "validation", "test")
    )
    head = nn.Sequential(nn.LayerNorm(384), nn.Dropout(0.2), nn.Linear(384, len(classes)))
    for parameter in head[2].parameters():
        nn.init.zeros_(parameter)
    spared = {"params": [each for each in head.parameters() if each.ndim == 1], "weight_decay": 0}
    optimizer = torch.optim.AdamW([{"params": [head[2].weight]}, spared], 1e-3, weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * -(-len(train[0]) // BATCH))
    best_loss, best = torch.inf, None
    for _ in range(epochs):
        head.train()
        for rows in torch.randperm(len(train[0])).split(BATCH):
            optimizer.zero_grad()
            cross_entropy(head(train[0][rows]), train[1][rows]).backward()
            optimizer.step()
            schedule.step()
        with torch.no_grad():
            if (loss := cross_entropy(head.eval()(validation[0]), validation[1])) < best_loss:
                best_loss, best = loss, copy.deepcopy(head.state_dict())
    head.load_state_dict(best)
    torch.save({"body": body.state_dict(), "head": best}, folder / "model.pt")
    accuracy = (head(test[0]).argmax(1) == test[1]).float().mean().item()
    (folder / "metrics.json").write_text(json.dumps({"test": {"accuracy": accuracy}}))


if __name__ == "__main__":
    torch.manual_seed(0)
    main(Path(sys.argv[1]), int(sys.argv[2]))
