"""Running the manual's commands in a shell."""

import os
import subprocess
import sys

from tests.samples import ROOT


def run_commands(text):
    commands = f'trainer() {{ "{sys.executable}" -m trainer "$@"; }}; train() {{ trainer train "$@"; }}\n'
    subprocess.run(["sh", "-ec", commands + text], check=True, env=os.environ | {"PYTHONPATH": str(ROOT)})
