"""The exports of annotation tools and data libraries give the same documents."""

import datetime
import json

import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from harness import parse_markup
from hypothesis import given
from hypothesis import strategies as st

from twoiner_seqio import UserError
from twoiner_seqio.corpus.reading import ReadOptions, parse_records, read_labelled, read_texts

TEXT = "Ann Lee saw Oslo"
EXPECTED = [parse_markup("[Ann Lee|PER] saw [Oslo|LOC]")]
WORDS, TAGS = TEXT.split(), ["B-PER", "I-PER", "O", "B-LOC"]
TAG_NAMES = ["O", "B-PER", "I-PER", "B-LOC"]
SPANS = [{"start": 0, "end": 7, "label": "PER"}, {"start": 12, "end": 16, "label": "LOC"}]
PERSON = {"start": 0, "end": 7, "text": "Ann Lee", "labels": ["PER"]}
CITY = {"start": 12, "end": 16, "text": "Oslo", "labels": ["LOC"]}
TAXONOMY = {"start": 12, "end": 16, "taxonomy": [["Any", "LOC"]]}
COLUMNS = {"start": [0, 12], "end": [7, 16], "label": ["PER", "LOC"]}
RECORDS = {
    "argilla_1_pandas": [
        {"text": TEXT, "annotation": [["PER", 0, 7], ["LOC", 12, 16]], "annotation_agent": "a"},
        {"text": TEXT, "annotation": None, "annotation_agent": None, "metrics": {"m": SPANS}},
    ],
    "argilla_1_feedback": [
        {"text": TEXT, "entities": [{"value": COLUMNS}], "entities-suggestion": None},
        {"text": TEXT, "entities": [], "entities-suggestion": COLUMNS},
    ],
    "argilla_2_dataset": [
        {"text": TEXT, "q.responses": [SPANS, []], "q.responses.status": ["submitted", "draft"]},
        {"text": TEXT, "q.responses": None, "q.responses.status": None, "q.suggestion": SPANS},
    ],
    "argilla_2_pending": [
        {"fields": {"text": TEXT}, "responses": {"q": [{"value": SPANS}], "t": [{"value": []}]}},
        {
            "fields": {"text": TEXT},
            "responses": {"q": [{"value": []}]},
            "status": "pending",
            "_server_id": "a",
        },
    ],
    "control_named_entities": [{"text": TEXT, "entities": [PERSON], "b": [CITY]}],
    "prediction_beside_control": [
        {"text": TEXT, "a": [PERSON], "entities": [{**span, "score": 0.5} for span in SPANS]}
    ],
    "span_columns": [{"text": TEXT, "spans": COLUMNS}],
    "spans_in_a_string": [{"text": TEXT, "entities": json.dumps(SPANS)}],
    "v2_without_entities": [
        {"paragraphs": [{"sentences": [{"tokens": [{"orth": "Oslo"}]}]}]},
        {"text": TEXT, "entities": SPANS},
    ],
    "argilla_1": [
        {"text": TEXT, "annotation": SPANS, "annotation_agent": "a", "prediction": SPANS[:1]},
        {"text": TEXT, "annotation": None, "annotation_agent": None, "prediction": SPANS},
    ],
    "argilla_2": [
        {"fields": {"body": TEXT}, "responses": {"q": [{"value": SPANS}]}},
        {"fields": {"body": TEXT}, "responses": {}, "suggestions": {"q": {"value": SPANS}}},
    ],
    "two_controls": [{"review": TEXT, "annotation_id": 1, "a": [PERSON], "b": [CITY]}],
    "two_annotations": [
        {"id": 1, "text": TEXT, "annotation_id": 2, "updated_at": "2", "a": [PERSON, CITY]},
        {"id": 1, "text": TEXT, "annotation_id": 1, "updated_at": "1", "a": [PERSON]},
    ],
    "taxonomy": [
        {
            "data": {"text": TEXT},
            "annotations": [{"result": [{"value": PERSON}, {"value": TAXONOMY}]}],
        }
    ],
    "span_groups": [{"text": TEXT, "ents": [], "spans": {"sc": SPANS}}],
    "span_pairs": [
        {
            "text": TEXT,
            "entities": [{"span": [0, 7], "type": "PER"}, {"span": [12, 16], "type": "LOC"}],
        }
    ],
    "gliner": [{"text": TEXT, "tokenized_text": WORDS, "ner": [[0, 1, "PER"], [3, 3, "LOC"]]}],
}
FILES = {
    "control_named_text.tsv": f"_data_text\tannotation_id\ttext\n{TEXT}\t1\t"
    f"{json.dumps([PERSON, CITY])}\nBo left\t\t\n",
    **{f"{name}.json": json.dumps(records) for name, records in RECORDS.items()},
    "numpy.csv": f"tokens,ner_tags\n{np.array(WORDS)},{np.array(TAGS)}\n",
    "tag_list.csv": f'Sentence,Tag\n{TEXT},"{TAGS}"\n',
    "webanno.tsv": "#FORMAT=WebAnno TSV 3.3\n#T_SP=a.NamedEntity|identifier|value\n\n"
    f"#Text={TEXT}\n2-1\t10-13\tAnn\t*[1]\tPER[1]\n2-2\t14-17\tLee\t*[1]\tPER[1]\n"
    "2-3\t18-21\tsaw\t_\t_\n2-4\t22-26\tOslo\t*\tLOC\n",
}


