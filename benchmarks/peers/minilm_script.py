"""What a careful PyTorch user would write to tune MiniLM: bfloat16, batches of like length and fused AdamW.

Usage: minilm_script.py FOLDER EPOCHS, for train.csv, validation.csv and test.csv with a text and a label.
"""

import csv
import json
import sys
from pathlib import Path

import torch
from torch import nn
from torch.nn.functional import cross_entropy, normalize
from transformers import AutoModel, AutoTokenizer, get_cosine_schedule_with_warmup

NAME, BATCH = "sentence-transformers/all-MiniLM-L6-v2", 32


class Classifier(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.body = AutoModel.from_pretrained(NAME, add_pooling_layer=False)
        # Ours does not train the table of words either.
        self.body.embeddings.word_embeddings.requires_grad_(False)
        self.head = nn.Sequential(nn.LayerNorm(384), nn.Linear(384, classes))
        for parameter in self.head[1].parameters():
            nn.init.zeros_(parameter)

    def forward(self, ids):
        mask = ids > 0
        states = self.body(ids, mask.long()).last_hidden_state
        return self.head(normalize((states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)))


def read(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(zip(*list(csv.reader(file))[1:], strict=True))


def batches(ids, labels, size):
    """Rows of like length share a batch. The batches, and rows of one length, come in a random order."""
    groups = (torch.tensor(list(map(len, ids))) + torch.rand(len(ids))).argsort().split(size)
    for group in (groups[index] for index in torch.randperm(len(groups))):
        yield nn.utils.rnn.pad_sequence([ids[row] for row in group], batch_first=True), labels[group]


@torch.inference_mode()
@torch.autocast("cpu", torch.bfloat16)
def score(network, ids, labels):
    pairs = [(network.eval()(part).float(), truth) for part, truth in batches(ids, labels, 64)]
    logits, truth = map(torch.cat, zip(*pairs, strict=True))
    return cross_entropy(logits, truth, label_smoothing=0.05).item(), (
        logits.argmax(1) == truth
    ).float().mean()


def main(folder, epochs):
    tables = {name: read(folder / f"{name}.csv") for name in ("train", "validation", "test")}
    classes = {label: index for index, label in enumerate(sorted(set(tables["train"][1])))}
    tokenizer, splits = AutoTokenizer.from_pretrained(NAME), {}
    for name, (texts, labels) in tables.items():
        ids = tokenizer(list(texts), truncation=True, max_length=256)["input_ids"]
        splits[name] = list(map(torch.tensor, ids)), torch.tensor([classes[label] for label in labels])

    network = Classifier(len(classes))
    groups = [
        {"params": chosen, "lr": rate, "weight_decay": 0.01 * decays}
        for part, rate in ((network.body, 2e-4), (network.head, 2e-3))
        for decays in (False, True)
        if (
            chosen := [each for each in part.parameters() if each.requires_grad and (each.ndim > 1) == decays]
        )
    ]
    optimizer, steps = torch.optim.AdamW(groups, fused=True), epochs * -(-len(splits["train"][0]) // BATCH)
    schedule = get_cosine_schedule_with_warmup(optimizer, steps // 10, steps)
    best_loss, best = torch.inf, {}
    for _ in range(epochs):
        network.train()
        for ids, labels in batches(*splits["train"], BATCH):
            with torch.autocast("cpu", torch.bfloat16):
                loss = cross_entropy(network(ids), labels, label_smoothing=0.05)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        if (loss := score(network, *splits["validation"])[0]) < best_loss:
            best_loss = loss
            best.clear()
            best |= {
                name: each.detach().clone() for name, each in network.named_parameters() if each.requires_grad
            }
    network.load_state_dict(best, strict=False)
    torch.save(network.state_dict(), folder / "model.pt")
    accuracy = score(network, *splits["test"])[1].item()
    (folder / "metrics.json").write_text(json.dumps({"test": {"accuracy": accuracy}}))


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    main(Path(sys.argv[1]), int(sys.argv[2]))
