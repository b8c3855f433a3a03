"""An ordinary PyTorch DDP job. It knows nothing of rankwatch, and runs under torchrun as well.

    rankwatch run -n 4 examples/fashion_mnist_ddp.py

The data is Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research, 2017; MIT licence), as
Debian's package dataset-fashion-mnist installs it.
"""

import argparse
import gzip
import struct
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


def read_idx(path: Path) -> torch.Tensor:
    data = bytearray(gzip.decompress(path.read_bytes()))
    dimensions = data[3]
    shape = struct.unpack_from(f">{dimensions}I", data, 4)
    return torch.frombuffer(data, dtype=torch.uint8, offset=4 + 4 * dimensions).view(shape)


def load(folder: Path, part: str) -> TensorDataset:
    images = read_idx(folder / f"{part}-images-idx3-ubyte.gz")
    return TensorDataset(images, read_idx(folder / f"{part}-labels-idx1-ubyte.gz").long())


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--workers", type=int, default=0, help="data-loader processes per rank")
    arguments = parser.parse_args()
    if not arguments.data.is_dir():
        parser.error(f"{arguments.data} is missing: install dataset-fashion-mnist, or give --data")

    dist.init_process_group("gloo")
    torch.manual_seed(0)
    network = nn.Sequential(nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))
    model = DistributedDataParallel(network)
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
    train = load(arguments.data, "train")
    sampler: DistributedSampler[int] = DistributedSampler(train)
    loader = DataLoader(train, batch_size=64, sampler=sampler, num_workers=arguments.workers)

    for epoch in range(arguments.epochs):
        sampler.set_epoch(epoch)
        for step, (images, labels) in enumerate(loader):
            loss = nn.functional.cross_entropy(model(images / 255), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if dist.get_rank() == 0 and step % 50 == 0:
                print(f"epoch {epoch}  step {step}  loss {loss.item():.3f}")

    if dist.get_rank() == 0:
        images, labels = load(arguments.data, "t10k").tensors
        correct = network(images / 255).argmax(dim=1) == labels
        print(f"test accuracy {correct.float().mean():.3f}")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
