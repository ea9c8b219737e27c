"""One task of each kind, in a project of their own. Tune nothing on them: they show whether a gain is general."""

from bench.live.projects import Commit
from bench.live.task import Task, blames, fix, says, through

WEATHER = [
    Commit(
        "Start the station",
        {
            ".gitignore": "__pycache__/\n",
            "README.md": "# Weather station\n\nCollects readings. Run the tests with `python3 -m unittest`.\n",
            "station/__init__.py": "",
            "tests/__init__.py": "",
            "station/sensor.py": """
                DEVICE = "/dev/ttyUSB3"
                POLL_SECONDS = 37


                def parse(line):
                    name, value = line.split(";")
                    return name, float(value)
                """,
            "station/stats.py": """
                def mean(values):
                    return sum(values) / len(values)


                def spread(values):
                    return max(values) - min(values)
                """,
            "station/alerts.py": """
                STORM_KNOTS = 48
                CHANNEL = "harbour-watch"


                def is_storm(knots):
                    return knots >= STORM_KNOTS
                """,
        },
    ),
    Commit("Add a changelog", {"CHANGELOG.md": "# Changes\n"}),
]

BROKEN = [
    *WEATHER,
    Commit("Clean up", replaces=("station/sensor.py", "float(value)", "int(value)")),
    Commit("Raise the storm level", replaces=("station/alerts.py", "= 48", "= 50")),
    Commit("Note the storm level", replaces=("CHANGELOG.md", "Changes\n", "Changes\n\n- Storms start at 50 knots.\n")),
]

UNSEEN = [
    Task("polling", "read", WEATHER, "How many seconds pass between polls of the sensor?", says("37")),
    Task(
        "decimals",
        "history",
        BROKEN,
        "Parsing a reading such as 21.5 raises ValueError, and it used to work. Give the hash of the commit to blame.",
        blames("Clean up"),
    ),
    Task(
        "channel",
        "delegate",
        WEATHER,
        "I want an Incident Investigator to look up the name of the channel that alerts go to.",
        through(1, "incident-investigator", says("harbour-watch")),
    ),
    Task(
        "two-constants",
        "fan out",
        WEATHER,
        "Start two instances. The first finds the device path in station/sensor.py, and the second the wind speed "
        "that counts as a storm in station/alerts.py. Report what they found.",
        through(2, None, says("ttyUSB3", "48")),
    ),
    fix(
        "average",
        WEATHER,
        ("station/stats.py", "/ len(values)", "/ (len(values) + 1)"),
        ("from station.stats import mean", "self.assertEqual(mean([2, 4, 6]), 4)"),
        "self.assertEqual(mean([1, 2]), 1.5)",
        "mean in station/stats.py gives too low a result. Make tests/test_stats.py pass.",
    ),
]
