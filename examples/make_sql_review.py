"""Write the cases of the `sql-review` example. Each label comes from running the query on SQLite.

A query is approved if it returns the same rows as a known right one, on each of three random databases.
Run from the project's root: python examples/make_sql_review.py > sql-review.jsonl
"""

import json
import random
import sqlite3

# A parent table with a tag, and a child table with a state and a number.
DOMAINS = [
    ("customer", "country", "purchase", "status", "total", ("DE", "FR", "JP"), ("paid", "refunded", "open")),
    ("author", "language", "book", "format", "pages", ("en", "es", "sv"), ("print", "audio", "ebook")),
    (
        "clinic",
        "region",
        "visit",
        "kind",
        "minutes",
        ("north", "east", "west"),
        ("urgent", "routine", "remote"),
    ),
    (
        "driver",
        "depot",
        "trip",
        "outcome",
        "distance",
        ("Leeds", "York", "Hull"),
        ("done", "late", "cancelled"),
    ),
    ("team", "division", "ticket", "priority", "hours", ("web", "data", "infra"), ("high", "normal", "low")),
    (
        "school",
        "district",
        "course",
        "level",
        "seats",
        ("hill", "lake", "port"),
        ("basic", "honours", "adult"),
    ),
    ("farm", "county", "harvest", "crop", "tonnes", ("Kent", "Fife", "Cork"), ("wheat", "barley", "oats")),
    ("hotel", "city", "booking", "channel", "price", ("Oslo", "Lima", "Pune"), ("direct", "agent", "phone")),
    (
        "vendor",
        "tier",
        "invoice",
        "state",
        "amount",
        ("gold", "silver", "new"),
        ("due", "settled", "disputed"),
    ),
    ("studio", "market", "film", "genre", "runtime", ("US", "IN", "KR"), ("drama", "comedy", "horror")),
    (
        "station",
        "zone",
        "reading",
        "sensor",
        "level",
        ("coast", "alpine", "urban"),
        ("rain", "wind", "ozone"),
    ),
    ("plant", "site", "batch", "grade", "units", ("A1", "B2", "C3"), ("prime", "second", "scrap")),
]
JOIN = "FROM {parent} p JOIN {child} c ON c.{parent}_id = p.id"
TASKS = [
    (
        "The summed {number} of each {parent} whose {tag} is {t}, by name, over {child} rows with {state} {s}.",
        f"SELECT p.name, SUM(c.{{number}}) {JOIN} WHERE p.{{tag}} = '{{t}}' AND c.{{state}} = '{{s}}' GROUP BY p.name",
    ),
    (
        "How many {child} rows with {state} {s} have {number} above {n}, for each {tag}? Leave out empty groups.",
        f"SELECT p.{{tag}}, COUNT(*) {JOIN} WHERE c.{{number}} > {{n}} AND c.{{state}} = '{{s}}' GROUP BY p.{{tag}}",
    ),
    (
        "List once each the names in {parent} with {tag} {t} that have a {child} whose {number} is above {n}.",
        f"SELECT DISTINCT p.name {JOIN} WHERE c.{{number}} > {{n}} AND p.{{tag}} = '{{t}}'",
    ),
    (
        "Show the id of every {child} with {state} {s} and {number} above {n}, beside the name of its {parent}.",
        f"SELECT c.id, p.name {JOIN} WHERE c.{{state}} = '{{s}}' AND c.{{number}} > {{n}}",
    ),
]
# Changes to the right query. Whether one is harmless is for SQLite to say.
CHANGES = [
    ("dropped filter", " AND c.{state} = '{s}'", ""),
    ("dropped filter", "c.{number} > {n} AND ", ""),
    ("dropped filter", "p.{tag} = '{t}' AND ", ""),
    ("dropped filter", " AND c.{number} > {n}", ""),
    ("wrong join", "c.{parent}_id = p.id", "c.id = p.id"),
    ("wrong join", " ON c.{parent}_id = p.id", ""),
    ("changed condition", " AND ", " OR "),
    ("changed condition", "> {n}", ">= {n}"),
    ("changed condition", "DISTINCT ", ""),
    ("rewrite", "c.{parent}_id = p.id", "p.id = c.{parent}_id"),
    ("rewrite", " JOIN ", " LEFT JOIN "),
    ("rewrite", " WHERE ", " AND "),
    ("rewrite", "c.{number} > {n}", "NOT c.{number} <= {n}"),
    ("rewrite", "= '{s}'", "IN ('{s}')"),
    ("rewrite", "COUNT(*)", "COUNT(c.id)"),
    (
        "rewrite",
        " JOIN {child} c ON c.{parent}_id = p.id WHERE",
        ", {child} c WHERE c.{parent}_id = p.id AND",
    ),
]
SCHEMA = (
    "CREATE TABLE {parent} (id INTEGER PRIMARY KEY, name TEXT UNIQUE, {tag} TEXT);\n"
    "CREATE TABLE {child} (id INTEGER PRIMARY KEY, {parent}_id INTEGER, {state} TEXT, {number} INTEGER);"
)


def database(names, tags, states, rng):
    db = sqlite3.connect(":memory:")
    db.executescript(SCHEMA.format(**names))
    parents = [(i, f"name {i}", rng.choice(tags)) for i in range(90)]
    children = [(i, rng.randrange(90), rng.choice(states), 10 * rng.randrange(1, 10)) for i in range(300)]
    db.executemany(f"INSERT INTO {names['parent']} VALUES (?, ?, ?)", parents)
    db.executemany(f"INSERT INTO {names['child']} VALUES (?, ?, ?, ?)", children)
    return db


def main():
    rng, number = random.Random(1), 0
    for *words, tags, states in DOMAINS:
        names = dict(zip(("parent", "tag", "child", "state", "number"), words, strict=True))
        databases = [database(names, tags, states, rng) for _ in range(3)]
        for task, (request, right) in enumerate(TASKS):
            values = names | {"t": rng.choice(tags), "s": rng.choice(states), "n": 10 * rng.randrange(3, 8)}
            queries = [(kind, right.replace(old, new)) for kind, old, new in CHANGES if old in right]
            for kind, query in rng.sample([("unchanged", right), *queries], 8):
                sql, number = query.format(**values), number + 1
                same = all(
                    sorted(db.execute(sql)) == sorted(db.execute(right.format(**values))) for db in databases
                )
                case = {
                    "id": f"s{number:03}",
                    "schema": SCHEMA.format(**names),
                    "request": request.format(**values),
                }
                case |= {"sql": sql, "label": "approve" if same else "flag", "category": kind}
                print(json.dumps(case | {"group": f"{names['parent']}/{task}"}))


if __name__ == "__main__":
    main()
