"""A plain training script on cuda:0 with no code of gpuwidget's: `python training.py healthy|loader|checkpoint`."""

import sys
import time

import torch

FAULT, SECONDS = sys.argv[1], 15


class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 1_000_000

    def __getitem__(self, index):
        if FAULT == "loader":
            time.sleep(0.02)  # loader
        return torch.zeros(8)


class SlowDisk:
    def write(self, content):
        time.sleep(2 * (len(content) > 1000))
        return len(content)

    def flush(self):
        pass


layers = [torch.nn.Linear(4096, 4096) for _ in range(8)]
model = torch.nn.Sequential(*layers).cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.01)
inputs = torch.ones(4096, 4096, device="cuda")
began = saved = time.monotonic()
for batch in torch.utils.data.DataLoader(Rows(), batch_size=16):
    loss = model(inputs + batch.cuda().sum()).mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    loss.item()
    if FAULT == "checkpoint" and time.monotonic() - saved > 2:
        torch.save(torch.zeros(10_000), SlowDisk())  # checkpoint
        saved = time.monotonic()
    if time.monotonic() - began > SECONDS:
        break
