"""Scans, reductions, selection and sorting, for fields, ndarrays and NumPy arrays with one axis."""

from ._scan import PrefixSumExecutor, exclusive_scan, inclusive_scan, reduce, select
from ._sort import parallel_sort, sort

__all__ = ["PrefixSumExecutor", "exclusive_scan", "inclusive_scan", "parallel_sort", "reduce", "select", "sort"]