@pytest.mark.parametrize("name", FILES)
def test_exports_agree(name, write_file):
    assert read_labelled(write_file(name, FILES[name])) == EXPECTED


def test_parquet_class_labels(tmp_path):
    features = {"ner_tags": {"feature": {"names": TAG_NAMES, "_type": "ClassLabel"}}}
    table = pyarrow.table(
        {"tokens": [WORDS], "ner_tags": [[1, 2, 0, 3]]},
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    assert read_labelled(tmp_path / "a.parquet") == EXPECTED


def test_xlsx(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [("Word", "Tag"), *zip(WORDS, TAGS, strict=True)]:
        workbook.active.append(row)
    workbook.save(tmp_path / "a.xlsx")
    assert read_labelled(tmp_path / "a.xlsx") == EXPECTED


def test_doc_bin(tmp_path):
    spacy = pytest.importorskip("spacy")
    doc = spacy.tokens.Doc(spacy.vocab.Vocab(), WORDS, [True, True, True, False], ents=TAGS)
    spacy.tokens.DocBin(docs=[doc]).to_disk(tmp_path / "a.spacy")
    assert read_labelled(tmp_path / "a.spacy") == EXPECTED


def test_records_in_memory():
    records = [{"tokens": tuple(WORDS), "ner_tags": np.array([1, 2, 0, 3])}, {"text": "a"}]
    assert parse_records(records, "train", TAG_NAMES) == EXPECTED
    assert len(parse_records(records, "train", TAG_NAMES, require_labels=False)) == 2
    with pytest.raises(UserError, match="train:1: the tags are numbers"):
        parse_records(records, "train")


@given(
    prefix=st.lists(st.sampled_from(["🙂 ", "\r\n", "word "]), max_size=8).map("".join),
    encoding=st.sampled_from([("utf-32-le", 4), ("utf-16-le", 2)]),
    line_end=st.sampled_from(["\n", "\r\n"]),
)
def test_quoted_offsets_are_recounted(prefix, encoding, line_end):
    start = len(prefix.replace("\r\n", line_end).encode(encoding[0])) // encoding[1]
    span = {"start": start, "end": start + 5, "text": "@maya", "labels": ["X"]}
    [document] = parse_records([{"text": f"{prefix}@maya left", "label": [span]}], "a")
    assert document.entities[0].fragments == ((len(prefix), len(prefix) + 5),)


@pytest.mark.parametrize(("prefix", "start"), [("🙂🙂 ", 5), ("🙂🙂 ", 3), ("Hi\r\n\r\n", 4)])
def test_unquoted_offsets_follow_word_boundaries(prefix, start):
    record = {"text": f"{prefix}Maya flies home", "label": [[start, start + 4, "X"]]}
    assert parse_records([record], "a")[0].mentions == ["Maya"]


@pytest.mark.parametrize(
    "negative",
    [
        {"text": "a", "annotation_id": 2, "label": "sports"},
        {"text": "a", "answer": "accept", "spans": [], "versions": [{"spans": SPANS}]},
        {"data": {"text": "a", "ner_tags": ["B-X"]}, "annotations": [{"result": []}]},
    ],
)
def test_other_fields_do_not_change_a_negative(negative):
    documents = parse_records([{"text": TEXT, "ner": [PERSON, CITY]}, negative], "a")
    assert documents == [*EXPECTED, parse_markup("a")]


@pytest.mark.parametrize(
    "record",
    [
        {"text": TEXT, "annotation_id": 1, "sentiment": "positive"},
        {"text": TEXT, "answer": "accept", "accept": ["positive"]},
        {"data": {"text": TEXT}, "annotations": [{"result": [{"value": {"choices": ["a"]}}]}]},
    ],
)
def test_a_classification_project_is_not_a_set_of_negatives(record):
    with pytest.raises(UserError, match="no labels were found"):
        parse_records([record], "a")


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"text": TEXT, "entities": SPANS, "label": [PERSON]}, "entities and label both"),
        (
            {"fields": {"text": TEXT}, "responses": {"q": [{"value": SPANS}, {"value": []}]}},
            "responses to q disagree",
        ),
        ({"text": TEXT, "start": 0, "end": 7, "label": "PER"}, "start and end hold one span"),
        ({"text": TEXT, "label": {"PER": {"Ann Lee": [[0, 6]]}}}, "label is not"),
        ({"text": TEXT, "pairs": [["Ann", "B-PER"], ["saw", "O"]]}, "pairs is not"),
        ({"text": TEXT, "q": "[array([{'start': 0, 'end': 7, 'label': 'PER'}])]"}, "q is not"),
        ({"tokens": WORDS, "fine_ner_tags": [1, 2, 0, 3]}, "fine_ner_tags is not"),
        ({"tokens": WORDS, "ner_tags": ["B-PER", -100, "O", "O"]}, "the number -100"),
        ({"text": TEXT, "tokens": WORDS, "entities": [[0, 2, "PER"]]}, "seem to count words"),
    ],
)
def test_unreadable_labels_are_named_and_keep_their_text(record, message, write_file):
    path = write_file("a.jsonl", json.dumps(record))
    with pytest.raises(UserError, match=message):
        read_labelled(path)
    assert [document.text for document in read_texts(path)] == [TEXT]


