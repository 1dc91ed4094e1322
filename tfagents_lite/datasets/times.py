"""Reads a column of steps, dates or times as numbers that put its rows in order."""

from __future__ import annotations

import re
import warnings
from typing import Any

import numpy as np

from tfagents_lite.core.types import Array
from tfagents_lite.datasets import cells

_DAY_AND_MONTH = re.compile(r"(\d{1,2})[./-] ?\d{1,2}[./-] ?\d{2}")
_WITH_YEAR = re.compile(r"\d{4}|[a-z]{3}.*\d|\d+[./-]\d+[./-]\d", re.I)


def _seconds(dates: Any) -> Array:
    import pandas as pd

    return np.array((dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds())


def _parse_dates(texts: Any, day_first: bool) -> Array:
    """Parses dates to seconds, with the day or the month first. A text that is no date in that
    order gives infinity, where pandas would swap the day and the month."""
    import pandas as pd

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        dated = texts.where(texts.str.contains(_WITH_YEAR), "")
        leading = texts.str.extract(f"^{_DAY_AND_MONTH.pattern}")[0].astype(float)
        # The zone is left out of this check, since it may move a time into another day.
        local = dated.str.extract(r"^(\d+[./-] ?\d+[./-] ?\d+)")[0].where(leading.notna())
        settings = dict(format="mixed", errors="coerce", utc=True)
        local = pd.to_datetime(local, dayfirst=day_first, **settings)
        dates = pd.to_datetime(dated.where(leading.isna()), **settings).fillna(
            pd.to_datetime(dated.where(leading.notna()), dayfirst=day_first, **settings)
        )
    swapped = leading.notna() & (leading != (local.dt.day if day_first else local.dt.month))
    return np.where(dates.isna() | swapped, np.inf, _seconds(dates))


def readings(column: Any, date_format: str | None) -> Array:
    """Returns each cell as a number, [rows, 2]: read with the day first, and with the month first.
    An empty cell is NaN and an unreadable one is infinite. Dates and times become seconds."""
    import pandas as pd

    x = pd.Series(column.ravel() if isinstance(column, np.ndarray) else column)
    x = x.dt.to_timestamp() if isinstance(x.dtype, pd.PeriodDtype) else x
    if x.dtype.kind == "M":
        x = pd.Series(_seconds(pd.to_datetime(x, utc=True)))
    elif x.dtype.kind == "m":
        x = x.dt.total_seconds()
    if x.dtype.kind in "biuf":
        return np.broadcast_to(x.to_numpy(float, na_value=np.nan)[:, None], (len(x), 2))
    codes, names = cells.texts(x)
    texts = pd.Series(names, dtype=object)
    iso = pd.to_datetime(texts, format=date_format or "ISO8601", utc=True, errors="coerce")
    both = np.repeat(np.where(iso.isna(), np.inf, _seconds(iso))[:, None], 2, 1)
    if (others := iso.isna().to_numpy()).any():
        if not date_format:
            both[others, 0] = _parse_dates(texts[others], day_first=True)
            both[others, 1] = _parse_dates(texts[others], day_first=False)
        both[others & texts.str.lower().isin(cells.MISSING).to_numpy()] = np.nan
    return np.vstack([both, [np.nan, np.nan]])[codes]


def without_calendar_gaps(steps: Array) -> Array:
    """Converts steps to day or month counts, if all are dates such as 20260331 or 202603."""
    import pandas as pd

    for form, unit, scale in (("%Y%m%d", "D", 10**4), ("%Y%m", "M", 10**2)):
        if ((steps > 1900 * scale) & (steps < 2200 * scale) & (steps % 1 == 0)).all():
            distinct, places = np.unique(steps.astype(np.int64), return_inverse=True)
            dates = pd.to_datetime(distinct.astype(str), format=form, errors="coerce")
            if not dates.isna().any():
                return dates.to_numpy().astype(f"datetime64[{unit}]").astype(float)[places]
    return steps
