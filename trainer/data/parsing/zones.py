"""Time zones by their abbreviations, and the hour that local clocks repeat when summer time ends."""

import datetime
from collections.abc import Collection

import numpy as np

from trainer.data.preprocessing import Array

HOUR = 3600
# The tz database cannot be asked this: it gives several meanings to some, and has dropped others.
_BY_HOURS = {
    -10: "hst",
    -9: "akst hdt",
    -8: "pst akdt",
    -7: "mst pdt",
    -6: "cst mdt",
    -5: "est cdt",
    -4: "ast edt",
    -3.5: "nst",
    -3: "adt brt art",
    -2.5: "ndt",
    -2: "brst",
    0: "z utc gmt wet",
    1: "cet mez bst west wat",
    2: "cest mesz eet sast cat",
    3: "eest msk eat",
    5: "pkt",
    7: "wib ict",
    8: "awst hkt sgt wita",
    9: "jst kst wit",
    9.5: "acst",
    10: "aest",
    10.5: "acdt",
    11: "aedt",
    12: "nzst",
    13: "nzdt",
}
OFFSETS = {name: hours * HOUR for hours, names in _BY_HOURS.items() for name in names.split()}
# Alone, these may as well be China and Arabia. IST is India's, or one of a pair in Ireland and in Israel.
_ONE_PLACE = ({"cst"}, {"ast"}, {"ist", "gmt"}, {"ist", "idt"})


def are_one_local_time(names: Collection[str]) -> bool:
    """Whether times with these zones' names are on one place's clocks, whose offset the names leave open."""
    return set(names) in _ONE_PLACE or (len(names) == 1 and set(names).isdisjoint(OFFSETS))


def are_repeated_by_clocks(seconds: Array) -> bool:
    """Whether some zone's clocks showed each of these local times twice."""
    hours = np.unique(seconds // HOUR * HOUR).astype(np.int64).astype("datetime64[s]").tolist()
    if any(3 < hour.hour < 23 for hour in hours):
        return False
    import zoneinfo

    def repeats(hour: datetime.datetime, zone: zoneinfo.ZoneInfo) -> bool:
        return hour.replace(tzinfo=zone, fold=1).timestamp() > hour.replace(tzinfo=zone).timestamp()

    zones = map(zoneinfo.ZoneInfo, zoneinfo.available_timezones())
    return any(all(repeats(hour, zone) for hour in hours) for zone in zones)
