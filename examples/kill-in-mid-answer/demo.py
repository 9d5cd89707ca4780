"""Kills Turnkeeper while the starter model is answering, starts it again, and shows the stream.

It works in a temporary home, so it leaves your own conversations and servers alone.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from turnkeeper import Client

QUESTION = "Name the planets in order, in one sentence."


def start(home: Path) -> subprocess.Popen[bytes]:
    """Run `turnkeeper up`, and return once it serves."""
    (endpoints := home / "endpoints.json").unlink(missing_ok=True)
    command = [sys.executable, "-m", "turnkeeper", "up", "--port", "0"]
    with (log := home / "demo.log").open("wb") as output:
        up = subprocess.Popen(command, cwd=home, stdout=output, stderr=output)
    while not endpoints.exists():
        if up.poll() is not None:
            sys.exit(log.read_text())
        time.sleep(0.1)
    return up


def main(home: Path) -> None:
    os.environ["TURNKEEPER_HOME"] = str(home)
    up, killed = start(home), False
    try:
        with Client() as client:
            alice = client.conversation("alice")
            print(f"you:   {QUESTION}\nagent: ", end="", flush=True)
            for event in alice.stream(alice.send(QUESTION)):
                if event.type == "delta":
                    print(event.text, end="", flush=True)
                    if not killed and len(event.draft.split()) >= 6:
                        up.kill()
                        up.wait()
                        print("\n-- kill -9 takes down the gateway, the workers and both servers")
                        up, killed = start(home), True
                        print("-- turnkeeper up runs again, and the message is not sent again")
                elif event.type == "reset":
                    print("-- the same stream withdraws the half answer, and goes on")
                    print("agent: ", end="", flush=True)
            [message] = alice.history().messages
            print(f"\n-- {message.state}, in {len(message.turns)} Turn")
    finally:
        up.terminate()
        up.wait()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
