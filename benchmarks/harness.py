"""Run jobs in fresh one-thread processes, and keep their results so that a run can resume."""

import argparse
import multiprocessing
import os
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd
import torch
from threadpoolctl import threadpool_limits

RESULTS = Path(__file__).with_name("results")


def parser(description):
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--data", type=Path, default=Path("data"), help="the data folder")
    options.add_argument("--out", type=Path, default=RESULTS, help="the results folder")
    return options


def usage():
    """CPU seconds of this process and its children, and its own peak megabytes."""
    own, children = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    seconds = time.process_time() + children.ru_utime + children.ru_stime
    return seconds, own.ru_maxrss / 1024


def measured(work):
    """The result of `work()`, its CPU seconds, and what it added to peak memory."""
    seconds_before, memory_before = usage()
    result = work()
    seconds, memory = usage()
    return result, {"seconds": seconds - seconds_before, "peak_mb": memory - memory_before}


def _on_one_thread(job, arguments):
    os.environ["OMP_NUM_THREADS"] = "1"  # for processes that the job starts
    torch.set_num_threads(1)
    with threadpool_limits(1):
        return job(**arguments)


def run(path, job, keys, **shared):
    """Append `job(**key, **shared)` to the CSV file at `path` for each key that it lacks."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for key in keys:
        done = pd.read_csv(path)[list(key)].to_dict("records") if path.exists() else []
        if key in done:
            continue
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
            row = key | process.submit(_on_one_thread, job, key | shared).result()
        line = pd.DataFrame([row])
        line.to_csv(path, mode="a", header=not path.exists(), index=False, float_format="%.5g")
        print(*line.round(3).iloc[0], flush=True)
    return pd.read_csv(path)


def mean_and_error(values):
    """A cell such as "0.253 ± 0.012": a mean and its standard error."""
    if values.isna().all():
        return ""
    size = abs(values.mean())
    digits = 0 if size >= 100 else 1 if size >= 10 else 2 if size >= 1 else 3 + (0 < size < 0.1)
    cell = f"{values.mean():.{digits}f}"
    return cell if len(values) == 1 else f"{cell} ± {values.sem():.{digits}f}"


def write_table(results, by, path):
    """Write and print the Markdown table of means by the columns `by`."""
    groups = results.drop(columns="case", errors="ignore").groupby(by, sort=False)
    table = groups.agg(mean_and_error).assign(cases=groups.size()).sort_index().reset_index()
    lines = [table.columns, ["---"] * table.shape[1], *table.to_numpy()]
    text = "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
    path.write_text(text, encoding="utf-8")
    print(text)
