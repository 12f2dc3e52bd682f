"""Times ti.algorithms beside NumPy on the CPU, or beside PyTorch on CUDA, and checks that the results agree."""

import argparse
import statistics
import time

import numpy as np

import lanewise as ti


def milliseconds(prepare, run, sync, repeats):
    """The median, after one run that compiles. `prepare` restores the input and is not timed."""
    times = []
    for _ in range(repeats + 1):
        prepare()
        sync()
        begin = time.perf_counter()
        run()
        sync()
        times.append((time.perf_counter() - begin) * 1e3)
    return statistics.median(times[1:])


def numpy_peer(terms, keys):
    sums, places = np.empty_like(terms), np.arange(keys.size, dtype=np.uint32)

    def sort():
        order = np.argsort(keys, kind="stable")
        return keys[order], places[order]

    return lambda: np.cumsum(terms, out=sums), sort, np.asarray


def torch_peer(terms, keys):
    import torch

    # PyTorch does not sort u32, so it gets the i32 keys that have the same order.
    terms, keys = torch.from_numpy(terms).cuda(), torch.from_numpy((keys ^ 1 << 31).view(np.int32)).cuda()
    sums = torch.empty_like(terms)
    return (
        lambda: torch.cumsum(terms, 0, dtype=torch.int32, out=sums),
        lambda: torch.sort(keys, stable=True),
        lambda tensor: tensor.cpu().numpy(),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    ti.init(getattr(ti, args.arch), enable_fallback=False)
    scan_bits, sort_bits, peer = (24, 24, numpy_peer) if args.arch == "cpu" else (27, 26, torch_peer)
    rng = np.random.default_rng(0)
    terms, keys = rng.integers(0, 9, 1 << scan_bits, np.int32), rng.integers(0, 1 << 32, 1 << sort_bits, np.uint32)
    peer_scan, peer_sort, to_numpy = peer(terms, keys)

    def compare(name, prepare, ours, theirs):
        ours = milliseconds(prepare, ours, ti.sync, args.repeats)
        theirs = milliseconds(lambda: None, theirs, ti.sync, args.repeats)
        print(f"{name:32} lanewise {ours:9.2f} ms    peer {theirs:9.2f} ms    {theirs / ours:5.2f}x")

    x, sums = ti.ndarray(ti.i32, terms.size), ti.ndarray(ti.i32, terms.size)
    x.from_numpy(terms)
    compare(f"scan of 2^{scan_bits} i32", lambda: None, lambda: ti.algorithms.inclusive_scan(x, sums), peer_scan)
    np.testing.assert_array_equal(sums.to_numpy(), to_numpy(peer_scan()))

    sorted_keys, places = ti.ndarray(ti.u32, keys.size), ti.ndarray(ti.u32, keys.size)

    def refill():
        sorted_keys.from_numpy(keys)
        places.from_numpy(np.arange(keys.size, dtype=np.uint32))

    compare(f"sort of 2^{sort_bits} u32 pairs", refill, lambda: ti.algorithms.sort(sorted_keys, places), peer_sort)
    np.testing.assert_array_equal(places.to_numpy(), to_numpy(peer_sort()[1]))


if __name__ == "__main__":
    main()
