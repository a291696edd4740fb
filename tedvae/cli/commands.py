"""What each command does. Each returns its result as text, and as data for --json."""

from __future__ import annotations  # or `inspect.signature` fails on names imported for typing

import hashlib
import json
import sys
import warnings
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from tqdm import tqdm

from tedvae import UnknownValueWarning, __version__, datasets, metrics
from tedvae.cli import files, folder, output, question, signals, stata
from tedvae.cli.spelling import Spelling
from tedvae.data import cells
from tedvae.effects import headline
from tedvae.estimator import TEDVAE
from tedvae.results import INTERVAL, critical_value, number
from tedvae.storage.atomic import replacing

if TYPE_CHECKING:
    from tedvae.report.page import Page

Result = tuple[str, dict[str, Any]]
ASKED = ("by", "target", "measure", "level")  # of the report
NO_BEARING_ON_TRAINING = (
    *ASKED,
    "at_time",
    "out",
    "keep",
    "overwrite",
    "json",
    "quiet",
    "without_rows",
)


def demo(options: Namespace) -> Result:
    train, test = datasets.three_blocks(4000, seed=1).split(3000)
    model = TEDVAE(random_state=0, progress=_progress(options)).fit(train.x, train.y, train.t)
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
    from tedvae import report

    paths = {name: options.out / file for name, file in folder.OUTPUTS.items()}
    tables = {name: options.out / folder.TABLES / f"{name}.csv" for name in report.TABLES}
    source = _source(options, _labels_for_fit(options))
    with folder.claimed(options.out):
        _check_output([*paths.values(), *tables.values()], [options.file], options)
        data, rows = _study(source, options)
        untrained = TEDVAE(
            likelihood=question.likelihood(options),
            treatment_kind=options.treatment_kind,
            letter_case=options.letter_case,
            random_state=options.seed,
            device=options.device,
            progress=_progress(options),
        )
        arguments = question.arguments(options)
        with folder.trained(
            options.out,
            _digest(source, options),
            lambda checkpoint: untrained.fit(data, checkpoint=checkpoint, **arguments),
            options.device,
            options.overwrite,
        ) as model:
            model = model if options.at_time is None else model.at_time(options.at_time)
            findings = report.Findings(model, **{name: getattr(options, name) for name in ASKED})
            page = report.compose(findings, options.file.name)
            chunks = [rows] if rows else _chunks(source, model, options)
            effects = _effects(
                model, chunks, headline.default_pairs(model.state), options, Counter()
            )
            _publish(model, effects, page, paths, tables, options)

    lines = [repr(findings.summary), *(f"Warning: {doubt}" for doubt in page.warnings)]
    if "subgroups" in page.tables:
        lines += ["", page.tables["subgroups"].to_string(float_format=number), ""]
    lines.append(
        f"Wrote {', '.join(map(str, paths.values()))}, and {len(page.tables)} tables in "
        f"{options.out / folder.TABLES}"
    )
    result = {
        "effects": _records(page.tables["answers"].reset_index()),
        "summary": findings.summary,
        "columns": _records(model.columns().reset_index()),
        "roles": _records(model.roles().reset_index()),
        "diagnostics": _records(findings.diagnostics.reset_index()),
        "files": {name: str(path) for name, path in paths.items()},
        "tables": {name: str(tables[name]) for name in page.tables},
    }
    if "subgroups" in page.tables:
        result["subgroups"] = _records(page.tables["subgroups"].reset_index())
    return "\n".join(lines), result


def _study(source: files.Source, options: Namespace) -> tuple[Any, files.Chunk | None]:
    """The data for `fit`; and the rows, unless they are streamed."""
    needed = [*question.design_columns(options), *question.proxy_columns(options)]
    everything = options.covariates == "all"
    exclude = [name for name in options.exclude if everything and name not in needed]
    needed += [] if everything else question.arguments(options)["covariates"]
    if source.kind in files.PARQUET:
        source.dataset(options.keep)  # a misspelt name fails now, not after the training
        dataset = source.dataset(needed, exclude)
        question.check_subgroups(options, dataset.schema.names)
        return dataset, None
    rows = source.whole(needed, options.keep, exclude if everything else None)
    question.check_subgroups(options, list(rows.values))
    return rows.values, rows


