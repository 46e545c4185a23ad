"""Bad requests, the description, and a real server on the loopback address."""

import contextlib
import http.client
import importlib.util
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest
from fastapi.testclient import TestClient

import trainer
from tests.samples import ROOT, table_columns, table_config, write_table
from tests.serving.served import answered, refused
from trainer.serving import limits
from trainer.serving.answers import Answerer

ODD = "<script>alert(1)</script> [é](x)"
ROW = {"x": 1.5, ODD: 0.5, "shop": "north"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    config, columns = table_config(folder), table_columns()
    columns[ODD] = columns.pop("y")
    write_table(folder / "table.csv", columns)
    return trainer.train(config, out=folder / "run", threads=1).model_path


@pytest.fixture(scope="module")
def client(model):
    return TestClient(trainer.create_app(model))


def test_an_answer_is_that_of_predict(client, model):
    rows = [ROW, ROW | {"x": None, "unread": [1]}]
    expected = trainer.load(model).predict(rows)
    for name, column in expected.items():
        assert [column.dtype.type(row[name]) for row in answered(client, rows)] == list(column)
    assert answered(client, []) == []
    assert answered(client, [{" X": 1.5, ODD: 0.5, "Shop": "north"}]) == answered(client, [ROW])


@pytest.mark.parametrize(
    ("row", "column", "words"),
    [
        (ROW | {"x": "long"}, "x", "'long' is not a finite number"),
        (ROW | {ODD: [1]}, ODD, "must hold one value"),
        (ROW | {"shop": {}}, "shop", "must hold one value"),
        (ROW | {"x": 10**400}, "x", "is not a finite number"),
        ({"x": 1, ODD: 1, "shopp": "north"}, "shop", "is absent"),
        ("table.csv", None, "is not an object"),
    ],
)
def test_a_bad_row_is_named_with_its_column(client, row, column, words):
    for before in (0, 2, 200):
        found = refused(client, [*[ROW] * before, row])
        assert found[:2] == (before + 1, column) and words in found[2]


def test_a_path_is_no_list_of_rows(client, model):
    for body in (str(model.parent.parent / "table.csv"), ROW, 3):
        assert "Send a list of rows" in refused(client, body)[2]


def test_every_row_gets_an_answer_even_if_it_looks_like_a_total(client):
    rows = [ROW | {"x": str(x)} for x in range(20)] + [{"x": "190", ODD: 10, "shop": "Total"}]
    assert len(answered(client, [*rows, dict.fromkeys(ROW)])) == 22
    assert len(answered(client, rows)) == 21


@pytest.mark.parametrize(
    "body", [b"", b"[{", b"\xff\xfe", b'["\\ud800"]', b"[" * 202 + b"]" * 202, b"[" * 10**6]
)
def test_what_is_not_json_gets_400(client, body):
    assert client.post("/predict", content=body).status_code == 400


def test_a_file_saved_with_a_byte_order_mark_is_read(client):
    response = client.post("/predict", content=json.dumps([ROW]).encode("utf-8-sig"))
    assert response.json() == answered(client, [ROW])


def test_too_many_rows_are_refused(client):
    assert "may have 100,000 rows" in refused(client, [{}] * 100_001)[2]


def test_notes_come_in_a_header(client):
    notes = json.loads(client.post("/predict", json=[ROW | {ODD: None}]).headers["Trainer-Notes"])
    assert notes == [f"Missing values in '{ODD}', filled in from the training rows: 1."]
    assert "Trainer-Notes" not in client.post("/predict", json=[ROW]).headers


def test_the_description_knows_the_columns_and_keeps_them_text(client):
    description = client.get("/openapi.json").json()
    operation = description["paths"]["/predict"]["post"]
    request = operation["requestBody"]["content"]["application/json"]["schema"]
    assert set(request["items"]["required"]) == set(ROW)
    example = [{name: cell["examples"][0] for name, cell in request["items"]["properties"].items()}]
    jsonschema.validate(example, request)
    answer = operation["responses"]["200"]["content"]["application/json"]["schema"]
    jsonschema.validate(answered(client, example), answer)
    assert list(answer["items"]["properties"]) == list(answered(client, example)[0])
    assert not re.search(r'"(description|title|summary)": "[^"]*alert', json.dumps(description))
    page = client.get("/docs")
    assert "/openapi.json" in page.text and "alert" not in page.text


def test_a_slow_request_holds_up_neither_health_nor_others(model, monkeypatch):
    started, released, answer = threading.Event(), threading.Event(), Answerer.answer

    def slow(self, rows, *rest):
        if len(rows) == 2:
            started.set()
            assert released.wait(60)
        return answer(self, rows, *rest)

    monkeypatch.setattr(Answerer, "answer", slow)
    # Within this block, all requests share one event loop.
    with TestClient(trainer.create_app(model)) as client, ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(answered, client, [ROW, ROW])
        assert started.wait(60)
        assert client.get("/health").json() == {"status": "ok"}
        assert len(answered(client, [ROW])) == 1
        monkeypatch.setattr(limits, "WAITING_BYTES", len(json.dumps([ROW, ROW])))
        assert client.post("/predict", json=[ROW]).status_code == 503
        assert not waiting.done()
        released.set()
        assert len(waiting.result()) == 2
        assert len(answered(client, [ROW])) == 1


def test_a_taken_port_is_named(command, model):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        output = command("serve", model, "--port", port, status=2).output
    assert output.startswith(f"Cannot listen on port {port} of 127.0.0.1: ") and "--port" in output


def test_a_missing_extra_is_named(command, model, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *rest: name != "uvicorn" and find(name, *rest)
    )
    assert "needs the `serve` extra" in command("serve", model, status=2).output


def status_of(port, *parts):
    """Of the first answer to some raw bytes, or None if the server just hangs up."""
    with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
        with contextlib.suppress(ConnectionError):
            for part in parts:
                connection.sendall(part)
        with contextlib.suppress(ConnectionError):
            return int(connection.recv(12)[9:] or 0) or None


@pytest.mark.thorough
def test_the_command_listens_on_loopback_and_outlives_malformed_requests(model):
    arguments = [sys.executable, "-m", "trainer", "serve", model, "--port", "0", "--threads", "1"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, env=environment) as server:
        try:
            port = int(re.match(r"Serving at http://127\.0\.0\.1:(\d+),", server.stderr.readline())[1])
            post, megabyte = b"POST /predict HTTP/1.1\r\nHost: a\r\n", b"100000\r\n" + b" " * 2**20 + b"\r\n"
            assert status_of(port, post, b"Content-Length: 99999999999\r\n\r\n") == 413
            assert status_of(port, post, b"Transfer-Encoding: chunked\r\n\r\n", *[megabyte] * 17) == 413
            lying = b"Content-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n"
            assert status_of(port, post, lying, *[megabyte] * 17) in (400, 413)
            assert status_of(port, post, b"Content-Length: 3\r\n\r\n", json.dumps([ROW]).encode()) == 400
            assert status_of(port, post, b"Long: ", b"a" * 2**20) == 400
            assert status_of(port, b"\0\xff nonsense\r\n\r\n") == 400
            with socket.create_connection(("127.0.0.1", port)) as cut:
                cut.sendall(post + b"Content-Length: 50\r\n\r\n[{")

            def ask(x):
                with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
                    connection.request("POST", "/predict", json.dumps([ROW | {"x": x / 10}]))
                    return json.load(connection.getresponse())[0]["probability_on"]

            with ThreadPoolExecutor(32) as pool:
                answers = list(pool.map(ask, range(64)))
            expected = trainer.load(model).predict([ROW | {"x": x / 10} for x in range(64)])
            assert answers == pytest.approx(expected["probability_on"], rel=1e-5)
            server.send_signal(signal.SIGINT)
            assert server.communicate(timeout=60)[1] == "Stopped.\n" and server.returncode == 130
        finally:
            server.kill()
