"""Every rank of a torchrun job runs these tests. tests/parity/test_torch_jobs.py starts it."""

import datetime
import gc
import shutil
import tempfile
from pathlib import Path

import pytest
import torch.distributed as dist


@pytest.fixture(scope="session", autouse=True)
def process_group():
    dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=120))
    yield
    gc.collect()  # A DistributedDataParallel that outlives the group can hang as it frees that.
    dist.destroy_process_group()


@pytest.fixture
def shared_folder():
    folders = [tempfile.mkdtemp() if dist.get_rank() == 0 else None]
    dist.broadcast_object_list(folders)
    yield Path(folders[0])
    dist.barrier()
    shutil.rmtree(folders[0], ignore_errors=True)
