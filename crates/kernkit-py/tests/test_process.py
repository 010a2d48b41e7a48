"""Imports, threads and forks."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support import assert_equal, integers, run_python

import kernkit

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def test_it_imports_no_framework_by_itself() -> None:
    printed = run_python("""
        import sys, kernkit
        print("numpy" in sys.modules)
        import numpy as np
        print(kernkit.gemm("a@a", a=np.ones(3, np.float32)), "torch" in sys.modules)
    """)
    assert printed.split() == ["False", "3.0", "False"]


def test_the_first_call_may_be_a_compiled_one() -> None:
    printed = run_python("""
        import kernkit, torch
        square = torch.compile(lambda a: kernkit.gemm("a@a", a=a), backend="eager", fullgraph=True)
        print(square(torch.ones(3)).item())
    """)
    assert printed.split() == ["3.0"]


def test_threads_share_kernels(device: str) -> None:
    def work(job: int) -> None:
        a, b = integers(1 + job, 8, device=device), integers(8, 8, device=device)
        assert_equal(kernkit.gemm(f"a@b + {job % 3 + 11}", a=a, b=b), a @ b + (job % 3 + 11))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(12)))


def test_other_threads_run_during_a_call() -> None:
    printed = run_python("""
        import sys, threading, kernkit, numpy as np
        a = np.ones((200, 200), np.float32)
        kernkit.gemm("a@a", a=a[:1, :1])
        # A thread now keeps the GIL until it gives it up.
        sys.setswitchinterval(1000)
        may_run, order = threading.Event(), []
        threading.Thread(target=lambda: (may_run.wait(), order.append("other"))).start()
        may_run.set()
        kernkit.gemm("a@a + 1", a=a)
        order.append("call")
        print(*order)
    """)
    assert printed.split() == ["other", "call"]


def test_a_child_works_whatever_its_parent_was_doing() -> None:
    a, is_done, newest = np.ones((8, 8), np.float16), threading.Event(), [0]

    def compile_kernels() -> None:
        while not is_done.is_set():
            newest[0] += 1
            kernkit.gemm(f"a@a + {newest[0]}", a=a)

    busy = threading.Thread(target=compile_kernels)
    busy.start()
    try:
        for _ in range(5):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                try:
                    # This is the kernel that the other thread was making.
                    result = kernkit.gemm(f"a@a + {newest[0]}", a=a)
                    os._exit(int(result[0, 0] != 8 + newest[0]))
                finally:
                    os._exit(2)
            assert os.waitpid(child, 0)[1] == 0
    finally:
        is_done.set()
        busy.join()


def test_a_data_loader_may_call_it(device: str) -> None:
    def square(batch: list[torch.Tensor]) -> tuple[torch.Tensor, np.ndarray]:
        return kernkit.gemm("a@a", a=batch[0]), kernkit.gemm("a@a", a=batch[0].numpy())

    items = list(integers(3, 8, 8, dtype=torch.half))
    kernkit.warm("a@b", range(1, 4), a=items[0].to(device), b=items[1].to(device))
    options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 60}
    loader = torch.utils.data.DataLoader(items, collate_fn=square, **options)
    for a, (tensor, array) in zip(items, loader, strict=True):
        assert_equal((tensor, torch.from_numpy(array)), (a @ a, a @ a))


@pytest.mark.gpu
def test_a_child_leaves_its_parents_context_alone() -> None:
    a = integers(8, 8, device="cuda")
    kernkit.gemm("a@a", a=a)
    if (child := os.fork()) == 0:
        try:
            kernkit.gemm("a@a", a=a)
        except RuntimeError as error:
            os._exit(int("`spawn`" not in str(error)))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert_equal(kernkit.gemm("a@a", a=a), a @ a)


@pytest.mark.gpu
def test_a_child_simulates_if_only_pytorch_had_the_gpu() -> None:
    printed = run_python("""
        import os, kernkit, numpy as np, torch
        torch.ones(1, device="cuda")
        if os.fork() == 0:
            print(kernkit.gemm("a@a", a=np.ones(3, np.float32)), flush=True)
            os._exit(0)
        os.wait()
    """)
    assert printed.split() == ["3.0"]