def test_quotes_from_another_field_name_that_field(write_file):
    path = write_file("a.jsonl", json.dumps({"text": "Hi", "body": TEXT, "a": [PERSON, CITY]}))
    with pytest.raises(UserError, match=r"quote body, not text.*--text-column"):
        read_labelled(path)
    assert read_labelled(path, ReadOptions(text_column="body")) == EXPECTED


@pytest.mark.parametrize(
    ("columns", "features"),
    [
        (
            {"text": [TEXT], "spans": [[{**s, "label": n} for n, s in enumerate(SPANS)]]},
            {"spans": {"feature": {"label": {"names": ["PER", "LOC"]}}}},
        ),
        ({"word": WORDS, "tag": [1, 2, 0, 3]}, {"tag": {"names": TAG_NAMES}}),
    ],
)
def test_parquet_class_labels_in_spans_and_rows(columns, features, tmp_path):
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pyarrow.parquet.write_table(pyarrow.table(columns, metadata=metadata), tmp_path / "a.parquet")
    assert read_labelled(tmp_path / "a.parquet") == EXPECTED


def test_xlsx_cells_are_read_as_typed(tmp_path):
    workbook = openpyxl.Workbook()
    for value in ("text", "Hi_x000D_\nAnn", "=) Ann left", datetime.date(2024, 3, 1)):
        workbook.active.append([value])
    workbook.save(tmp_path / "a.xlsx")
    texts = [document.text for document in read_texts(tmp_path / "a.xlsx")]
    assert texts == ["Hi\r\nAnn", "=) Ann left", "2024-03-01"]


def test_label_studio_header_case_keeps_negatives(write_file):
    path = write_file("a.tsv", f"Annotation Id\tText\tLabel\n1\t{TEXT}\t{[PERSON, CITY]}\n2\ta\t\n")
    assert read_labelled(path) == [*EXPECTED, parse_markup("a")]


def test_a_damaged_xlsx_archive_is_an_error(tmp_path):
    path = tmp_path / "a.xlsx"
    openpyxl.Workbook().save(path)
    content, member = path.read_bytes(), b"xl/workbook.xml"
    offset = content.index(member) + len(member)
    path.write_bytes(content[:offset] + b"\xff" + content[offset + 1 :])
    with pytest.raises(UserError, match="not a valid xlsx"):
        read_texts(path)
