"""What each command does. Each returns its result as text, and as data for --json."""

import csv
import json
import warnings
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import fields
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm import tqdm

from tedvae import datasets, likelihoods, metrics
from tedvae.arguments import UnknownValueWarning
from tedvae.cli import LIKELIHOODS, files
from tedvae.effects import headline
from tedvae.estimator import TEDVAE
from tedvae.results import INTERVAL, critical_value
from tedvae.storage.atomic import replacing

Result = tuple[str, dict[str, Any]]
OUTPUTS = {"fit": "fit.tedvae", "effects": "effects.csv", "report": "report.html"}


def demo(options: Namespace) -> Result:
    train, test = datasets.three_blocks(4000, seed=1).split(3000)
    model = TEDVAE(random_state=0, progress=not options.quiet).fit(train.x, train.y, train.t)
    average, rows = model.ate(), model.cate(test.x)
    result = {
        "naive": float(train.y[train.t == 1].mean() - train.y[train.t == 0].mean()),
        "estimated": average.mean,
        "lower": average.lower,
        "upper": average.upper,
        "true": float(train.effect.mean()),
        "pehe": metrics.pehe(rows["mean"], test.effect),
        "roles_right": float((model.roles()["role"] == train.roles).mean()),
    }
    text = (
        "3,000 simulated rows, in which confounders move both treatment and outcome.\n\n"
        "Naive difference of means  {naive:.2f}\n"
        "Estimated effect           {estimated:.2f}  (95% interval {lower:.2f} to {upper:.2f})\n"
        "True effect                {true:.2f}\n\n"
        "Error of per-row effects on 1,000 new rows (PEHE): {pehe:.2f}\n"
        "Covariates given the right role: {roles_right:.0%}"
    )
    return text.format(**result), result


def fit(options: Namespace) -> Result:
    from tedvae.cli import report

    paths = {name: options.out / file for name, file in OUTPUTS.items()}
    _check_output(paths.values(), [options.file], options)
    source, keep, exclude = _source(options), _names(options.keep), _names(options.exclude)
    roles = {
        role: getattr(options, role) for role in ("outcome", "treatment", "weights", "cluster")
    }
    covariates = [] if options.covariates == "all" else _names(options.covariates)
    named = [name for name in roles.values() if name]
    streamed = source.kind in files.PARQUET
    chunks = source.chunks([*named, *covariates, *keep, *exclude], None, keep)
    table = next(chunks, None)
    if table is None:
        raise ValueError(f"{options.file} has no rows.")
    if not covariates:
        covariates = [
            name for name in table if name not in named and not name.startswith("__index_level_")
        ]

    model = TEDVAE(
        likelihood=getattr(likelihoods, LIKELIHOODS[options.likelihood])()
        if options.likelihood
        else None,
        treatment_kind=options.treatment_kind,
        letter_case=options.letter_case,
        random_state=options.seed,
        device=options.device,
        progress=not options.quiet,
    )
    checkpoint, created = options.out / "checkpoint.tedvae", not options.out.exists()
    options.out.mkdir(parents=True, exist_ok=True)
    try:
        model.fit(
            options.file if streamed else table,
            covariates=[name for name in covariates if name not in exclude],
            control=options.control,
            checkpoint=checkpoint,
            **roles,
        )
    finally:
        if created and not any(options.out.iterdir()):
            options.out.rmdir()
    options.out.mkdir(parents=True, exist_ok=True)

    findings = report.Findings(model, options.level)
    with ExitStack() as outputs:  # none takes its place until all are written
        partial = {name: outputs.enter_context(replacing(path)) for name, path in paths.items()}
        model.save(partial["fit"])
        rows = source.chunks(keep) if streamed else [table]
        pairs = headline.default_pairs(model.state)
        files.write(_effects(model, rows, pairs, keep, options, Counter()), partial["effects"])
        partial["report"].write_text(report.render(findings, options.file.name), encoding="utf-8")

    doubts = findings.diagnostics[findings.diagnostics["verdict"] == "warning"]["detail"]
    lines = [repr(findings.summary), *(f"Warning: {detail}" for detail in doubts)]
    lines.append(f"Wrote {', '.join(map(str, paths.values()))}")
    result = {
        "effects": _records(pd.DataFrame([answer.record() for answer in findings.answers])),
        "summary": findings.summary,
        "roles": _records(findings.roles.reset_index()),
        "diagnostics": _records(findings.diagnostics.reset_index()),
        "files": {name: str(path) for name, path in paths.items()},
    }
    return "\n".join(lines), result


def predict(options: Namespace) -> Result:
    if options.out.suffix.lower() not in (".csv", ".tsv", *files.PARQUET):
        raise ValueError(f"--out must end in .csv, .tsv or .parquet, unlike {options.out}.")
    _check_output([options.out], [options.file, options.model], options)
    model, keep, unknown = TEDVAE.load(options.model), _names(options.keep), Counter[Any]()
    names = model.state.schema.names
    pairs = headline.default_pairs(model.state, options.treated, options.control)
    rows = _source(options).chunks([*names, *keep], text=keep)
    with replacing(options.out) as partial:
        count = files.write(_effects(model, rows, pairs, keep, options, unknown), partial)
    text = f"Wrote {count:,} effects to {options.out}"
    if unknown:
        cells = ", ".join(f"{size:,} of {name!r}" for name, size in unknown.items())
        text += f"\nCells unlike any in training, whose rows have wider intervals: {cells}"
    return text, {"rows": count, "file": str(options.out), "unknown_values": dict(unknown)}


def _effects(
    model: TEDVAE,
    chunks: Iterable[pd.DataFrame],
    pairs: list[tuple[Any, Any]],
    keep: list[str],
    options: Namespace,
    unknown: Counter,
) -> Iterator[pd.DataFrame]:
    with tqdm(desc="Scoring", unit=" rows", leave=False, disable=options.quiet) as bar:
        for chunk in chunks:
            parts = []
            for control, treated in pairs:
                with warnings.catch_warnings(action="ignore", category=UnknownValueWarning):
                    table = model.cate(chunk, treated=treated, control=control, level=options.level)
                parts.append(
                    pd.concat([chunk[keep].assign(treated=treated, control=control), table], axis=1)
                )
            unknown.update(table.attrs.get("unknown_values", {}))
            yield pd.concat(parts).sort_index(kind="stable")
            bar.update(len(chunk))


def _check_output(outputs: Iterable[Path], inputs: list[Path], options: Namespace) -> None:
    critical_value(options.level)
    for name in {"row", "treated", "control", *INTERVAL} & set(_names(options.keep)):
        raise ValueError(
            f"The output has a column {name!r} of its own. Rename that column to keep it."
        )
    for path in filter(Path.exists, outputs):
        if any(given.exists() and path.samefile(given) for given in inputs):
            raise FileExistsError(f"{path} is also the input. Choose another --out.")
        if not options.overwrite:
            raise FileExistsError(f"{path} exists. Pass --overwrite to replace it.")


def _source(options: Namespace) -> files.Source:
    return files.Source(options.file, *(getattr(options, f.name) for f in fields(files.Source)[1:]))


def _names(text: str) -> list[str]:
    """Names between commas. One with a comma in it goes in double quotes."""
    return [
        name.strip() for name in next(csv.reader([text], skipinitialspace=True), []) if name.strip()
    ]


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    return json.loads(table.to_json(orient="records", double_precision=15))
