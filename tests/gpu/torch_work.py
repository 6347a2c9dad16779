"""Trains a small network. Prints whether the loss fell, and the seconds for a step.

Usage: torch_work.py [SECONDS_TO_STAY]
"""

import sys
import time

import torch

STEPS = 300

torch.manual_seed(0)
layers = [torch.nn.Conv2d(3, 32, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.LazyLinear(10)]
model = torch.nn.Sequential(*layers).cuda()
images, labels = torch.randn(64, 3, 32, 32).cuda(), torch.randint(10, (64,)).cuda()
model(images)
optimiser = torch.optim.Adam(model.parameters())


def step():
    optimiser.zero_grad()
    loss = torch.nn.functional.cross_entropy(model(images), labels)
    loss.backward()
    optimiser.step()
    return loss.item()


first = step()
started = time.perf_counter()
last = [step() for _ in range(STEPS)][-1]
print(int(last < first), (time.perf_counter() - started) / STEPS)
time.sleep(float(sys.argv[1]) if sys.argv[1:] else 0)
