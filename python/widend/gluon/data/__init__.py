"""Datasets, samplers of their indices, and the loader that makes batches of them."""

from widend.gluon.data import dataloader, dataset, sampler, vision
from widend.gluon.data.dataloader import DataLoader
from widend.gluon.data.dataset import ArrayDataset, Dataset, RecordFileDataset, SimpleDataset
from widend.gluon.data.sampler import (
    BatchSampler,
    FilterSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
)

__all__ = [
    "ArrayDataset",
    "BatchSampler",
    "DataLoader",
    "Dataset",
    "FilterSampler",
    "RandomSampler",
    "RecordFileDataset",
    "Sampler",
    "SequentialSampler",
    "SimpleDataset",
    "dataloader",
    "dataset",
    "sampler",
    "vision",
]
