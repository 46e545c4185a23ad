"""What a careful PyTorch user would write in place of configs/fashion-mlp.yaml or fashion-lenet.yaml.

Usage: fashion_script.py mlp|lenet EPOCHS MODEL_FILE
"""

import copy
import gzip
import sys

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy


def read(name, header):
    with gzip.open(f"/usr/share/datasets/fashion-mnist/{name}-ubyte.gz") as file:
        return torch.from_numpy(np.frombuffer(file.read(), np.uint8, offset=header).copy())


def load(part):
    return read(f"{part}-images-idx3", 16).view(-1, 1, 28, 28), read(f"{part}-labels-idx1", 8).long()


def mlp():
    layers = [nn.Flatten(), nn.Linear(784, 512), nn.ReLU(), nn.Dropout(0.2), nn.Linear(512, 256), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(256, 10)), 1e-3, 128


def lenet():
    layers = [
        nn.Conv2d(1, 20, 5),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(20, 50, 5),
        nn.ReLU(),
        nn.MaxPool2d(2),
    ]
    layers += [nn.Flatten(), nn.Dropout(0.25), nn.Linear(800, 500), nn.ReLU(), nn.Dropout(0.25)]
    return nn.Sequential(*layers, nn.Linear(500, 10)).to(memory_format=torch.channels_last), 2e-3, 64


@torch.inference_mode()
def score(network, images, labels):
    logits = torch.cat([network.eval()(part / 255) for part in images.split(256)])
    return cross_entropy(logits, labels).item(), (logits.argmax(1) == labels).float().mean().item()


def main(name, epochs, path):
    images, labels = load("train")
    held_out, rows = torch.randperm(len(images)).split([3000, 57000])
    network, rate, batch = {"mlp": mlp, "lenet": lenet}[name]()
    optimizer = torch.optim.Adam(network.parameters(), rate, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * -(-len(rows) // batch))
    best_loss, best = np.inf, None
    for epoch in range(epochs):
        network.train()
        for chosen in rows[torch.randperm(len(rows))].split(batch):
            optimizer.zero_grad()
            cross_entropy(network(images[chosen] / 255), labels[chosen]).backward()
            optimizer.step()
            schedule.step()
        loss, accuracy = score(network, images[held_out], labels[held_out])
        print(epoch + 1, loss, accuracy)
        if loss < best_loss:
            best_loss, best = loss, copy.deepcopy(network.state_dict())
    network.load_state_dict(best)
    torch.save(best, path)
    print("test", *score(network, *load("t10k")))


if __name__ == "__main__":
    # Adam's averages decay into denormals, which would slow the later epochs.
    torch.set_flush_denormal(True)
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3])
