"""Requests a second that `trainer serve` answers for the penguins: python -m benchmarks.serving

It starts its own server on the loopback address. The clients run on the same cores, each with one connection
and one request at a time, and check every answer.
"""

import argparse
import asyncio
import csv
import json
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import trainer

ROOT = Path(__file__).parent.parent
HOST = "127.0.0.1"
MALFORMED = [b"[{", b"[" * 1000, b'[{"island": []}]', b"\xff", b'"penguins.csv"']


def request(body):
    return b"POST /predict HTTP/1.1\r\nHost: %s\r\nContent-Length: %d\r\n\r\n%s" % (
        HOST.encode(),
        len(body),
        body,
    )


def typed(cell):
    try:
        return float(cell)
    except ValueError:
        return None if cell in ("", "NA") else cell


def cases_of(model, rows_a_request):
    """Requests, each with the species that `predict` gives."""
    path = ROOT / "data/penguins.csv"
    with path.open(newline="") as file:
        rows = [{name: typed(cell) for name, cell in row.items()} for row in csv.DictReader(file)]
    species = trainer.load(model).predict(path, notes=trainer.data.Notes())["predicted_species"].tolist()
    spans = [slice(start, start + rows_a_request) for start in range(0, len(rows), rows_a_request)]
    return [(request(json.dumps(rows[span]).encode()), species[span]) for span in spans]


async def client(port, cases, first, until, latencies):
    """Returns how many answers were wrong. A case with no species must be refused."""
    reader, writer = await asyncio.open_connection(HOST, port)
    failures = 0
    while (started := time.perf_counter()) < until:
        message, expected = cases[(first := first + 1) % len(cases)]
        writer.write(message)
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        latencies.append(time.perf_counter() - started)
        if expected is None:
            failures += head[9:12] not in (b"400", b"422")
        else:
            failures += (
                head[9:12] != b"200" or [row["predicted_species"] for row in json.loads(body)] != expected
            )
    writer.close()
    return failures


async def measure(name, port, cases, clients, seconds):
    latencies, started = [], time.perf_counter()
    failures = await asyncio.gather(
        *(client(port, cases, 11 * index, started + seconds, latencies) for index in range(clients))
    )
    rate = len(latencies) / (time.perf_counter() - started)
    median, tail = np.percentile(latencies, [50, 99]) * 1000
    print(
        f"{name}: {rate:,.0f} requests a second, {sum(failures)} of {len(latencies):,} failed, "
        f"median {median:.1f} ms, 99th percentile {tail:.1f} ms"
    )
    return sum(failures)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--rows", type=int, default=1, help="in each request")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        model = trainer.train(
            ROOT / "configs/penguins.yaml", out=folder, observer=trainer.Observer()
        ).model_path
        cases = cases_of(model, options.rows)
        command = [sys.executable, "-m", "trainer", "serve", model, "--host", HOST, "--port", "0"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=ROOT) as server:
            try:
                port = int(re.search(r":(\d+),", server.stderr.readline())[1])
                malformed = [(request(body), None) for body in MALFORMED]
                failures = asyncio.run(measure("malformed", port, malformed, options.clients, 0.5))
                failures += asyncio.run(measure("valid", port, cases, options.clients, options.seconds))
            finally:
                server.send_signal(signal.SIGTERM)
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
