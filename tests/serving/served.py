"""Comparing what a server answers with what `trainer predict` writes."""

import base64
import io
import json
from pathlib import Path

from fastapi.testclient import TestClient
from PIL import Image

import trainer


def client_of(config):
    """A client of the trained model, and the model's path."""
    path = trainer.train(config, threads=1).model_path
    return TestClient(trainer.create_app(trainer.load(path, threads=1))), path


def written(command, *arguments):
    command(*arguments, "-o", "out.jsonl")
    return [json.loads(line) for line in Path("out.jsonl").read_text("utf-8").splitlines()]


def answered(client, rows, route="/predict"):
    response = client.post(route, json=rows)
    assert response.status_code == 200, response.text
    return response.json()


def refused(client, rows, route="/predict"):
    """The row, the column and the message."""
    response = client.post(route, json=rows)
    assert response.status_code == 422, response.text
    return response.json()["row"], response.json()["column"], response.json()["detail"]


def encoded(image, kind="PNG"):
    """A file, or a Pillow image."""
    if isinstance(image, Image.Image):
        image.save(buffer := io.BytesIO(), kind)
        return base64.b64encode(buffer.getvalue()).decode()
    return base64.b64encode(Path(image).read_bytes()).decode()


def answer_columns(client):
    answer = client.get("/openapi.json").json()["paths"]["/predict"]["post"]["responses"]["200"]
    return list(answer["content"]["application/json"]["schema"]["items"]["properties"])