def _digest(source: files.Source, options: Namespace) -> str:
    given = {k: v for k, v in vars(options).items() if k not in NO_BEARING_ON_TRAINING}
    text = json.dumps([__version__, source.digest(), given], default=str, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def _publish(
    model: TEDVAE,
    effects: Iterable[pd.DataFrame],
    page: Page,
    paths: dict[str, Path],
    tables: dict[str, Path],
    options: Namespace,
) -> None:
    """No file takes its place until all are written, and then nothing comes between them."""
    with ExitStack() as outputs:

        def partial(path: Path) -> Path:
            return outputs.enter_context(replacing(path, overwrite=options.overwrite))

        output.write(effects, partial(paths["effects"]))
        partial(paths["report"]).write_text(page.html(), encoding="utf-8")
        model.save(partial(paths["fit"]), rows=not options.without_rows)
        (options.out / folder.TABLES).mkdir(exist_ok=True)
        for name, table in page.tables.items():
            output.write([table], partial(tables[name]))
        with signals.postponed():
            outputs.close()
            for name in tables.keys() - page.tables.keys() if options.overwrite else ():
                tables[name].unlink(missing_ok=True)  # it would pass for a table of this run


def predict(options: Namespace) -> Result:
    if options.out.suffix.lower() not in (".csv", ".tsv", *files.PARQUET):
        raise ValueError(f"--out must end in .csv, .tsv or .parquet, unlike {options.out}.")
    _check_output([options.out], [options.file, options.model], options)
    model, unknown = TEDVAE.load(options.model), Counter[Any]()
    pairs = headline.default_pairs(model.state, options.treated, options.control)
    source = _source(options, _labels_as_fitted(model))
    chunks = _chunks(source, model, options)
    with replacing(options.out, overwrite=options.overwrite) as partial:
        count = output.write(_effects(model, chunks, pairs, options, unknown), partial)
        if not count:
            raise ValueError(f"{options.file} has no rows.")
    text = f"Wrote {count:,} effects to {options.out}"
    if unknown:
        counts = ", ".join(f"{size:,} of {name!r}" for name, size in unknown.items())
        text += f"\nCells unlike any in training, whose rows have wider intervals: {counts}"
    return text, {"rows": count, "file": str(options.out), "unknown_values": dict(unknown)}


def _chunks(source: files.Source, model: TEDVAE, options: Namespace) -> Iterator[files.Chunk]:
    schema = model.state.schema
    return source.chunks(schema.needed(()), options.keep, schema.optional)


def _effects(
    model: TEDVAE,
    chunks: Iterable[files.Chunk],
    pairs: list[tuple[Any, Any]],
    options: Namespace,
    unknown: Counter,
) -> Iterator[pd.DataFrame]:
    with tqdm(desc="Scoring", unit=" rows", leave=False, disable=not _progress(options)) as bar:
        for values, kept in (chunk for chunk in chunks if len(chunk.values)):
            parts = []
            for control, treated in pairs:
                with warnings.catch_warnings(action="ignore", category=UnknownValueWarning):
                    table = model.cate(
                        values, treated=treated, control=control, level=options.level
                    )
                parts.append(
                    pd.concat([kept.assign(treated=treated, control=control), table], axis=1)
                )
            unknown.update(table.attrs.get("unknown_values", {}))
            yield pd.concat(parts).sort_index(kind="stable")
            bar.update(len(values))


def _progress(options: Namespace) -> bool:
    return not options.quiet and sys.stderr.isatty()


def _check_output(outputs: Iterable[Path], inputs: list[Path], options: Namespace) -> None:
    critical_value(options.level)
    for name in {"row", "treated", "control", *INTERVAL} & set(options.keep):
        raise ValueError(
            f"The output has a column {name!r} of its own. Rename that column to keep it."
        )
    for path in filter(Path.exists, outputs):
        if any(given.exists() and path.samefile(given) for given in inputs):
            raise FileExistsError(f"{path} is also the input. Choose another --out.")
        if not options.overwrite:
            raise FileExistsError(f"{path} exists. Pass --overwrite to replace it.")


def _source(options: Namespace, use_labels: stata.Choice) -> files.Source:
    spelling = Spelling(options.decimal, options.thousands, options.date_format)
    saved = (options.sep, options.encoding, options.skip_rows, options.sheet)
    return files.Source(options.file, *saved, spelling, use_labels)


def _labels_for_fit(options: Namespace) -> stata.Choice:
    """Outcomes, weights and doses keep their numbers. Only no and yes outrank an outcome's."""
    numeric = question.numeric_columns(options)

    def use_labels(name: str, labels: list[str | None]) -> bool:
        if name in (options.outcome, options.event):
            return len(labels) == 2 and {cells.truth(label) for label in labels} == {0, 1}
        dose = name == options.treatment and options.treatment_kind == "dose"
        return None not in labels and name not in numeric and not dose

    return use_labels


def _labels_as_fitted(model: TEDVAE) -> stata.Choice:
    """The fit decides, because a few new rows may happen to hold only labelled values."""
    known = {
        column.name: {cells.key(label).casefold() for label in getattr(column, "labels", [])}
        for column in model.state.schema.covariates
    }

    def use_labels(name: str, labels: list[str | None]) -> bool:
        if name not in known:
            return None not in labels
        return any(cells.key(label).casefold() in known[name] for label in labels if label)

    return use_labels


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    return json.loads(table.to_json(orient="records", double_precision=15))
