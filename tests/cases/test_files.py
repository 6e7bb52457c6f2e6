import csv
import io
import json

import openpyxl
import pytest

from optimizer.cases.tables import read_rows
from optimizer.errors import InputError

ROWS = [
    {"id": "1", "answer": 'He said "no", twice.\nThen; left', "label": "pass"},
    {"id": "2", "answer": "=1+1 日本語 café", "label": "fail"},
    {"id": "3", "answer": "{{ 7*7 }} <b>", "label": "pass"},
]


def delimited(delimiter=",", **options):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter, **options).writerows([ROWS[0], *(row.values() for row in ROWS)])
    return out.getvalue()


SAVED = {
    "plain.csv": delimited(lineterminator="\n"),
    "windows.csv": "\ufeff" + delimited(),
    "semicolons.csv": "sep=;\r\n" + delimited(";"),
    "titled.csv": "Labels for March,,\n\n" + delimited() + ",,\n",
    "headed.CSV": delimited().replace("id,answer,label", "ID,Answer ,Label"),
    "tabs.tsv": delimited("\t"),
    "list.json": json.dumps(ROWS, indent=2),
    "wrapped.json": json.dumps({"data": ROWS}),
    "lines.jsonl": "\ufeff" + "\r\n\r\n".join(map(json.dumps, ROWS)),
}


def read(tmp_path, name, content):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return [row.values for row in read_rows(tmp_path / name)]


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_gives_the_same_cases(tmp_path, name):
    assert read(tmp_path, name, SAVED[name]) == ROWS


def test_a_workbook_with_a_title_and_numbers_gives_the_same_cases(tmp_path):
    book = openpyxl.Workbook()
    for row in (
        ["Labels"],
        [],
        list(ROWS[0]),
        *([int(row["id"]), row["answer"], row["label"]] for row in ROWS),
    ):
        book.active.append(row)
    book.active["B5"].data_type = "s"
    book.save(saved := io.BytesIO())
    assert read(tmp_path, "book.xlsx", saved.getvalue()) == ROWS


def test_bare_quotes_in_a_tsv_are_text(tmp_path):
    rows = read(tmp_path, "bare.tsv", 'answer\tlabel\n"Hello, he said\tpass\nbye" now\tfail\n')
    assert [row["answer"] for row in rows] == ['"Hello, he said', 'bye" now']


def test_label_studio_gives_the_answers_of_people_only(tmp_path):
    def choice(label, **more):
        return {"result": [{"from_name": "ok", "value": {"choices": [label]}}], **more}

    task = {
        "id": 7,
        "data": {"answer": "x"},
        "annotations": [choice("pass"), choice("fail", was_cancelled=True)],
    }
    assert read(tmp_path, "tasks.json", json.dumps([task | {"predictions": [choice("fail")]}])) == [
        {"id": 7, "answer": "x", "label": ["pass"]}
    ]


BAD = {
    "old.csv": ("answer,label\ncafé,pass\n".encode("cp1252"), "line 2: not UTF-8"),
    "ragged.csv": ("answer,label\na,pass\nb,c,fail\nd,pass\n", "row 3"),
    "open.csv": ('answer,label\n"a,pass\nb,fail\n', "quote is not closed"),
    "twice.csv": ("label,Label\na,b\n", "two columns"),
    "empty.csv": ("", "no cases"),
    "cut.jsonl": ('{"a": 1}\n{"a": ', "line 2: not valid JSON"),
    "deep.json": ("[" * 100_000, "nested deeper"),
    "long.json": (json.dumps([{"a": "x" * 1_000_001}]), "longer than the limit"),
    "fake.xlsx": ("text", "not a readable workbook"),
    "cases.pdf": ("text", "not a known kind"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_named_with_its_cause(tmp_path, name):
    with pytest.raises(InputError, match=f"{name}.*{BAD[name][1]}"):
        read(tmp_path, name, BAD[name][0])
