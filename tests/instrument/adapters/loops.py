"""Hand-written torch loops of many kinds, each recorded by itself. test_plain_loops.py runs this and judges them.

It runs in one process of its own, because importing torch takes seconds.
"""

import io
import itertools
import sys
import time
from pathlib import Path

import torch
from torch.utils.data import DataLoader, IterableDataset, TensorDataset
from tqdm import trange

import gpuwidget as gw
from gpuwidget.instrument import joining
from tests.instrument.sink import Sink

ROWS = torch.ones(42, 8)
"""Ten batches of four, and one of two."""
model = torch.nn.Linear(8, 1)


def loader(**options):
    return DataLoader(ROWS, 4, **options)


def sgd(module=model):
    return torch.optim.SGD(module.parameters(), 0.001)


def forward(batch):
    time.sleep(0.001)
    return model(batch).mean()


def train(batches, optimizer):
    model.train()
    for batch in batches:
        forward(batch).backward()
        optimizer.step()
        optimizer.zero_grad()


# These come first, while the process has no optimizer.


def inference():
    with torch.inference_mode():
        for batch in loader():
            forward(batch)


def updates_by_hand():
    for batch in loader():
        forward(batch).backward()
        model.weight.data -= 0.001 * model.weight.grad


def validation_under_no_grad():
    optimizer = sgd()
    for _ in range(2):
        train(loader(), optimizer)
        with torch.no_grad():
            for batch in loader():
                forward(batch)
                time.sleep(0.02)


def validation_in_eval_mode_within_an_epoch():
    optimizer = sgd()
    for step, batch in enumerate(loader()):
        train([batch], optimizer)
        if step % 5 == 4:
            model.eval()
            for other in loader():
                forward(other)
                time.sleep(0.02)
            model.train()


def validation_with_no_sign_that_is_broken_off():
    optimizer, validation = sgd(), loader()
    for _ in range(2):
        for batch in itertools.islice(validation, 5):
            with torch.no_grad():
                forward(batch)
        train(loader(), optimizer)


def no_loader():
    optimizer = sgd()
    for step in range(20):
        train([ROWS], optimizer)
        if step == 9:
            model.eval()
            time.sleep(0.5)


def accumulation():
    optimizer = sgd()
    for number, batch in enumerate(loader(), 1):
        forward(batch).backward()
        if number % 4 == 0 or number == 11:
            optimizer.step()


def accumulation_over_batches_fetched_at_once():
    optimizer, batches = sgd(), iter(loader())
    while burst := list(itertools.islice(batches, 4)):
        for batch in burst:
            forward(batch).backward()
        optimizer.step()


def gan():
    generator = torch.nn.Linear(8, 8)
    judge, forger = sgd(), sgd(generator)
    for batch in loader():
        generator.eval()
        fakes = generator(batch).detach()
        generator.train()
        (forward(batch) - forward(fakes)).backward()
        judge.step()
        forward(generator(batch)).backward()
        forger.step()


def gradient_scaler():
    optimizer, scaler = sgd(), torch.amp.GradScaler("cpu")
    for number, batch in enumerate(loader()):
        optimizer.zero_grad()
        scaler.scale(forward(batch) * (float("inf") if number == 3 else 1)).backward()
        scaler.step(optimizer)
        scaler.update()


def optimizer_that_calls_its_parent():
    class Logged(torch.optim.SGD):
        def step(self):
            super().step()

    sgd()
    train([ROWS] * 7, Logged(model.parameters(), 0.001))


def frozen_teacher():
    teacher, optimizer = torch.nn.Linear(8, 8), sgd()
    for batch in loader():
        teacher.eval()
        train([teacher(batch)], optimizer)


def resumed_by_skipping():
    optimizer, batches = sgd(), loader()
    next(iter(batches))
    for number, batch in enumerate(batches):
        if number >= 6:
            train([batch], optimizer)


def new_iterator_for_each_step():
    optimizer = sgd()
    for _ in range(6):
        train([next(iter(loader()))], optimizer)


def two_loaders_zipped():
    train((torch.cat(pair) for pair in zip(loader(), loader(), strict=False)), sgd())


def batches_of_every_shape():
    class Stream(IterableDataset):
        def __iter__(self):
            return ({"name": "a", "nested": [row, 1]} for row in ROWS)

    optimizer = sgd()
    for shaped in (
        DataLoader(Stream(), 4),
        DataLoader(TensorDataset(ROWS, ROWS), 4),
        DataLoader(["text"] * 42, 4),
        DataLoader(ROWS[:40], 4, collate_fn=lambda rows: torch.stack(rows).T),
        DataLoader(ROWS[:40], 4, collate_fn=list),
        DataLoader(ROWS, batch_sampler=[[0], [1, 2, 3]]),
    ):
        train((ROWS for _ in shaped), optimizer)


def bar_around_the_loop():
    optimizer, batches = sgd(), itertools.chain.from_iterable(itertools.repeat(loader(drop_last=True)))
    for _ in trange(30, file=io.StringIO(), mininterval=0):
        train([next(batches)], optimizer)
        time.sleep(0.02)


def tracked_training_with_untracked_validation():
    optimizer = sgd()
    for step, batch in enumerate(gw.track(loader(), "tokens", 10)):
        train([batch], optimizer)
        if step == 5:
            with torch.no_grad():
                for _ in loader():
                    time.sleep(0.03)


def counted_in_both_phases():
    optimizer = sgd()
    for batch in loader():
        train([batch], optimizer)
        time.sleep(0.006)
        gw.count(10, "tokens")
    with torch.no_grad():
        for _ in loader():
            time.sleep(0.006)
            gw.count(1, "tokens")


class SlowFile(io.BytesIO):
    def write(self, content):
        time.sleep(0.5 * (len(content) > 1000))
        return super().write(content)


def checkpoint():
    optimizer = sgd()
    for step, batch in enumerate(loader()):
        train([batch], optimizer)
        if step == 5:
            torch.save(torch.ones(1000), SlowFile())  # saves


class Slow(TensorDataset):
    def __getitem__(self, index):
        time.sleep(0.02)  # loads
        return ROWS[index]


def slow_dataset():
    train(DataLoader(Slow(ROWS), 4), sgd())


def slow_dataset_in_workers():
    train(DataLoader(Slow(ROWS), 4, num_workers=1), sgd())


def accelerate_with_accumulation_and_skipping():
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
    optimizer, batches = accelerator.prepare(sgd(), DataLoader(Slow(ROWS[:40]), 4))
    for batch in accelerator.skip_first_batches(batches, 4):
        with accelerator.accumulate(model):
            accelerator.backward(forward(batch))
            optimizer.step()


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in sys.argv[2:]:
        if "workers" in name:  # They need a real recording to report to.
            with gw.record(Path(sys.argv[1], f"{name}.parquet"), simulate="gpu"):
                globals()[name]()
            continue
        joining.join(sink := Sink(), text=True)
        globals()[name]()
        joining.leave(sink)
        sink.recording.save(Path(sys.argv[1], f"{name}.parquet"))
