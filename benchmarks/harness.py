"""Run jobs in one-thread processes, and keep their results so that a run can resume."""

import argparse
import multiprocessing
import os
import resource
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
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


def _use_one_thread():
    os.environ["OMP_NUM_THREADS"] = "1"  # for processes that the job starts
    torch.set_num_threads(1)
    threadpool_limits(1)


def _finished(job, keys, shared, workers):
    """Each key joined to its result, as soon as one of `workers` processes has it."""
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _use_one_thread)
    try:
        futures = {pool.submit(job, **key, **shared): key for key in keys}
        for future in as_completed(futures):
            yield futures[future] | future.result()
    finally:
        pool.shutdown(cancel_futures=True)  # after an error, do not work through the queue


def run(path, job, keys, workers=None, **shared):
    """Append `job(**key, **shared)` to the CSV file at `path` for each key that it lacks.

    By default each job gets a fresh process, so that its peak memory is its own. With `workers`,
    that many processes share all the jobs.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    if keys and path.exists():
        names = list(keys[0])
        done = set(pd.read_csv(path)[names].itertuples(index=False, name=None))
        keys = [key for key in keys if tuple(key[name] for name in names) not in done]
    for batch in [keys] if workers else [[key] for key in keys]:
        for row in _finished(job, batch, shared, workers or 1):
            line = pd.DataFrame([row])
            line.to_csv(path, mode="a", header=not path.exists(), index=False, float_format="%.5g")
            print(*line.round(3).iloc[0], flush=True)
    return pd.read_csv(path)


def markdown(table):
    lines = [table.columns, ["---"] * table.shape[1], *table.to_numpy(object)]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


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
    text = markdown(table)
    path.write_text(text, encoding="utf-8")
    print(text)
