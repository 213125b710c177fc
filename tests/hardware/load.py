"""Puts a known load on cuda:0: `python load.py NAME`.

It prints the compute capability once CUDA is up, starts the load when it is sent a line, prints a line once the
load runs, and goes on until stdin closes.
"""

import select
import sys

import torch

ALLOCATION = 1 << 30


def allocation():
    held = torch.ones(ALLOCATION, dtype=torch.uint8, device="cuda")
    return lambda: (sys.stdin.readline(), held)


def one_thread():
    return lambda: torch.cuda._sleep(500_000_000)  # one thread spins for this many cycles


def matrix_product():
    left, right, product = (torch.randn(8192, 8192, dtype=torch.bfloat16, device="cuda") for _ in range(3))
    return lambda: [torch.matmul(left, right, out=product) for _ in range(20)]


def main(name):
    torch.ones(1, dtype=torch.uint8, device="cuda")  # the context and its first kernel take memory too
    torch.cuda.synchronize()
    sys.stdout.write(f"{torch.cuda.get_device_capability()[0]}\n")
    sys.stdout.flush()
    sys.stdin.readline()
    step = {load.__name__: load for load in (allocation, one_thread, matrix_product)}[name]()
    torch.cuda.synchronize()
    sys.stdout.write("running\n")
    sys.stdout.flush()
    while not select.select([sys.stdin], [], [], 0)[0]:
        step()
        torch.cuda.synchronize()


if __name__ == "__main__":
    main(sys.argv[1])
