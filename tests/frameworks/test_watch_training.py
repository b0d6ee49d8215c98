"""A training script under `cyclecheck watch` with no options, and its largest tensors."""

import socket

import pytest

from cyclecheck import Report
from tests.support import REPEATS, UNTRACED, cuts, python, run_code

HISTORY = []
SCRIPT = """\
import time
began = time.monotonic()
import torch

def train():
    model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 1))
    optimizer = torch.optim.Adam(model.parameters())
    losses, end = [], time.monotonic() + max(20, 3 * (time.monotonic() - began))
    while time.monotonic() < end:
        batch = torch.randn(128, 64)
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        losses.append({kept})
        with torch.set_grad_enabled({graph}):
            losses.append(model(batch).square().mean(){detach})
        time.sleep(0.02)

torch.set_num_threads(1)
train()
"""


def watch(folder, **parts):
    (folder / "train.py").write_text(SCRIPT.format(**parts))
    words = ["-m", "cyclecheck", "watch", "-o", "report.json", "train.py"]
    return python(*words, cwd=folder, env=UNTRACED), Report.load(folder / "report.json")


def test_losses_that_are_kept_in_a_local(tmp_path):
    done, report = watch(tmp_path, kept="loss", graph=True, detach="")
    assert (done.returncode, len(report.findings)) == (1, 1), done.stderr
    assert cuts(report) == ["local losses in train"]
    assert "added to at train.py:15" in done.stderr


@pytest.mark.parametrize("repeat", range(REPEATS))
def test_the_repaired_twin(tmp_path, repeat):
    done, _ = watch(tmp_path, kept="loss.item()", graph=False, detach=".item()")
    assert done.returncode == 0, done.stderr


RANKS = """\
import os, time
import torch
from torch import distributed

class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 10**6
    def __getitem__(self, index):
        return torch.randn(64)

def train():
    distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 512))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    outputs, end = [], time.monotonic() + 25
    for batch in torch.utils.data.DataLoader(Samples(), batch_size=32, num_workers=1):
        optimizer.zero_grad()
        output = model(batch)
        output.square().mean().backward()
        optimizer.step()
        outputs.append({kept})
        distributed.broadcast(is_over := torch.tensor(int(time.monotonic() > end)), 0)
        if is_over:
            break
        time.sleep(0.02)
    distributed.destroy_process_group()

train()
"""


def watch_ranks(folder, kept):
    (folder / "train.py").write_text(RANKS.format(kept=kept))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = ["--master-addr", "127.0.0.1", "--master-port", listener.getsockname()[1]]
    words = ["watch", "-o", "report.json", "torchrun", "--nproc-per-node", 2, *address, "train.py"]
    env = {**UNTRACED, "GLOO_SOCKET_IFNAME": "lo"}
    done = python("-m", "cyclecheck", *words, cwd=folder, env=env)
    return done, Report.load(folder / "report.json")


def test_two_ranks_under_torchrun(tmp_path):
    done, report = watch_ranks(tmp_path, "output.detach()")
    assert (done.returncode, cuts(report)) == (1, ["local outputs in train"]), done.stderr
    assert [len(finding._curves) for finding in report.findings] == [2], done.stderr


@pytest.mark.parametrize("repeat", range(REPEATS - 1))  # only when repeats are asked for
def test_the_repaired_twin_under_torchrun(tmp_path, repeat):
    done, _ = watch_ranks(tmp_path, "output.mean().item()")
    assert done.returncode == 0, done.stderr


def test_the_largest_holders_of_tensors():
    said = run_code("""
        import cyclecheck, torch
        MODEL = torch.nn.Sequential(*(torch.nn.Linear(500, 500, bias=False) for _ in range(4)))
        KEPT = [torch.ones(250_000) for _ in range(9)]
        KEPT += [tensor[:10] for tensor in KEPT]
        TEXT = bytes(50_000_000)
        for f in cyclecheck.largest_holders(tensors=True, min_bytes=100_000).findings:
            print(f._detail.expression, f.bytes, dict(f._detail.facts)["Bytes"])
    """)
    assert said.splitlines() == [
        "__main__.KEPT 9000000 9.0 MB on cpu",
        "__main__.MODEL._modules 4000000 4.0 MB on cpu",
    ]
